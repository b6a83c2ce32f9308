//! Local ternary patterns, with a threshold that grows with brightness (after Liao et al., CVPR 2010).
//!
//! Each of a pixel's four neighbours is darker, similar or brighter. The neighbours above and below encode
//! that as 0, 1 or 2. Left and right encode it as 0, 1 or 3 and are added, which identifies the pair but not
//! its order, so a mirrored image has the same patterns. The code is `9 (left + right) + 3 above + below`.

use super::test_inputs::TestInputs;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

/// Pixels in a line.
const WIDTH: usize = 32;
/// The exclusive upper bound of the codes.
pub const PATTERN_COUNT: usize = 64;
/// Columns skipped on each side, which are mostly background.
const MARGIN: usize = 4;
/// A neighbour is similar if it differs by at most this many levels plus 1/16 of the centre pixel.
const TOLERANCE: u8 = 2;

mod reference {
    use super::{MARGIN, PATTERN_COUNT, TOLERANCE, WIDTH};

    /// Adds the patterns of the middle of `lines` to `counts`, which wrap. The other two lines are `radius`
    /// rows from it, and `radius` is at most 4.
    #[inline(never)]
    pub fn count_patterns(radius: usize, lines: [&[u8; WIDTH]; 3], counts: &mut [u16; PATTERN_COUNT]) {
        assert!(radius <= MARGIN);
        let [above, line, below] = lines;
        // 16 pixels at a time, the width of a SIMD register. The two halves overlap.
        let mut codes = [0; WIDTH - 2 * MARGIN];
        for first in [0, codes.len() - 16] {
            let read_lanes =
                |line: &[u8; WIDTH], x: usize| -> [u8; 16] { line[first + x..].as_chunks().0[0] };
            let [centre, left, right] =
                [MARGIN, MARGIN - radius, MARGIN + radius].map(|x| read_lanes(line, x));
            let (above, below) = (read_lanes(above, MARGIN), read_lanes(below, MARGIN));
            for (x, code) in codes[first..][..16].iter_mut().enumerate() {
                let tolerance = (centre[x] >> 4).wrapping_add(TOLERANCE);
                let (low, high) = (centre[x].saturating_sub(tolerance), centre[x].saturating_add(tolerance));
                let encode_neighbour = |neighbour: u8, brighter: u8| {
                    if neighbour > high { brighter } else { u8::from(neighbour >= low) }
                };
                let sides = encode_neighbour(left[x], 3).wrapping_add(encode_neighbour(right[x], 3));
                let upper = sides.wrapping_mul(3).wrapping_add(encode_neighbour(above[x], 2));
                *code = upper.wrapping_mul(3).wrapping_add(encode_neighbour(below[x], 2));
            }
        }
        for code in codes {
            let count = &mut counts[usize::from(code) % PATTERN_COUNT];
            *count = count.wrapping_add(1);
        }
    }
}

#[cfg(dsp)]
mod packed {
    use super::{MARGIN, PATTERN_COUNT, TOLERANCE, WIDTH};
    use crate::math::kernel::arm::{select_at_least, uqadd8, uqsub8};

    const BYTE_LANES: u32 = 0x0101_0101;

    /// See the reference implementation. Each byte of a word holds one pixel.
    #[inline(never)]
    pub fn count_patterns(radius: usize, lines: [&[u8; WIDTH]; 3], counts: &mut [u16; PATTERN_COUNT]) {
        assert!(radius <= MARGIN);
        let [above, line, below] = lines;
        let read_word = |line: &[u8; WIDTH], x: usize| u32::from_le_bytes(line[x..].as_chunks().0[0]);
        for x in (MARGIN / 4..(WIDTH - MARGIN) / 4).map(|index| 4 * index) {
            let centre = read_word(line, x);
            let tolerance = ((centre >> 4) & (15 * BYTE_LANES)) + u32::from(TOLERANCE) * BYTE_LANES;
            let (low, high) = (uqsub8(centre, tolerance), uqadd8(centre, tolerance));
            let encode_neighbour = |neighbour, brighter: u32| {
                select_at_least(
                    high,
                    neighbour,
                    select_at_least(neighbour, low, BYTE_LANES, 0),
                    brighter * BYTE_LANES,
                )
            };
            let sides = encode_neighbour(read_word(line, x - radius), 3)
                + encode_neighbour(read_word(line, x + radius), 3);
            let codes = (sides * 3 + encode_neighbour(read_word(above, x), 2)) * 3
                + encode_neighbour(read_word(below, x), 2);
            for code in codes.to_le_bytes() {
                let count = &mut counts[usize::from(code) % PATTERN_COUNT];
                *count = count.wrapping_add(1);
            }
        }
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let mut lines = [[0; WIDTH]; 3];
    lines.iter_mut().for_each(|line| inputs.fill(line));
    let (mut actual, mut expected) = ([0; PATTERN_COUNT], [0; PATTERN_COUNT]);
    for radius in 1..=2 {
        count_patterns(radius, lines.each_ref(), &mut actual);
        reference::count_patterns(radius, lines.each_ref(), &mut expected);
    }
    actual == expected
}
