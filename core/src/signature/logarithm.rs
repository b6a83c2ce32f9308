//! The logarithm of a covariance matrix.
//!
//! Covariance matrices do not form a vector space, but their logarithms do (Arsigny et al., 2006). The matrix
//! is factored as `Σ gᵢgᵢᵀ`, and Jacobi rotations make the `gᵢ` orthogonal. They are then its eigenvectors,
//! of squared length `λᵢ`, and the logarithm is `Σ ln(λᵢ) gᵢgᵢᵀ / λᵢ`. Operating on the factors halves the
//! bits that the smallest eigenvalue needs.

use crate::math::fixed::ln;
use crate::math::kernel::{MATRIX_ORDER, TRIANGLE_LEN};

/// Fraction bits of the factors. The matrix has twice as many.
const FACTOR_BITS: u32 = 14;
/// Fraction bits of the matrix.
pub const MATRIX_BITS: u32 = 2 * FACTOR_BITS;
/// Fraction bits of the logarithm.
pub const LOG_BITS: u32 = 16;
/// Added to every eigenvalue: a variance below this is the sensor's noise.
const NOISE_VARIANCE: i64 = 5 << MATRIX_BITS;
/// The divisor of the eigenvalues. It brings their logarithms near zero, which reduces the error.
const TYPICAL_EIGENVALUE: u64 = 50;
/// Fraction bits of a sine or cosine.
const UNIT_BITS: u32 = 14;
/// Two factors are treated as orthogonal if their squared cosine is at most `2^-ORTHOGONAL_BITS`.
const ORTHOGONAL_BITS: u32 = 11;
/// Bounds the run time. Strips of real images converge in 3 or 4 sweeps.
const MAX_SWEEP_COUNT: usize = 6;

type Vector = [i32; MATRIX_ORDER];

/// Rows and columns of a lower triangle, in the order in which it is stored.
pub fn iter_triangle() -> impl Iterator<Item = (usize, usize)> {
    (0..MATRIX_ORDER).flat_map(|row| (0..=row).map(move |column| (row, column)))
}

/// `ln((matrix + 5 I) / 50)`, for a positive semi-definite matrix whose trace is below 2¹⁷.
pub fn compute_logarithm(matrix: &[i64; TRIANGLE_LEN]) -> [i32; TRIANGLE_LEN] {
    let mut factors = compute_cholesky_factor(matrix);
    for _ in 0..MAX_SWEEP_COUNT {
        if !run_jacobi_sweep(&mut factors) {
            break;
        }
    }

    let mut result = [0; TRIANGLE_LEN];
    for factor in &factors {
        let eigenvalue = compute_dot_product(factor, factor).max(NOISE_VARIANCE) as u64;
        let log = i64::from(ln(eigenvalue) - const { ln(TYPICAL_EIGENVALUE << MATRIX_BITS) });
        let inverse_length = (1 << 46) / eigenvalue.isqrt() as i64;
        let unit = factor.map(|value| ((i64::from(value) * inverse_length) >> (46 - UNIT_BITS)) as i32);
        let mut sums = result.iter_mut();
        for row in 0..MATRIX_ORDER {
            for (column, sum) in unit[..=row].iter().zip(&mut sums) {
                *sum += ((i64::from(unit[row] * column) * log) >> (2 * UNIT_BITS)) as i32;
            }
        }
    }
    result
}

/// The columns of the Cholesky factor of `matrix + 5 I`.
#[inline(never)]
fn compute_cholesky_factor(matrix: &[i64; TRIANGLE_LEN]) -> [Vector; MATRIX_ORDER] {
    let mut columns = [[0; MATRIX_ORDER]; MATRIX_ORDER];
    for ((row, column), &value) in iter_triangle().zip(matrix) {
        let partial_sum: i64 =
            columns[..column].iter().map(|g| i64::from(g[row]) * i64::from(g[column])).sum();
        columns[column][row] = if row == column {
            ((value - partial_sum).max(0) + NOISE_VARIANCE).isqrt() as i32
        } else {
            ((value - partial_sum) / i64::from(columns[column][column])) as i32
        };
    }
    columns
}

/// Makes each pair of `factors` orthogonal in turn. Returns whether any pair was rotated.
#[inline(never)]
fn run_jacobi_sweep(factors: &mut [Vector; MATRIX_ORDER]) -> bool {
    let (mut has_rotated, mut squared_norms) =
        (false, factors.each_ref().map(|factor| compute_dot_product(factor, factor)));
    for split in 1..MATRIX_ORDER {
        let (earlier, later) = factors.split_at_mut(split);
        for (index, a) in earlier.iter_mut().enumerate() {
            let b = &mut later[0];
            let product = compute_dot_product(a, b);
            let Some([cos, sin, tan]) = compute_rotation(squared_norms[index], squared_norms[split], product)
            else {
                continue;
            };
            let norm_change = (product * i64::from(tan)) >> UNIT_BITS;
            (squared_norms[index], squared_norms[split]) =
                (squared_norms[index] - norm_change, squared_norms[split] + norm_change);
            for (a, b) in a.iter_mut().zip(b) {
                let (x, y) = (i64::from(*a), i64::from(*b));
                *a = ((i64::from(cos) * x - i64::from(sin) * y) >> UNIT_BITS) as i32;
                *b = ((i64::from(sin) * x + i64::from(cos) * y) >> UNIT_BITS) as i32;
            }
            has_rotated = true;
        }
    }
    has_rotated
}

/// The cosine, sine and tangent of the rotation that makes two vectors with dot products `aa`, `bb` and `ab`
/// orthogonal. `None` if they already are.
fn compute_rotation(aa: i64, bb: i64, ab: i64) -> Option<[i32; 3]> {
    let drop_low_bits = |product: i64| i64::from((product >> 20) as i32);
    if drop_low_bits(ab) * drop_low_bits(ab) <= (drop_low_bits(aa) * drop_low_bits(bb)) >> ORTHOGONAL_BITS {
        return None;
    }
    // tan 2θ = rise / run. Reducing the larger to 15 bits keeps all later values within 32 bits.
    let (rise, run) = (2 * ab, bb - aa);
    let shift = (rise.abs() | run.abs()).ilog2().saturating_sub(14);
    let (rise, run) = ((rise >> shift) as i32, (run >> shift) as i32);
    let hypotenuse = ((rise * rise) as u32 + (run * run) as u32).isqrt() as i32;
    let tan = (rise << UNIT_BITS) / if run < 0 { run - hypotenuse } else { run + hypotenuse };
    let secant = (((1 << (2 * UNIT_BITS)) + tan * tan) as u32).isqrt() as i32;
    Some([(1 << (2 * UNIT_BITS)) / secant, (tan << UNIT_BITS) / secant, tan])
}

#[inline]
fn compute_dot_product(a: &Vector, b: &Vector) -> i64 {
    a.iter().zip(b).map(|(&a, &b)| i64::from(a) * i64::from(b)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The maximum and the RMS error for `Σ λᵢ vᵢvᵢᵀ`, where the `vᵢ` are the axes after Householder
    /// reflections in two `normals`.
    fn measure_errors(eigenvalues: [f64; MATRIX_ORDER], normals: [[f64; MATRIX_ORDER]; 2]) -> (f64, f64) {
        let compute_dot_product = |a: &[f64; MATRIX_ORDER], b: &[f64; MATRIX_ORDER]| {
            a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>()
        };
        let vectors: [[f64; MATRIX_ORDER]; MATRIX_ORDER] = core::array::from_fn(|axis| {
            normals.iter().fold(core::array::from_fn(|index| f64::from(index == axis)), |vector, normal| {
                let coefficient =
                    2.0 * compute_dot_product(&vector, normal) / compute_dot_product(normal, normal);
                core::array::from_fn(|index| vector[index] - coefficient * normal[index])
            })
        });
        let compose_matrix = |map: fn(f64) -> f64| -> Vec<f64> {
            let terms = || vectors.iter().zip(eigenvalues);
            iter_triangle()
                .map(|(row, column)| terms().map(|(v, value)| map(value) * v[row] * v[column]).sum())
                .collect()
        };
        let matrix = compose_matrix(|value| value * f64::from(1 << MATRIX_BITS));
        let log = compute_logarithm(&core::array::from_fn(|index| matrix[index] as i64));
        let expected = compose_matrix(|value| ((value + 5.0) / 50.0).ln());
        let iter_errors = || {
            log.iter()
                .zip(&expected)
                .map(|(&log, expected)| (f64::from(log) / f64::from(1 << LOG_BITS) - expected).abs())
        };
        (
            iter_errors().fold(0.0, f64::max),
            (iter_errors().map(|error| error * error).sum::<f64>() / TRIANGLE_LEN as f64).sqrt(),
        )
    }

    #[test]
    fn zero_and_largest_matrices_are_accurate() {
        let normals = [[1.0; MATRIX_ORDER], [1.0, -2.0, 3.0, 0.0, 0.5, 1.0, -1.0, 2.0]];
        assert!(measure_errors([0.0; MATRIX_ORDER], normals).0 < 0.001);
        assert!(measure_errors([16_000.0; MATRIX_ORDER], normals).0 < 0.005);
        assert!(measure_errors([131_000.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], normals).0 < 0.1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn logarithm_matches_f64_reference(
            powers in prop::array::uniform(-2.0..14f64),
            normals in prop::array::uniform(prop::array::uniform(-1.0..1f64)),
        ) {
            let (max_error, rms) = measure_errors(powers.map(f64::exp2), normals);
            prop_assert!(max_error < 0.1 && rms < 0.035, "{max_error}, {rms}");
        }
    }
}
