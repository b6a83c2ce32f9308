//! Resamples a bounding box to the fixed size that every cue reads.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::frame::{Frame, PixelFormat, Rect, Rgb565};
use crate::math::kernel::resample::{Columns, HORIZONTAL_BITS, VERTICAL_BITS, blend_row};

/// Columns in a crop.
pub const WIDTH: usize = 32;
/// Rows in a crop.
pub const HEIGHT: usize = 64;

/// The image of a person, resampled to [`WIDTH`] × [`HEIGHT`] pixels.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(4))]
pub struct Crop {
    /// RGB565 for every source format, so that training on the host has the node's colour depth.
    pub colour: [[Rgb565; WIDTH]; HEIGHT],
    /// `(R + 2G + B) / 4`, from 0 to 250. It depends on `colour` alone, so cropping a saved crop reproduces
    /// it.
    pub luma: [[u8; WIDTH]; HEIGHT],
}

impl Crop {
    /// A black crop.
    pub const fn new() -> Self {
        Self { colour: [[Rgb565(0); WIDTH]; HEIGHT], luma: [[0; WIDTH]; HEIGHT] }
    }

    /// Resamples the part of `frame` within `rect`. `rect` is clipped to the frame, keeping at least one
    /// pixel.
    ///
    /// ```
    /// use passerby_core::{crop::Crop, frame::{Frame, PixelFormat, Rgb565}};
    ///
    /// let frame = Frame::new(&[255, 0, 0], 1, 1, PixelFormat::Rgb888).unwrap();
    /// let mut crop = Crop::new();
    /// crop.cut(&frame, frame.bounds());
    /// assert_eq!(crop.colour[63][31], Rgb565(0xF800));
    /// ```
    pub fn cut(&mut self, frame: &Frame, rect: Rect) {
        let bounds = frame.bounds();
        let horizontal = Axis::new(rect.x, rect.width, bounds.width, WIDTH, HORIZONTAL_BITS);
        let vertical = Axis::new(rect.y, rect.height, bounds.height, HEIGHT, VERTICAL_BITS);
        let columns = Columns::new(|x| horizontal.compute_taps(x));
        let mut converted = [[[0; WIDTH]; 2]; 2];
        for (y, output) in self.colour.iter_mut().zip(&mut self.luma).enumerate() {
            let (rows, weight) = vertical.compute_taps(y);
            if frame.format() == PixelFormat::Rgb565 {
                blend_row(rows.map(|y| frame.row(y.into()).as_chunks().0), weight, &columns, output);
            } else {
                gather_as_rgb565(frame, rows, &columns, &mut converted);
                columns.blend_taps(&converted, weight, output);
            }
        }
    }
}

impl Default for Crop {
    fn default() -> Self {
        Self::new()
    }
}

/// The mapping from `output_count` pixels to the source range `start..start + length`, along one axis.
struct Axis {
    start: usize,
    length: usize,
    output_count: usize,
    fraction_bits: u32,
}

impl Axis {
    /// Clips `start..start + length` to `0..limit`, and to at least one pixel.
    #[inline(always)]
    fn new(start: u16, length: u16, limit: u16, output_count: usize, fraction_bits: u32) -> Self {
        let start = start.min(limit - 1);
        Self {
            start: start.into(),
            length: length.clamp(1, limit - start).into(),
            output_count,
            fraction_bits,
        }
    }

    /// The two source indices of output pixel `index`, and the weight of the second, with `fraction_bits`.
    ///
    /// Up to a reduction by 2, this is linear interpolation. Beyond it the taps are at the quarter points of
    /// each output pixel, so the cost is independent of the source size.
    #[inline(always)]
    fn compute_taps(&self, index: usize) -> ([u16; 2], u32) {
        let half = 1 << (self.fraction_bits - 1);
        let (indices, second_weight) = if self.length > 2 * self.output_count {
            ([1, 3].map(|quarter| (4 * index + quarter) * self.length / (4 * self.output_count)), half)
        } else {
            let centre = ((((2 * index + 1) * self.length) << self.fraction_bits) + self.output_count)
                / (2 * self.output_count);
            let position = centre.saturating_sub(half).min((self.length - 1) << self.fraction_bits);
            (
                [position >> self.fraction_bits, position.div_ceil(1 << self.fraction_bits)],
                position % (1 << self.fraction_bits),
            )
        };
        (indices.map(|source_index| (self.start + source_index) as u16), second_weight as u32)
    }
}

/// Gathers the two taps of each column from two `rows` of a grey or RGB888 `frame`, and converts them to
/// RGB565.
#[inline(never)]
fn gather_as_rgb565(
    frame: &Frame,
    rows: [u16; 2],
    columns: &Columns<WIDTH>,
    converted: &mut [[[u16; WIDTH]; 2]; 2],
) {
    // Whole words are gathered first, so that the conversion vectorises. The rows share each bounds check.
    let (upper, lower) = (frame.row(rows[0].into()), frame.row(rows[1].into()));
    let lower = &lower[..upper.len()];
    let read_word = |row: &[u8], offset: usize| {
        u32::from_le_bytes([row[offset], row[offset + 1], row[offset + 2], row[offset + 3]])
    };
    let words = match frame.format() {
        PixelFormat::Grey => {
            columns.gather_taps(|x| [u32::from(upper[x]) * 0x01_0101, u32::from(lower[x]) * 0x01_0101])
        }
        _ => columns.gather_taps(
            #[inline(always)]
            |x| match 3 * x {
                offset if offset + 3 < upper.len() => [read_word(upper, offset), read_word(lower, offset)],
                offset => [read_last_pixel(upper, offset), read_last_pixel(lower, offset)],
            },
        ),
    };
    for (tap, words) in words.iter().enumerate() {
        for (x, words) in words.iter().enumerate() {
            converted[0][tap][x] = Rgb565::from_word(words[0]).0;
            converted[1][tap][x] = Rgb565::from_word(words[1]).0;
        }
    }
}

/// Reads the last pixel of `row`, where a 4-byte read at `offset` would be out of bounds.
#[inline(always)]
fn read_last_pixel(row: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes([row[offset], row[offset + 1], row[offset + 2], 0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut_crop(pixels: &[u8], width: u16, height: u16, format: PixelFormat, rect: Option<Rect>) -> Crop {
        let frame = Frame::new(pixels, width, height, format).unwrap();
        let mut crop = Crop::new();
        crop.cut(&frame, rect.unwrap_or(frame.bounds()));
        crop
    }

    #[test]
    fn source_of_crop_size_is_copied() {
        let pixels: Vec<u16> = (0..2048u16).map(|index| index.wrapping_mul(7919)).collect();
        let crop = cut_crop(pixels.as_bytes(), 32, 64, PixelFormat::Rgb565, None);
        assert_eq!(crop.colour.as_bytes(), pixels.as_bytes());
        for (&luma, &pixel) in crop.luma.as_flattened().iter().zip(&pixels) {
            assert_eq!(u16::from(luma), 2 * ((pixel >> 11) + (pixel >> 5 & 63) + (pixel & 31)));
        }
    }

    #[test]
    fn all_pixel_formats_give_equal_crops() {
        let grey: Vec<u8> = (0..45 * 150).map(|index| (index * 37) as u8).collect();
        let rgb: Vec<[u8; 3]> = grey.iter().map(|&value| [value; 3]).collect();
        let packed: Vec<Rgb565> = rgb.iter().copied().map(Rgb565::from_rgb).collect();
        let expected = cut_crop(&grey, 45, 150, PixelFormat::Grey, None);
        assert_eq!(cut_crop(rgb.as_bytes(), 45, 150, PixelFormat::Rgb888, None), expected);
        assert_eq!(cut_crop(packed.as_bytes(), 45, 150, PixelFormat::Rgb565, None), expected);
    }

    #[test]
    fn rectangle_is_clipped_to_frame() {
        for (x, width) in [(0, 0), (2, 9), (u16::MAX, u16::MAX)] {
            let rect = Rect { x, y: x, width, height: width };
            assert_eq!(cut_crop(&[255; 9], 3, 3, PixelFormat::Grey, Some(rect)).luma, [[250; WIDTH]; HEIGHT]);
        }
    }
}
