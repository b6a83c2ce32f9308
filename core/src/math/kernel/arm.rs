//! The Armv7E-M packed instructions, which the compiler does not emit by itself.
#![allow(unsafe_code)]

/// Defines a function that is one instruction on registers.
///
/// None is declared `pure`, which preserves their source order. Otherwise the compiler groups them by
/// accumulator and spills the operands that they share.
macro_rules! instruction {
    ($(#[$doc:meta])* $name:ident($($input:ident),+) = $template:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($($input: u32),+) -> u32 {
            let out;
            // SAFETY: the instruction reads and writes only the registers named here and the status
            // flags, which are not declared preserved. `cfg(dsp)` guarantees that it exists.
            unsafe {
                core::arch::asm!($template, out = lateout(reg) out, $($input = in(reg) $input,)+
                    options(nomem, nostack));
            }
            out
        }
    };
}

instruction! {
    /// Adds the absolute differences of four unsigned bytes to `sum`.
    usada8(a, b, sum) = "usada8 {out}, {a}, {b}, {sum}"
}

instruction! {
    /// Subtracts four bytes, each wrapping.
    usub8(a, b) = "usub8 {out}, {a}, {b}"
}

instruction! {
    /// Sign-extends bytes 0 and 2 to halfwords.
    sxtb16(a) = "sxtb16 {out}, {a}"
}

instruction! {
    /// Sign-extends bytes 1 and 3 to halfwords.
    sxtb16_ror8(a) = "sxtb16 {out}, {a}, ror #8"
}

instruction! {
    /// Adds the products of two pairs of signed halfwords to `sum`.
    smlad(a, b, sum) = "smlad {out}, {a}, {b}, {sum}"
}

instruction! {
    /// Adds two halfwords, each wrapping.
    uadd16(a, b) = "uadd16 {out}, {a}, {b}"
}

instruction! {
    /// Subtracts two halfwords, each wrapping.
    usub16(a, b) = "usub16 {out}, {a}, {b}"
}

instruction! {
    /// Zero-extends bytes 0 and 2 to halfwords.
    uxtb16(a) = "uxtb16 {out}, {a}"
}

instruction! {
    /// Adds bytes 0 and 2 to the halfwords of `sum`.
    uxtab16(sum, a) = "uxtab16 {out}, {sum}, {a}"
}

instruction! {
    /// Adds bytes 1 and 3 to the halfwords of `sum`.
    uxtab16_ror8(sum, a) = "uxtab16 {out}, {sum}, {a}, ror #8"
}

instruction! {
    /// Sums the absolute differences of four unsigned bytes.
    usad8(a, b) = "usad8 {out}, {a}, {b}"
}

instruction! {
    /// Adds four signed bytes, each saturating.
    qadd8(a, b) = "qadd8 {out}, {a}, {b}"
}

instruction! {
    /// Subtracts four signed bytes, each saturating.
    qsub8(a, b) = "qsub8 {out}, {a}, {b}"
}

instruction! {
    /// Adds four unsigned bytes, each saturating.
    uqadd8(a, b) = "uqadd8 {out}, {a}, {b}"
}

instruction! {
    /// Subtracts four unsigned bytes, each saturating.
    uqsub8(a, b) = "uqsub8 {out}, {a}, {b}"
}

/// Selects each byte from `if_true` where that byte of `a` is at least that of `b`, unsigned, and otherwise
/// from `if_false`.
#[inline(always)]
pub fn select_at_least(a: u32, b: u32, if_true: u32, if_false: u32) -> u32 {
    let out;
    // SAFETY: as for `instruction`. The flags that `usub8` sets are read by `sel` in the same block.
    unsafe {
        core::arch::asm!("usub8 {out}, {a}, {b}", "sel {out}, {if_true}, {if_false}",
            out = out(reg) out, a = in(reg) a, b = in(reg) b,
            if_true = in(reg) if_true, if_false = in(reg) if_false,
            options(nomem, nostack));
    }
    out
}
