//! Panic and fault handlers, which log the cause and reset the chip.
#![allow(unsafe_code)]

use core::hint::black_box;
use core::panic::{Location, PanicInfo};

use cortex_m::peripheral::SCB;
use passerby_core::protocol::Fault;

use super::{memory, mpu};

/// The size of the guard region, which is also the largest stack frame whose overflow it detects.
const GUARD_BYTES: usize = 64 * 1024;

/// Denies access to the addresses below the stack, which some boards map.
pub fn enable_stack_guard() {
    mpu::STACK_GUARD.deny_access(memory::get_stack_range().start - GUARD_BYTES, GUARD_BYTES);
}

/// Causes `fault`, so that the paired host can check that it is reported.
pub fn inject_fault(fault: Fault) -> ! {
    fn recurse_forever(caller_buffer: &[u8; 256]) {
        if black_box(true) {
            recurse_forever(black_box(&black_box(*caller_buffer)));
        }
        black_box(caller_buffer);
    }
    defmt::warn!("the host injected a fault");
    match fault {
        Fault::Panic => panic!(),
        Fault::StackOverflow => recurse_forever(&[0; 256]),
        Fault::Hang => {}
    }
    loop {
        cortex_m::asm::wfi();
    }
}

/// Logs only the location: the message would link `core::fmt` into the image.
#[panic_handler]
fn handle_panic(info: &PanicInfo) -> ! {
    // The logger can panic, so a direct call would make this handler recursive. The optimiser could then not
    // see that the message is unused, and would keep 8 KiB of messages and formatting code.
    black_box::<fn(Option<&Location>) -> !>(report_panic)(info.location())
}

fn report_panic(location: Option<&Location>) -> ! {
    let (file, line) = location.map_or(("", 0), |location| (location.file(), location.line()));
    defmt::error!("panicked at {=str}:{=u32}", file, line);
    SCB::sys_reset()
}

#[defmt::panic_handler]
fn handle_defmt_panic() -> ! {
    SCB::sys_reset()
}

/// Resets the stack pointer before reporting, since the fault may be a stack overflow.
// SAFETY: this replaces the runtime's default handler of the same name, and never returns.
#[unsafe(export_name = "HardFault")]
#[unsafe(naked)]
extern "C" fn handle_hard_fault() -> ! {
    core::arch::naked_asm!("mov r0, sp", "ldr r1, =_stack_start", "mov sp, r1", "b {report}", report = sym report_hard_fault)
}

/// `frame` is where the core pushed, or failed to push, its registers.
extern "C" fn report_hard_fault(frame: *const [u32; 8]) -> ! {
    if frame.addr() < memory::get_stack_range().start {
        defmt::error!("the stack overflowed");
    } else {
        // SAFETY: the frame lies within the stack, and reading the status register changes nothing.
        let ([.., pc, _], status) = unsafe { (frame.read_volatile(), (*SCB::PTR).cfsr.read()) };
        defmt::error!("hard fault at {=u32:#010x}, CFSR {=u32:#010x}", pc, status);
    }
    SCB::sys_reset()
}
