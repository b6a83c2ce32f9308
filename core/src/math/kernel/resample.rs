//! Bilinear blending of RGB565 pixels.

use super::test_inputs::TestInputs;
use crate::frame::Rgb565;

cfg_select! {
    dsp => { pub use packed::*; }
    _ => { pub use reference::*; }
}

/// Fraction bits of a horizontal weight.
pub const HORIZONTAL_BITS: u32 = 2;
/// Fraction bits of a vertical weight.
pub const VERTICAL_BITS: u32 = 3;

/// RGB565 pixels of one source row, low byte first.
pub type Line = [[u8; 2]];

/// The indices of the two pixels of a [`Line`] that form an output pixel, and their weights.
#[derive(Clone, Copy)]
#[repr(C)]
struct Column {
    indices: [u16; 2],
    weights: [u32; 2],
}

/// The horizontal taps of each pixel of an output row. `N` is a positive multiple of 4.
pub struct Columns<const N: usize> {
    columns: [Column; N],
    /// The maximum of all indices, so that bounds are checked once for a line and not at every pixel.
    max_index: usize,
    /// A contiguous copy of each column's second weight, for [`Self::blend_taps`].
    second_weights: [u16; N],
}

impl<const N: usize> Columns<N> {
    /// `taps` returns each column's two source indices, and the weight of the second in quarters.
    #[inline]
    pub fn new(taps: impl Fn(usize) -> ([u16; 2], u32)) -> Self {
        let columns: [Column; N] = core::array::from_fn(|x| {
            let (indices, weight) = taps(x);
            Column { indices, weights: [(1 << HORIZONTAL_BITS) - weight, weight] }
        });
        let max_index = columns.iter().flat_map(|column| column.indices).fold(0, u16::max).into();
        Self { max_index, second_weights: columns.map(|column| column.weights[1] as u16), columns }
    }

    /// The result of `read` at each column's first index, and at its second.
    #[inline(always)]
    pub fn gather_taps<T: Copy + Default>(&self, read: impl Fn(usize) -> T) -> [[T; N]; 2] {
        let [mut first, mut second] = [[T::default(); N]; 2];
        for ((column, first), second) in self.columns.iter().zip(&mut first).zip(&mut second) {
            (*first, *second) = (read(column.indices[0].into()), read(column.indices[1].into()));
        }
        [first, second]
    }

    /// Blends the RGB565 pixels gathered from two `lines`, of which the second has a weight of `weight`
    /// eighths. Writes each rounded `colour` and its `luma`. All arithmetic is 16-bit, and no sum overflows.
    #[inline(never)]
    pub fn blend_taps(
        &self,
        lines: &[[[u16; N]; 2]; 2],
        weight: u32,
        (colour, luma): (&mut [Rgb565; N], &mut [u8; N]),
    ) {
        let interpolate = |first: u16, second: u16, weight: u16, bits: u32| {
            (first << bits).wrapping_add(second.wrapping_sub(first).wrapping_mul(weight))
        };
        for x in 0..N {
            let blend_channel = |shift: u32, mask: u16| {
                let read_level = |line: usize, tap: usize| lines[line][tap][x] >> shift & mask;
                let blend_vertically =
                    |tap| interpolate(read_level(0, tap), read_level(1, tap), weight as u16, VERTICAL_BITS);
                let sum = interpolate(
                    blend_vertically(0),
                    blend_vertically(1),
                    self.second_weights[x],
                    HORIZONTAL_BITS,
                );
                sum.wrapping_add(1 << (HORIZONTAL_BITS + VERTICAL_BITS - 1))
                    >> (HORIZONTAL_BITS + VERTICAL_BITS)
            };
            let (red, green, blue) = (blend_channel(11, 31), blend_channel(5, 63), blend_channel(0, 31));
            colour[x] = Rgb565(red << 11 | green << 5 | blue);
            luma[x] = ((red + green + blue) << 1) as u8;
        }
    }
}

mod reference {
    use super::*;

    /// Gathers from two lines, and [blends](Columns::blend_taps).
    ///
    /// # Panics
    /// If an index in `columns` is out of bounds for either line.
    #[inline]
    pub fn blend_row<const N: usize>(
        [above, below]: [&Line; 2],
        weight: u32,
        columns: &Columns<N>,
        (colour, luma): (&mut [Rgb565; N], &mut [u8; N]),
    ) {
        assert!(columns.max_index < above.len().min(below.len()));
        let gather = |line: &Line| columns.gather_taps(|index| u16::from_le_bytes(line[index]));
        columns.blend_taps(&[gather(above), gather(below)], weight, (colour, luma));
    }
}

/// Each multiplication processes all three channels. The loop needs all 14 registers. The compiler's version
/// spills, and takes over 40 instructions per pixel where this takes 27.
#[cfg(dsp)]
#[allow(unsafe_code)]
mod packed {
    use super::*;

    /// The mask of RGB565 with green moved to the high halfword, which leaves 5 bits above each channel for
    /// the weights.
    const CHANNEL_MASK: u32 = 0x07E0_F81F;
    /// The rounding term: half of the least significant bit of each weighted channel.
    const ROUNDING_TERM: u32 = 0x0200_8010;
    /// A multiplier that aligns the three channels at bit 21, which adds them.
    const CHANNEL_SUM_MULTIPLIER: u32 = 1 | 1 << 10 | 1 << 21;

    /// See the reference implementation.
    #[inline(never)]
    pub fn blend_row<const N: usize>(
        [above, below]: [&Line; 2],
        weight: u32,
        columns: &Columns<N>,
        (colour, luma): (&mut [Rgb565; N], &mut [u8; N]),
    ) {
        const { assert!(N > 0 && N.is_multiple_of(4) && size_of::<Column>() == 12) };
        assert!(columns.max_index < above.len().min(below.len()));
        let columns = columns.columns.as_ptr_range();
        // SAFETY: each of the `N` columns is read once, and produces one colour and one luma. Its indices are
        // within both lines, and the core reads halfwords at any alignment. The two registers that the
        // compiler reserves, r6 and r7, are restored.
        unsafe {
            core::arch::asm!(
                "push {{r6, r7}}",
                "push {{r0, r1}}",
                "mov r6, r2",
                "mov r7, r3",
                "2:",
                ".rept 4",
                ".irp blend, r0, r1",
                "ldrh r3, [r4], #2",
                "ldrh r2, [r9, r3, lsl #1]",
                "ldrh r3, [r10, r3, lsl #1]",
                "orr r2, r2, r2, lsl #16",
                "orr r3, r3, r3, lsl #16",
                "and r2, lr",
                "and r3, lr",
                "mul r2, r2, r11",
                r"mla \blend, r3, r12, r2",
                ".endr",
                "ldrd r2, r3, [r4], #8",
                "mla r0, r0, r2, r6",
                "mla r1, r1, r3, r0",
                "and r1, lr, r1, lsr #5",
                "orr r0, r1, r1, lsr #16",
                "strh r0, [r5], #2",
                "mul r1, r1, r7",
                "lsr r1, r1, #20",
                "strb r1, [r8], #1",
                ".endr",
                "ldr r0, [sp]",
                "cmp r0, r4",
                "bne 2b",
                "add sp, #8",
                "pop {{r6, r7}}",
                inout("r0") columns.end => _,
                out("r1") _,
                inout("r2") ROUNDING_TERM => _,
                inout("r3") CHANNEL_SUM_MULTIPLIER => _,
                inout("r4") columns.start => _,
                inout("r5") colour.as_mut_ptr() => _,
                inout("r8") luma.as_mut_ptr() => _,
                in("r9") above.as_ptr(),
                in("r10") below.as_ptr(),
                in("r11") (1 << VERTICAL_BITS) - weight,
                in("r12") weight,
                in("lr") CHANNEL_MASK,
            );
        }
    }
}

pub(super) fn matches_reference(inputs: &mut TestInputs) -> bool {
    let (mut above, mut below, mut tap_bytes) = ([[0; 2]; 16], [[0; 2]; 16], [0; 9]);
    inputs.fill(above.as_flattened_mut());
    inputs.fill(below.as_flattened_mut());
    inputs.fill(&mut tap_bytes);
    let get_indices = |x: usize| [tap_bytes[x] / 16, tap_bytes[x] % 16].map(u16::from);
    let columns = Columns::<8>::new(|x| (get_indices(x), (x as u32 + u32::from(tap_bytes[8])) % 4));
    let weight = u32::from(tap_bytes[0] % 8);
    let (mut actual, mut expected) = (([Rgb565(0); 8], [0; 8]), ([Rgb565(1); 8], [1; 8]));
    blend_row([&above, &below], weight, &columns, (&mut actual.0, &mut actual.1));
    reference::blend_row([&above, &below], weight, &columns, (&mut expected.0, &mut expected.1));
    actual == expected
}
