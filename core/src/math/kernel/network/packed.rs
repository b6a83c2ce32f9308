//! The network kernels for the Armv7E-M DSP instructions. See the reference implementations.
//!
//! The two multiplying loops use all 14 registers, so they are naked functions that keep their [`Arguments`] on
//! the stack: `r0`–`r3` are the sums, `r4`–`r11` operands, `r12` the filter pointer and `lr` the input pointer.
#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use zerocopy::transmute;

use super::{BLOCK_LEN, Block, GROUP_LEN, Requantisation, Requantisations, TapPair};
use crate::math::kernel::arm::{qadd8, uqadd8};

/// Whether `count` runs of `run_len` elements, which start every `stride` elements, fit `len`. `count` may not be 0.
#[inline(always)]
fn has_runs(len: usize, count: usize, stride: usize, run_len: usize) -> bool {
    count > 0 && (count - 1) as u64 * stride as u64 + run_len as u64 <= len as u64
}

/// The built-in `memcpy` takes several times as many instructions.
#[inline(never)]
pub fn copy_values(input: &[i8], output: &mut [i8]) {
    assert!(input.len() == output.len());
    let ((chunks, input_tail), (output_chunks, output_tail)) =
        (input.as_chunks::<24>(), output.as_chunks_mut::<24>());
    if !chunks.is_empty() {
        // SAFETY: both slices have `count` chunks. `LDM` and `STM` run only if both addresses are aligned.
        unsafe {
            asm!(
                "orr r0, {input}, {output}", "lsls r0, #30", "beq 3f",
                "2:", ".rept 6", "ldr r0, [{input}], #4", "str r0, [{output}], #4", ".endr",
                "subs {count}, #1", "bne 2b", "b 4f",
                "3:", "ldm {input}!, {{r0-r5}}", "stm {output}!, {{r0-r5}}", "subs {count}, #1", "bne 3b",
                "4:",
                input = inout(reg) chunks.as_ptr() => _, output = inout(reg) output_chunks.as_mut_ptr() => _,
                count = inout(reg) chunks.len() => _,
                out("r0") _, out("r1") _, out("r2") _, out("r3") _, out("r4") _, out("r5") _,
                options(nostack),
            );
        }
    }
    if !input_tail.is_empty() {
        output_tail.copy_from_slice(input_tail);
    }
}

#[inline(never)]
pub fn widen_blocks(
    input: &[i8],
    input_stride: usize,
    output: &mut [Block],
    output_stride: usize,
    count: usize,
) {
    assert!(
        has_runs(input.len(), count, input_stride, BLOCK_LEN)
            && has_runs(output.len(), count, output_stride, 1)
    );
    // SAFETY: the assertion covers every access. `LDR` accepts any address, and blocks are aligned for `STM`.
    unsafe {
        asm!(
            "2:",
            "ldr r1, [{input}]", "ldr r3, [{input}, #4]", "add {input}, {input_stride}",
            "sxtb16 r0, r1", "sxtb16 r1, r1, ror #8", "sxtb16 r2, r3", "sxtb16 r3, r3, ror #8",
            "stm {output}, {{r0-r3}}", "add {output}, {output}, {output_stride}, lsl #4",
            "subs {count}, #1", "bne 2b",
            input = inout(reg) input.as_ptr() => _, input_stride = in(reg) input_stride,
            output = inout(reg) output.as_mut_ptr() => _, output_stride = in(reg) output_stride,
            count = inout(reg) count => _, out("r0") _, out("r1") _, out("r2") _, out("r3") _,
            options(nostack),
        );
    }
}

/// The arguments of a multiplying loop. One `LDM` loads the fields up to `filters`, in this order.
#[repr(C)]
struct Arguments {
    multipliers: [i16; GROUP_LEN],
    biases: [i32; GROUP_LEN],
    output: *mut i8,
    output_stride: usize,
    filters: *const u8,
    filters_end: *const u8,
    /// The input pointer after the last pixel.
    input_end: *const u8,
    /// For patches, the steps in the partial iteration of the unrolled loop. For taps, the input stride.
    step: usize,
    input: *const u8,
}

impl Arguments {
    /// # Panics
    /// Unless `output` holds `pixel_count` groups, and `pixel_count` is at least 1.
    #[inline(always)]
    fn new<I, F>(
        input: core::ops::Range<*const I>,
        filters: &[F],
        requantisations: &Requantisations,
        (output, output_stride, pixel_count): (&mut [i8], usize, usize),
        step: usize,
    ) -> Self {
        const { assert!(size_of::<Self>() == 13 * 4) };
        assert!(has_runs(output.len(), pixel_count, output_stride, GROUP_LEN));
        Self {
            multipliers: requantisations.map(|channel| channel.multiplier.get()),
            biases: requantisations.map(|channel| channel.bias.get().into()),
            output: output.as_mut_ptr(),
            output_stride,
            filters: filters.as_ptr().cast(),
            filters_end: filters.as_ptr_range().end.cast(),
            input_end: input.end.cast(),
            step,
            input: input.start.cast(),
        }
    }
}

/// Emits a naked function's loop over pixels. `sum` leaves one pixel's sums in `r0`–`r3` after a check of the
/// filter pointer has stopped branching to its label 3. `advance` moves the input pointer to the next pixel.
macro_rules! pixel_loop {
    (setup: [$($setup:expr),*], sum: [$($sum:expr),+], advance: [$($advance:expr),*]) => {
        naked_asm!(
            "push {{r4-r11, lr}}",
            "ldm r0, {{r1-r12, lr}}",
            "push {{r1-r12, lr}}",
            "ldr r12, [sp, #{filters}]",
            $($setup,)*
            "2:",
            $($sum,)+
            "4:", "ldr r4, [sp, #{filters_end}]", "cmp r12, r4", "bne 3b",

            "ldm sp, {{r4-r12}}",
            "smlawb r0, r0, r4, r6", "smlawt r1, r1, r4, r7", "smlawb r2, r2, r5, r8", "smlawt r3, r3, r5, r9",
            ".irp lane, 0, 1, 2, 3",
            r"ssat r\lane, #8, r\lane, asr #{shift}",
            r"strb r\lane, [r10, #\lane]",
            ".endr",
            "add r10, r11", "str r10, [sp, #{output}]",
            "ldrd r4, r5, [sp, #{input_end}]",
            $($advance,)*
            "cmp lr, r4", "bne 2b",

            "add sp, #{size}",
            "pop {{r4-r11, pc}}",
            output = const offset_of!(Arguments, output),
            filters = const offset_of!(Arguments, filters),
            filters_end = const offset_of!(Arguments, filters_end),
            input_end = const offset_of!(Arguments, input_end),
            size = const size_of::<Arguments>(),
            shift = const Requantisation::BIAS_FRACTION_BITS,
        )
    };
}

#[inline(never)]
pub fn multiply_patches(
    patches: &[Block],
    filters: &[[Block; GROUP_LEN]],
    requantisations: &Requantisations,
    output: &mut [i8],
    output_stride: usize,
) {
    let pixel_count = patches.len() / filters.len();
    let input = patches[..pixel_count * filters.len()].as_ptr_range();
    let output = (output, output_stride, pixel_count);
    let arguments = Arguments::new(input, filters, requantisations, output, (filters.len() - 1) % 8);
    // SAFETY: `input` is a whole number of patches, each as long as `filters`, and `Arguments::new` has checked
    // that `output` holds a group for each.
    unsafe { run_patch_loop(&arguments) }
}

/// A step multiplies one block by four filters, in 21 instructions of 4 bytes. The first step initialises the sums,
/// and then jumps into the unrolled loop so that a whole number of iterations remains.
#[unsafe(naked)]
unsafe extern "C" fn run_patch_loop(arguments: &Arguments) {
    pixel_loop!(
        // Replaces `step` with the Thumb address to jump to.
        setup: [
            "ldr r0, [sp, #{input_end} + 4]", "adr.w r1, 4f", "movs r2, #84", "mls r0, r0, r2, r1", "adds r0, #1",
            "str r0, [sp, #{input_end} + 4]"
        ],
        sum: [
            "ldm lr!, {{r4-r7}}",
            ".irp sum, r0, r1, r2, r3",
            "ldm r12!, {{r8-r11}}",
            r"smuad \sum, r4, r8", r"smlad \sum, r5, r9, \sum", r"smlad \sum, r6, r10, \sum", r"smlad \sum, r7, r11, \sum",
            ".endr",
            "ldr pc, [sp, #{input_end} + 4]",
            "3:",
            ".rept 8",
            "ldm lr!, {{r4-r7}}",
            ".irp sum, r0, r1, r2, r3",
            "ldm r12!, {{r8-r11}}",
            r"smlad \sum, r4, r8, \sum", r"smlad \sum, r5, r9, \sum", r"smlad \sum, r6, r10, \sum", r"smlad \sum, r7, r11, \sum",
            ".endr",
            ".endr"
        ],
        advance: []
    )
}

#[inline(never)]
pub fn multiply_taps(
    (input, input_stride): (&[i8], usize),
    taps: &[TapPair],
    requantisations: &Requantisations,
    output: &mut [i8],
    output_stride: usize,
) {
    assert!(taps.len() % 4 == 1 && taps.len() > 1 && input_stride > 0);
    let pixel_count = output.len().saturating_sub(GROUP_LEN) / output_stride + 1;
    let max_offset =
        taps[1..].iter().fold(taps[0].offsets[1], |max, pair| max.max(pair.offsets[0]).max(pair.offsets[1]));
    assert!(has_runs(
        input.len(),
        pixel_count,
        input_stride,
        (max_offset as usize).saturating_add(GROUP_LEN)
    ));
    let input = input.as_ptr()..input.as_ptr().wrapping_add(pixel_count.wrapping_mul(input_stride));
    let arguments =
        Arguments::new(input, taps, requantisations, (output, output_stride, pixel_count), input_stride);
    // SAFETY: every tap of every pixel is within `input`, the loop's steps of four pairs end at the end of
    // `taps`, and `Arguments::new` has checked `output`.
    unsafe { run_tap_loop(&arguments) }
}

/// The single tap initialises the sums. Each later pair is regrouped by channel, in 13 instructions.
#[unsafe(naked)]
unsafe extern "C" fn run_tap_loop(arguments: &Arguments) {
    pixel_loop!(
        setup: [],
        sum: [
            "ldm r12!, {{r4-r9}}", "ldr r9, [lr, r9]", "sxtb16 r8, r9", "sxtb16 r9, r9, ror #8",
            "smulbt r0, r8, r4", "smulbt r1, r9, r5", "smultt r2, r8, r6", "smultt r3, r9, r7",
            "3:",
            ".rept 4",
            "ldm r12!, {{r4-r9}}", "ldr r8, [lr, r8]", "ldr r9, [lr, r9]",
            "pkhbt r10, r8, r9, lsl #16", "pkhtb r11, r9, r8, asr #16",
            "sxtb16 r8, r10", "sxtb16 r9, r10, ror #8", "sxtb16 r10, r11", "sxtb16 r11, r11, ror #8",
            "smlad r0, r8, r4, r0", "smlad r1, r9, r5, r1", "smlad r2, r10, r6, r2", "smlad r3, r11, r7, r3",
            ".endr"
        ],
        advance: ["add lr, r5"]
    )
}

#[inline(never)]
pub fn add_saturating(a: &[i8], b: &[i8], has_offset: bool, output: &mut [i8]) {
    const SIGN_BITS: u32 = 0x8080_8080;
    let operands = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
    for (output, (&a, &b)) in output.as_chunks_mut::<4>().0.iter_mut().zip(operands) {
        let (a, b): (u32, u32) = (transmute!(a), transmute!(b));
        // Inverting a byte's sign bit adds 128 and makes it unsigned.
        let sums = if has_offset { uqadd8(a ^ SIGN_BITS, b ^ SIGN_BITS) ^ SIGN_BITS } else { qadd8(a, b) };
        *output = transmute!(sums);
    }
}
