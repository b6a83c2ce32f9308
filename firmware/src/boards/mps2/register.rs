//! The peripheral registers in use, from Arm's AN500 and the CMSDK manual (DDI 0479).
#![allow(unsafe_code)]

/// A 32-bit register. Only this module constructs one.
#[derive(Clone, Copy)]
pub struct Register(usize);

pub const UART_DATA: Register = Register(0x4000_4000);
pub const UART_STATE: Register = Register(0x4000_4004);
pub const UART_CONTROL: Register = Register(0x4000_4008);
pub const UART_CLEAR_INTERRUPT: Register = Register(0x4000_400C);
pub const UART_BAUD_DIVIDER: Register = Register(0x4000_4010);
pub const CENTISECONDS: Register = Register(0x4002_8014);
pub const TICKS: Register = Register(0x4002_8018);
pub const SYSTICK_CONTROL: Register = Register(0xE000_E010);
pub const SYSTICK_RELOAD: Register = Register(0xE000_E014);
pub const INTERRUPT_ENABLE: Register = Register(0xE000_E100);
pub const INTERRUPT_UNPEND: Register = Register(0xE000_E280);

impl Register {
    pub fn read(self) -> u32 {
        // SAFETY: every address above is a mapped, aligned register, and none starts a DMA transfer.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: as for `read`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}
