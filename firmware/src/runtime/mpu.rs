//! The memory protection unit, which is used only to deny access.
#![allow(unsafe_code)]

use cortex_m::peripheral::MPU;

/// One of the MPU's regions. Every Cortex-M7 with an MPU has at least eight.
#[derive(Clone, Copy)]
pub struct MpuRegion(pub u32);

/// The addresses below the stack. A board may use the lower numbers.
pub const STACK_GUARD: MpuRegion = MpuRegion(7);

impl MpuRegion {
    /// Makes any access fault, and prevents speculative reads. `size_bytes` is a power of two that divides `start`.
    pub fn deny_access(self, start: usize, size_bytes: usize) {
        const NEVER_EXECUTE: u32 = 1 << 28;
        const ENABLE: u32 = 1;
        self.write_registers(start as u32, NEVER_EXECUTE | (size_bytes.ilog2() - 1) << 1 | ENABLE);
    }

    /// Undoes [`Self::deny_access`].
    #[cfg(feature = "weact-h743")]
    pub fn allow_access(self) {
        self.write_registers(0, 0);
    }

    fn write_registers(self, start: u32, attributes: u32) {
        const ENABLE_OVER_THE_DEFAULT_MAP: u32 = 0b101;
        cortex_m::asm::dsb();
        // SAFETY: a region can only turn an access into a fault, and it is disabled while its address changes.
        unsafe {
            let mpu = &*MPU::PTR;
            mpu.rnr.write(self.0);
            mpu.rasr.write(0);
            mpu.rbar.write(start);
            mpu.rasr.write(attributes);
            mpu.ctrl.write(ENABLE_OVER_THE_DEFAULT_MAP);
        }
        cortex_m::asm::dsb();
        cortex_m::asm::isb();
    }
}
