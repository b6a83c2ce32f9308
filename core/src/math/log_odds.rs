//! Natural logarithms in Q10 and probabilities in Q16.

use super::fixed::{ln, round_shift};

/// One nat: logarithms, log odds and standard scores are Q10.
pub const NAT: i32 = 1 << 10;
/// A probability of 1: probabilities are Q16.
pub const PROBABILITY_ONE: u32 = 1 << 16;

/// The segments of [`LN_TABLE`], as a power of two.
const SEGMENT_BITS: u32 = 5;
/// `ln(1 + index / 32)` in Q16.
const LN_TABLE: [u16; (1 << SEGMENT_BITS) + 1] = {
    let (mut table, mut index) = ([0; _], 0);
    while index <= 1 << SEGMENT_BITS {
        table[index] = (ln((1 << SEGMENT_BITS) + index as u64) - ln(1 << SEGMENT_BITS)) as u16;
        index += 1;
    }
    table
};

/// Returns `ln(value)` in Q10, within one unit. A `value` of 0 counts as 1.
///
/// It interpolates in a table, because [`ln`] is too slow to call for every gallery entry.
#[inline(never)]
pub fn compute_ln(value: u64) -> i32 {
    let exponent = value.max(1).ilog2();
    let fraction = (value << (63 - exponent) >> 31) as u32;
    let (index, weight) = ((fraction >> (32 - SEGMENT_BITS)) as usize, fraction << SEGMENT_BITS >> 16);
    let [low, high, ln_2] = [index, index + 1, 1 << SEGMENT_BITS].map(|index| u32::from(LN_TABLE[index]));
    round_shift(exponent * ln_2 + low + (((high - low) * weight) >> 16), 6) as i32
}

/// Returns `ln(numerator / denominator)` in Q10.
pub fn compute_ln_ratio(numerator: u64, denominator: u64) -> i32 {
    compute_ln(numerator) - compute_ln(denominator)
}

/// Returns `exp(exponent)` in Q16, within 0.0003. A positive `exponent` (Q10) counts as 0.
#[inline(never)]
pub fn compute_exp(exponent: i32) -> u32 {
    const LOG2_E_Q16: u64 = 94_548;
    let halvings = (u64::from(exponent.clamp(-16 * NAT, 0).unsigned_abs()) * LOG2_E_Q16) >> 10;
    let fraction = halvings & 0xffff;
    // A cubic approximation of 2^-fraction that is exact at 0 and 1.
    let inner = 15_148 - ((2_604 * fraction) >> 16);
    let slope = 45_312 - ((inner * fraction) >> 16);
    (PROBABILITY_ONE - ((slope * fraction) >> 16) as u32) >> (halvings >> 16)
}

/// Returns the probability (Q16) that has `log_odds` (Q10).
pub fn compute_sigmoid(log_odds: i32) -> u32 {
    let odds = u64::from(compute_exp(-log_odds.saturating_abs()));
    let smaller = ((odds << 16) / (odds + u64::from(PROBABILITY_ONE))) as u32;
    if log_odds < 0 { smaller } else { PROBABILITY_ONE - smaller }
}

/// Returns `ln(sum(exp(term)))` in Q10. `terms` is not empty, and each is within ±2²⁴.
#[inline(never)]
pub fn compute_log_sum_exp(terms: &[i32]) -> i32 {
    let largest = terms.iter().copied().max().unwrap_or(0);
    let sum = terms.iter().map(|term| u64::from(compute_exp(term - largest))).sum();
    largest + compute_ln_ratio(sum, PROBABILITY_ONE.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ln_matches_floating_point() {
        for value in (1..40_000).chain((0..64).map(|shift| u64::MAX >> shift)) {
            assert!((f64::from(compute_ln(value)) - 1024.0 * (value as f64).ln()).abs() < 1.0, "{value}");
        }
        assert_eq!(compute_ln(0), 0);
    }

    #[test]
    fn exp_and_sigmoid_match_floating_point() {
        for exponent in -20 * NAT..=20 * NAT {
            let real = f64::from(exponent) / 1024.0;
            assert!((f64::from(compute_exp(exponent)) / 65536.0 - real.min(0.0).exp()).abs() < 3e-4);
            assert!(
                (f64::from(compute_sigmoid(exponent)) / 65536.0 - 1.0 / (1.0 + (-real).exp())).abs() < 3e-4
            );
        }
        assert_eq!([i32::MIN, i32::MAX].map(compute_sigmoid), [0, PROBABILITY_ONE]);
    }

    #[test]
    fn log_sum_exp_adds_in_the_linear_domain() {
        assert!(compute_log_sum_exp(&[5 * NAT; 4]).abs_diff(5 * NAT + compute_ln(4)) <= 1);
        assert_eq!(compute_log_sum_exp(&[-30 * NAT, NAT]), NAT);
    }
}
