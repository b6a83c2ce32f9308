//! A loop with a known instruction count, which validates a board's counter.
#![allow(unsafe_code)]

use passerby_core::node::KNOWN_LOOP_INSTRUCTIONS;

/// Runs [`KNOWN_LOOP_INSTRUCTIONS`] instructions.
pub fn run_known_loop() {
    // SAFETY: only the named register and the flags change.
    unsafe {
        core::arch::asm!("2: subs {0}, #1", "bne 2b", inout(reg) KNOWN_LOOP_INSTRUCTIONS / 2 => _, options(nomem, nostack));
    }
}
