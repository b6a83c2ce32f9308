//! Sums for optical flow and space-time gradients.

use zerocopy::IntoBytes;

use super::test_inputs::TestInputs;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

/// The width and height, in derivatives, of the window of [`compute_flow_moments`], which reads one more
/// column and one more row.
pub const FLOW_WINDOW: (usize, usize) = (4, 5);

/// The rows that one window reads.
type Rows = [[u16; 16]; FLOW_WINDOW.1 + 1];

mod reference {
    use super::{FLOW_WINDOW, Rows};

    /// Sums each 2×2 pixels of two rows.
    #[cfg_attr(dsp, inline(never))]
    pub fn sum_2x2([upper, lower]: &[[u8; 32]; 2], sums: &mut [u16; 16]) {
        let sum_pair = |row: &[u8; 32], x: usize| u16::from(row[2 * x]) + u16::from(row[2 * x + 1]);
        *sums = core::array::from_fn(|x| sum_pair(upper, x) + sum_pair(lower, x));
    }

    /// Sums each block that is four pixels wide and `N` rows high, for `N` up to 64.
    #[cfg_attr(dsp, inline(never))]
    pub fn sum_4_wide<const N: usize>(rows: &[[u8; 32]; N], sums: &mut [u16; 8]) {
        let columns: [u16; 32] = core::array::from_fn(|x| rows.iter().map(|row| u16::from(row[x])).sum());
        *sums = core::array::from_fn(|x| columns[4 * x..][..4].iter().sum());
    }

    /// Sums the products xx, xy, yy, xt and yt of the derivatives in the window from column `left`.
    ///
    /// Each derivative is taken across a 2×2×2 cube of pixels and frames, and is four times the slope
    /// at its centre. Pixels are below 1,024.
    ///
    /// # Panics
    /// If the window extends beyond the end of the rows.
    #[cfg_attr(dsp, inline(never))]
    pub fn compute_flow_moments(new: &Rows, old: &Rows, left: usize) -> [i32; 5] {
        let mut sums = [0; 5];
        for y in 0..FLOW_WINDOW.1 {
            for x in left..left + FLOW_WINDOW.0 {
                let compute_block_terms = |rows: &Rows| {
                    let [a, b, c, d] =
                        [rows[y][x], rows[y][x + 1], rows[y + 1][x], rows[y + 1][x + 1]].map(i32::from);
                    [b + d - a - c, c + d - a - b, a + b + c + d]
                };
                let (new, old) = (compute_block_terms(new), compute_block_terms(old));
                let (dx, dy, dt) = (new[0] + old[0], new[1] + old[1], new[2] - old[2]);
                for (sum, product) in sums.iter_mut().zip([dx * dx, dx * dy, dy * dy, dx * dt, dy * dt]) {
                    *sum += product;
                }
            }
        }
        sums
    }
}

#[cfg(dsp)]
mod packed {
    use zerocopy::IntoBytes;

    use super::{FLOW_WINDOW, Rows};
    use crate::math::kernel::arm::{smlad, uadd16, usada8, usub16, uxtab16, uxtab16_ror8, uxtb16};

    /// The word that starts at byte `offset`.
    #[inline(always)]
    fn read_word(bytes: &[u8], offset: usize) -> u32 {
        u32::from_le_bytes(*bytes[offset..].first_chunk().expect("the word is within the row"))
    }

    /// See the reference implementation.
    #[inline]
    pub fn sum_2x2([upper, lower]: &[[u8; 32]; 2], sums: &mut [u16; 16]) {
        for (x, output) in sums.as_mut_bytes().as_chunks_mut().0.iter_mut().enumerate() {
            let (upper, lower) = (read_word(upper, 4 * x), read_word(lower, 4 * x));
            *output = uxtab16_ror8(uxtab16(uxtab16_ror8(uxtb16(upper), upper), lower), lower).to_le_bytes();
        }
    }

    /// See the reference implementation.
    #[inline]
    pub fn sum_4_wide<const N: usize>(rows: &[[u8; 32]; N], sums: &mut [u16; 8]) {
        for (x, output) in sums.iter_mut().enumerate() {
            *output = rows.iter().fold(0, |sum, row| usada8(read_word(row, 4 * x), 0, sum)) as u16;
        }
    }

    /// See the reference implementation. Processes two columns at a time, and uses each row for two cubes.
    #[inline]
    pub fn compute_flow_moments(new: &Rows, old: &Rows, left: usize) -> [i32; 5] {
        assert!(left < new[0].len() - FLOW_WINDOW.0);
        let [mut xx, mut xy, mut yy, mut xt, mut yt] = [0; 5];
        for x in [left, left + 2] {
            // One row's terms of the derivatives in x, y and t.
            let compute_row_terms = |y: usize| {
                let read_pairs = |rows: &Rows| {
                    (read_word(rows[y].as_bytes(), 2 * x), read_word(rows[y].as_bytes(), 2 * x + 2))
                };
                let ((a, b), (c, d)) = (read_pairs(new), read_pairs(old));
                let (new_sum, old_sum) = (a + b, c + d);
                (usub16(b + d, a + c), new_sum + old_sum, usub16(new_sum, old_sum))
            };
            let mut above = compute_row_terms(0);
            for y in 0..FLOW_WINDOW.1 {
                let below = compute_row_terms(y + 1);
                let (dx, dy, dt) =
                    (uadd16(above.0, below.0), usub16(below.1, above.1), uadd16(above.2, below.2));
                (xx, xy, yy) = (smlad(dx, dx, xx), smlad(dx, dy, xy), smlad(dy, dy, yy));
                (xt, yt, above) = (smlad(dx, dt, xt), smlad(dy, dt, yt), below);
            }
        }
        [xx, xy, yy, xt, yt].map(u32::cast_signed)
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let (mut pixels, mut frames) = ([[0; 32]; 2], [Rows::default(); 2]);
    frames.iter_mut().for_each(|frame| inputs.fill(frame.as_mut_bytes()));
    // `black_box` hides the length, so that this loop is not unrolled in the firmware.
    core::hint::black_box(frames.as_flattened_mut().as_flattened_mut())
        .iter_mut()
        .for_each(|pixel| *pixel >>= 6);
    inputs.fill(pixels.as_flattened_mut());

    let (mut sums_2x2, mut sums_4_wide, [new, old]) = ([[0; 16]; 2], [[0; 8]; 2], &frames);
    sum_2x2(&pixels, &mut sums_2x2[0]);
    reference::sum_2x2(&pixels, &mut sums_2x2[1]);
    sum_4_wide(&pixels, &mut sums_4_wide[0]);
    reference::sum_4_wide(&pixels, &mut sums_4_wide[1]);
    let moments_match =
        |left| compute_flow_moments(new, old, left) == reference::compute_flow_moments(new, old, left);
    sums_2x2[0] == sums_2x2[1]
        && sums_4_wide[0] == sums_4_wide[1]
        && (0..core::hint::black_box(12)).all(moments_match)
}
