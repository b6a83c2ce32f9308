//! Inputs for the self-test that compares each kernel with its reference implementation.

/// Generates the bytes of one trial.
pub struct TestInputs {
    /// Two bits for each of the next buffers, which select its fill pattern.
    patterns: u32,
    random_state: u32,
}

impl TestInputs {
    /// Covers every combination of patterns in three buffers twice.
    pub const TRIAL_COUNT: u32 = 128;

    pub fn new(trial: u32) -> Self {
        Self { patterns: trial, random_state: (trial + 1).wrapping_mul(0x9E37_79B9) }
    }

    /// Fills `buffer` with the next pattern: noise, all 0, all 255, or a mix of signed and unsigned extremes.
    #[inline(never)]
    pub fn fill(&mut self, buffer: &mut [u8]) {
        for byte in buffer {
            let noise = self.sample_byte();
            *byte = [noise, 0, 255, [0, 127, 128, 255][usize::from(noise >> 6)]][self.patterns as usize & 3];
        }
        self.patterns >>= 2;
    }

    /// A pseudo-random byte, whatever the next pattern is.
    pub fn sample_byte(&mut self) -> u8 {
        self.random_state = self.random_state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.random_state >> 24) as u8
    }
}
