//! The hardware random generator, on the 48 MHz internal oscillator.

use embassy_stm32::pac::RNG;
use embassy_stm32::{peripherals, rcc};
use passerby_core::protocol::session::Nonce;

use super::time;

/// Random bytes, or `None` if the generator reports a fault or times out. Each call resets it.
pub fn generate_nonce() -> Option<Nonce> {
    /// Words that the generator's pipeline may still hold from before a fault.
    const STALE_WORD_COUNT: usize = 12;
    rcc::enable_and_reset::<peripherals::RNG>();
    RNG.cr().write(|w| w.set_rngen(true));
    (0..STALE_WORD_COUNT).try_for_each(|_| read_word().map(drop))?;

    let mut nonce = Nonce::default();
    for bytes in nonce.as_chunks_mut().0 {
        *bytes = read_word()?.to_le_bytes();
    }
    Some(nonce)
}

fn read_word() -> Option<u32> {
    let word = time::wait_until(10, &mut || RNG.sr().read().drdy()).then(|| RNG.dr().read())?;
    // The register reads zero if a fault came between the two reads.
    let status = RNG.sr().read();
    (word != 0 && !status.seis() && !status.ceis()).then_some(word)
}
