//! Distances between byte vectors.

use super::test_inputs::TestInputs;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

mod reference {
    /// The L1 distance between `a` and `b`. `N` is a multiple of 4.
    #[cfg_attr(dsp, inline(never))]
    pub fn compute_l1_distance<const N: usize>(a: &[u8; N], b: &[u8; N]) -> u32 {
        a.iter().zip(b).map(|(&a, &b)| u32::from(a.abs_diff(b))).sum()
    }

    /// The minimum L1 distance from either vector of `a` to either vector of `b`. `N` is a multiple of 4.
    #[cfg_attr(dsp, inline(never))]
    pub fn compute_min_l1_distance<const N: usize>(a: &[[u8; N]; 2], b: &[[u8; N]; 2]) -> u32 {
        let distance_to_b = |a| compute_l1_distance(a, &b[0]).min(compute_l1_distance(a, &b[1]));
        distance_to_b(&a[0]).min(distance_to_b(&a[1]))
    }

    /// The squared L2 distance between `a` and `b`, which hold 7-bit values. `N` is a multiple of 4. With
    /// larger values each difference wraps to a signed byte.
    #[cfg_attr(dsp, inline(never))]
    pub fn compute_squared_distance<const N: usize>(a: &[u8; N], b: &[u8; N]) -> u32 {
        a.iter().zip(b).map(|(&a, &b)| i32::from(a.wrapping_sub(b) as i8).pow(2) as u32).sum()
    }
}

#[cfg(dsp)]
mod packed {
    use crate::math::kernel::arm::{smlad, sxtb16, sxtb16_ror8, usada8, usub8};

    /// Evaluates `step` once for each word of an `N`-byte vector, with a closure that reads that word. It is
    /// unrolled, because the compiler does not unroll loops that contain `asm!`.
    macro_rules! for_each_word {
        (|$read_word:ident| $step:expr) => {
            const { assert!(N.is_multiple_of(4)) };
            for first in (0..N / 4).step_by(10) {
                for_each_word!(first, $read_word, $step, 0 1 2 3 4 5 6 7 8 9);
            }
        };
        ($first:ident, $read_word:ident, $step:expr, $($offset:literal)+) => {$(
            if $first + $offset < N / 4 {
                let $read_word = |bytes: &[u8; N]| u32::from_le_bytes(bytes.as_chunks().0[$first + $offset]);
                $step;
            }
        )+};
    }

    /// See the reference implementation.
    #[inline]
    pub fn compute_l1_distance<const N: usize>(a: &[u8; N], b: &[u8; N]) -> u32 {
        let mut sum = 0;
        for_each_word!(|read_word| sum = usada8(read_word(a), read_word(b), sum));
        sum
    }

    /// See the reference implementation. Each word is loaded once, and used for two distances.
    #[inline]
    pub fn compute_min_l1_distance<const N: usize>([a, b]: &[[u8; N]; 2], [c, d]: &[[u8; N]; 2]) -> u32 {
        let [mut ac, mut ad, mut bc, mut bd] = [0; 4];
        for_each_word!(|read_word| {
            let (a, b, c, d) = (read_word(a), read_word(b), read_word(c), read_word(d));
            (ac, ad, bc, bd) = (usada8(a, c, ac), usada8(a, d, ad), usada8(b, c, bc), usada8(b, d, bd));
        });
        ac.min(ad).min(bc).min(bd)
    }

    /// See the reference implementation.
    #[inline]
    pub fn compute_squared_distance<const N: usize>(a: &[u8; N], b: &[u8; N]) -> u32 {
        let mut sum = 0;
        for_each_word!(|read_word| {
            let differences = usub8(read_word(a), read_word(b));
            let (even, odd) = (sxtb16(differences), sxtb16_ror8(differences));
            sum = smlad(odd, odd, smlad(even, even, sum));
        });
        sum
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let (mut a, mut b) = ([[0; 44]; 2], [[0; 44]; 2]);
    inputs.fill(a.as_flattened_mut());
    inputs.fill(b.as_flattened_mut());
    compute_l1_distance(&a[0], &b[0]) == reference::compute_l1_distance(&a[0], &b[0])
        && compute_min_l1_distance(&a, &b) == reference::compute_min_l1_distance(&a, &b)
        && compute_squared_distance(&a[0], &b[0]) == reference::compute_squared_distance(&a[0], &b[0])
}
