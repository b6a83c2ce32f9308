//! Shared rounding rules for fixed-point arithmetic.

/// `value / 2^bits`, with halves rounded up. `bits` is 1 to 31, and `value` below `2^32 - 2^(bits-1)`.
///
/// ```
/// assert_eq!(passerby_core::math::fixed::round_shift(6, 2), 2);
/// ```
#[inline]
pub const fn round_shift(value: u32, bits: u32) -> u32 {
    (value + (1 << (bits - 1))) >> bits
}

/// `value / divisor`, with halves rounded up. `value + divisor / 2` must not overflow.
///
/// # Panics
/// If `divisor` is zero.
#[inline]
pub const fn round_div(value: u32, divisor: u32) -> u32 {
    (value + divisor / 2) / divisor
}

/// The natural logarithm of `value` in Q16, at most 2 least significant bits too low.
///
/// ```
/// assert_eq!(passerby_core::math::fixed::ln(1), 0);
/// assert!((452_705..=452_707).contains(&passerby_core::math::fixed::ln(1000)));
/// ```
///
/// # Panics
/// If `value` is zero.
pub const fn ln(value: u64) -> i32 {
    const LN_2_Q32: u64 = 2_977_044_472;
    let exponent = value.ilog2();
    // Squaring a mantissa doubles its logarithm, which moves the next bit above the binary point.
    let mut mantissa = (value << (63 - exponent) >> 32) as u32;
    let (mut log2, mut bits) = (exponent, 0);
    while bits < 16 {
        let square = mantissa as u64 * mantissa as u64;
        let carry = (square >> 63) as u32;
        mantissa = (square >> 31 >> carry) as u32;
        (log2, bits) = (log2 << 1 | carry, bits + 1);
    }
    ((log2 as u64 * LN_2_Q32) >> 32) as i32
}
