//! The distance between two colours, which dominates the cost of detection and tracking.

use super::test_inputs::TestInputs;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

mod reference {
    /// The L1 distance between colours `a` and `b`, which have one channel in each byte.
    #[inline(always)]
    pub fn compute_colour_distance(a: u32, b: u32) -> u32 {
        a.to_le_bytes().iter().zip(b.to_le_bytes()).map(|(a, b)| u32::from(a.abs_diff(b))).sum()
    }
}

#[cfg(dsp)]
mod packed {
    /// The L1 distance between colours `a` and `b`, which have one channel in each byte.
    #[inline(always)]
    pub fn compute_colour_distance(a: u32, b: u32) -> u32 {
        crate::math::kernel::arm::usad8(a, b)
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let [a, b] = [[0; 4]; 2].map(|mut bytes| {
        inputs.fill(&mut bytes);
        u32::from_le_bytes(bytes)
    });
    compute_colour_distance(a, b) == reference::compute_colour_distance(a, b)
}
