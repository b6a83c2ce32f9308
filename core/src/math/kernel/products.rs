//! Dot products for the signature's moments, projection and similarity.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::test_inputs::TestInputs;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

/// Vectors in a Gram matrix.
pub const MATRIX_ORDER: usize = 8;
/// Values in each of those vectors.
pub const SAMPLE_COUNT: usize = 64;
/// Values in the lower triangle of a Gram matrix.
pub const TRIANGLE_LEN: usize = MATRIX_ORDER * (MATRIX_ORDER + 1) / 2;

/// The weight of index `sample` in a Gram matrix: 4 in the first half, 2 in the third quarter, 1 in the last.
pub const fn get_sample_weight(sample: usize) -> u16 {
    [4, 4, 2, 1][sample / (SAMPLE_COUNT / 4)]
}

/// One vector of a Gram matrix. Its values are within ±8,191.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(8))]
pub struct Plane(pub [i16; SAMPLE_COUNT]);

mod reference {
    use super::{MATRIX_ORDER, Plane, SAMPLE_COUNT, TRIANGLE_LEN, get_sample_weight};

    /// The weighted dot product of each vector with itself and every earlier one, row by row. Sums wrap.
    #[cfg_attr(dsp, inline(never))]
    pub fn compute_gram_matrix(vectors: &[Plane; MATRIX_ORDER]) -> [i32; TRIANGLE_LEN] {
        // Weighting one operand first leaves unweighted dot products, which vectorise best.
        let mut products = [0; TRIANGLE_LEN];
        for (row, a) in vectors.iter().enumerate() {
            let mut a = *a;
            for (quarter, first) in
                a.0.as_chunks_mut::<{ SAMPLE_COUNT / 4 }>().0.iter_mut().zip((0..).step_by(SAMPLE_COUNT / 4))
            {
                quarter
                    .iter_mut()
                    .for_each(|value| *value = value.wrapping_mul(get_sample_weight(first) as i16));
            }
            for (b, product) in vectors[..=row].iter().zip(&mut products[row * (row + 1) / 2..]) {
                *product = compute_plane_dot_product(&a, b);
            }
        }
        products
    }

    /// As a separate function this compiles to pairwise multiply-adds. Inlined, it does not.
    #[inline(never)]
    fn compute_plane_dot_product(a: &Plane, b: &Plane) -> i32 {
        compute_dot_product(&a.0, &b.0)
    }

    /// The dot product of `weights` and `values`. `N` is a multiple of 4, and at most 508.
    #[inline]
    pub fn compute_weighted_sum<const N: usize>(weights: &[i8; N], values: &[i16; N]) -> i32 {
        compute_dot_product(weights, values)
    }

    /// With `c = other - centre`, saturated to a byte: `probe · c` and `c · c`. `N` is a multiple of 32.
    #[inline]
    pub fn compute_centred_products<const N: usize>(
        probe: &[i8; N],
        other: &[i8; N],
        centre: &[i8; N],
    ) -> (i32, i32) {
        let centred: [i8; N] = core::array::from_fn(|index| other[index].saturating_sub(centre[index]));
        (compute_dot_product(probe, &centred), compute_dot_product(&centred, &centred))
    }

    // On a node this runs only in the self-test, so it is not inlined, for code size.
    #[cfg_attr(dsp, inline(never))]
    #[cfg_attr(not(dsp), inline(always))]
    fn compute_dot_product<A: Copy + Into<i32>, B: Copy + Into<i32>>(a: &[A], b: &[B]) -> i32 {
        a.iter().zip(b).fold(0, |sum, (&a, &b)| sum.wrapping_add(a.into().wrapping_mul(b.into())))
    }
}

#[cfg(dsp)]
mod packed {
    use zerocopy::{IntoBytes, transmute_ref};

    use super::{MATRIX_ORDER, Plane, TRIANGLE_LEN};
    use crate::math::kernel::arm::{qsub8, smlad, sxtb16, sxtb16_ror8};

    /// Evaluates `step` for `index` in `0..4`, because the compiler does not unroll loops that contain
    /// `asm!`.
    macro_rules! unroll_4 {
        (|$index:ident| $step:expr) => { unroll_4!($index, $step, 0 1 2 3) };
        ($index:ident, $step:expr, $($value:literal)+) => {{$({ let $index = $value; $step; })+}};
    }

    /// See the reference implementation.
    #[inline(never)]
    pub fn compute_gram_matrix(planes: &[Plane; MATRIX_ORDER]) -> [i32; TRIANGLE_LEN] {
        let pairs: &[[Plane; 2]; MATRIX_ORDER / 2] = transmute_ref!(planes);
        let mut products = [0; TRIANGLE_LEN];
        for (row, a) in (0..).step_by(2).zip(pairs) {
            for (column, b) in (0..=row).step_by(2).zip(pairs) {
                let upper = row * (row + 1) / 2 + column;
                let lower = upper + row + 1;
                // On the diagonal the second product is outside the triangle.
                let [first, second, third, fourth] = compute_2x2_products(a, b);
                if column < row {
                    products[upper + 1] = second;
                }
                (products[upper], products[lower], products[lower + 1]) = (first, third, fourth);
            }
        }
        products
    }

    /// See the reference implementation.
    #[inline]
    pub fn compute_weighted_sum<const N: usize>(weights: &[i8; N], values: &[i16; N]) -> i32 {
        const { assert!(N.is_multiple_of(4)) };
        let accumulate_word = |sum, weights: &[u8], values: &[u8], index| {
            let (weights, first, second) =
                (read_word(weights, index), read_word(values, 2 * index), read_word(values, 2 * index + 1));
            let (even, odd) = (first & 0xFFFF | second << 16, first >> 16 | second & 0xFFFF_0000);
            smlad(sxtb16_ror8(weights), odd, smlad(sxtb16(weights), even, sum))
        };
        let (weights, values) = (weights.as_bytes().as_chunks::<16>(), values.as_bytes().as_chunks::<32>());
        let mut sum = (0..N % 16 / 4).fold(0, |sum, index| accumulate_word(sum, weights.1, values.1, index));
        for (weights, values) in weights.0.iter().zip(values.0) {
            unroll_4!(|index| sum = accumulate_word(sum, weights, values, index));
        }
        sum as i32
    }

    /// See the reference implementation.
    #[inline]
    pub fn compute_centred_products<const N: usize>(
        probe: &[i8; N],
        other: &[i8; N],
        centre: &[i8; N],
    ) -> (i32, i32) {
        const { assert!(N.is_multiple_of(32)) };
        // Not `array::map`, which remains a loop and hides the lengths when optimising for size.
        let probe = probe.as_bytes().as_chunks::<32>().0;
        let other = other.as_bytes().as_chunks::<32>().0;
        let centre = centre.as_bytes().as_chunks::<32>().0;
        let (mut product, mut squared_norm) = (0, 0);
        for ((probe, other), centre) in probe.iter().zip(other).zip(centre) {
            let mut accumulate_word = |index| {
                let (probe, centred) =
                    (read_word(probe, index), qsub8(read_word(other, index), read_word(centre, index)));
                let (even, odd) = (sxtb16(centred), sxtb16_ror8(centred));
                product = smlad(sxtb16_ror8(probe), odd, smlad(sxtb16(probe), even, product));
                squared_norm = smlad(odd, odd, smlad(even, even, squared_norm));
            };
            unroll_4!(|index| (accumulate_word(2 * index), accumulate_word(2 * index + 1)));
        }
        (product as i32, squared_norm as i32)
    }

    /// The dot products `[ac, ad, bc, bd]` of planes `[a, b]` with `[c, d]`, weighted 4, 4, 2 and 1 by
    /// quarter.
    ///
    /// Each load is used twice, and doubling the partial sums applies the weights. It needs 12 registers,
    /// which the compiler cannot allocate without spilling.
    #[inline(never)]
    #[allow(unsafe_code)]
    fn compute_2x2_products(first: &[Plane; 2], second: &[Plane; 2]) -> [i32; 4] {
        const { assert!(size_of::<Plane>() == 128) };
        let [mut ac, mut ad, mut bc, mut bd] = [0; 4];
        // SAFETY: each pointer takes 16 aligned steps of 8 bytes through its first plane, and reads the same
        // offset in its second, so every read is inside the borrowed arrays. Nothing is written.
        unsafe {
            core::arch::asm!(
                ".irp steps, 8, 4, 4",
                "lsls {ac}, #1", "lsls {ad}, #1", "lsls {bc}, #1", "lsls {bd}, #1",
                r".rept \steps",
                "ldrd {b0}, {b1}, [{first}, #128]",
                "ldrd {a0}, {a1}, [{first}], #8",
                "ldrd {x0}, {x1}, [{second}, #128]",
                "smlad {ad}, {a0}, {x0}, {ad}", "smlad {bd}, {b0}, {x0}, {bd}",
                "smlad {ad}, {a1}, {x1}, {ad}", "smlad {bd}, {b1}, {x1}, {bd}",
                "ldrd {x0}, {x1}, [{second}], #8",
                "smlad {ac}, {a0}, {x0}, {ac}", "smlad {bc}, {b0}, {x0}, {bc}",
                "smlad {ac}, {a1}, {x1}, {ac}", "smlad {bc}, {b1}, {x1}, {bc}",
                ".endr",
                ".endr",
                first = inout(reg) first.as_ptr() => _, second = inout(reg) second.as_ptr() => _,
                ac = inout(reg) ac, ad = inout(reg) ad, bc = inout(reg) bc, bd = inout(reg) bd,
                a0 = out(reg) _, a1 = out(reg) _, b0 = out(reg) _, b1 = out(reg) _,
                x0 = out(reg) _, x1 = out(reg) _,
                options(pure, readonly, nostack),
            );
        }
        [ac, ad, bc, bd]
    }

    #[inline(always)]
    fn read_word(bytes: &[u8], index: usize) -> u32 {
        u32::from_le_bytes(bytes.as_chunks().0[index])
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let (mut planes, mut bytes, mut centre) = ([Plane([0; _]); MATRIX_ORDER], [[0; 128]; 2], [0; 128]);
    inputs.fill(planes.as_mut_bytes());
    inputs.fill(bytes.as_mut_bytes());
    inputs.fill(centre.as_mut_bytes());
    let [a, b] = &bytes;
    // A length that leaves a remainder in the packed loop.
    let (weights, values) = (&a.as_chunks::<28>().0[0], &planes[0].0.as_chunks().0[0]);
    let sums_match = compute_weighted_sum(weights, values)
        == reference::compute_weighted_sum(weights, values)
        && compute_centred_products(a, b, &centre) == reference::compute_centred_products(a, b, &centre);
    planes.iter_mut().flat_map(|plane| &mut plane.0).for_each(|value| *value >>= 2);
    sums_match && compute_gram_matrix(&planes) == reference::compute_gram_matrix(&planes)
}
