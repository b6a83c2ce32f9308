//! Colour models, which map a pixel to histogram bins.

use crate::frame::Rgb565;

/// Bins in the node's histograms: four levels of red, four of green and two of blue.
pub const COMPACT_BIN_COUNT: usize = 32;
/// The bin count that is sufficient for every [`ColourModel`].
pub const FULL_BIN_COUNT: usize = 2 * PLANE_BIN_COUNT;

/// Levels along each axis of a two-dimensional model.
const LEVEL_COUNT: u32 = 16;
const PLANE_BIN_COUNT: usize = (LEVEL_COUNT * LEVEL_COUNT) as usize;

/// The paper's colour models, at full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColourModel {
    /// Red, green and blue, in 8×8×8 bins.
    Rgb,
    /// Red and green as fractions of the three channels' sum, in 16×16 bins.
    NormalisedRgb,
    /// Hue and saturation, in 16×16 bins.
    Hs,
    /// ln(R/G) and ln(B/G), in 16×16 bins from −1 to 1. Values outside that range are clamped.
    LogChromaticity,
    /// The histograms of [`Self::Hs`] and [`Self::LogChromaticity`], concatenated.
    Fusion,
}

impl ColourModel {
    /// Every colour model.
    pub const ALL: [Self; 5] =
        [Self::Rgb, Self::NormalisedRgb, Self::Hs, Self::LogChromaticity, Self::Fusion];

    /// The bin index of `pixel`. [`Self::Fusion`] yields two.
    pub fn iter_bins(self, pixel: Rgb565) -> impl Iterator<Item = usize> {
        // The midpoint of each channel's quantisation interval, which is never zero.
        let bits = u32::from(pixel.0);
        let rgb @ [r, g, b] = [(bits >> 11) * 8 + 4, (bits >> 5 & 63) * 4 + 2, (bits & 31) * 8 + 4];
        let (first, second) = match self {
            Self::Rgb => ((r / 32 * 64 + g / 32 * 8 + b / 32) as usize, None),
            Self::NormalisedRgb => {
                (get_plane_index(LEVEL_COUNT * r / (r + g + b), LEVEL_COUNT * g / (r + g + b)), None)
            }
            Self::Hs => (get_hue_saturation_bin(rgb), None),
            Self::LogChromaticity => (get_log_chromaticity_bin(rgb), None),
            Self::Fusion => {
                (get_hue_saturation_bin(rgb), Some(PLANE_BIN_COUNT + get_log_chromaticity_bin(rgb)))
            }
        };
        core::iter::once(first).chain(second)
    }
}

/// The node's bin for `pixel`: the top two bits of red and of green, and the top bit of blue.
#[inline]
pub fn get_compact_bin(pixel: Rgb565) -> usize {
    const TOP_BITS: u32 = 3 << 14 | 3 << 9 | 1 << 4;
    // A multiplier that shifts each channel's bits to the top of the word. The other partial products are
    // below them.
    const GATHER_MULTIPLIER: u32 = 1 << 16 | 1 << 19 | 1 << 23;
    ((u32::from(pixel.0) & TOP_BITS).wrapping_mul(GATHER_MULTIPLIER) >> 27) as usize
}

fn get_plane_index(row: u32, column: u32) -> usize {
    (row * LEVEL_COUNT + column) as usize
}

fn get_hue_saturation_bin([r, g, b]: [u32; 3]) -> usize {
    let value = r.max(g).max(b);
    // The midpoints of green never equal those of red, so `chroma` is never zero.
    let chroma = value - r.min(g).min(b);
    // The hue, in sixths of a turn, times the chroma.
    let hue = match value {
        _ if value == r => 6 * chroma + g - b,
        _ if value == g => 2 * chroma + b - r,
        _ => 4 * chroma + r - g,
    };
    get_plane_index(LEVEL_COUNT * hue / (6 * chroma) % LEVEL_COUNT, LEVEL_COUNT * chroma / value)
}

fn get_log_chromaticity_bin([r, g, b]: [u32; 3]) -> usize {
    /// The bin edges as ratios, in Q16: each is e^(1/8) times the previous, and the middle one is 1.
    const EDGES: [u32; LEVEL_COUNT as usize - 1] = {
        const STEP: u64 = 74_262;
        let middle = LEVEL_COUNT as usize / 2 - 1;
        let mut edges = [1 << 16; LEVEL_COUNT as usize - 1];
        let mut step = 1;
        while step <= middle {
            edges[middle + step] = ((edges[middle + step - 1] as u64 * STEP) >> 16) as u32;
            edges[middle - step] = ((1u64 << 32) / edges[middle + step] as u64) as u32;
            step += 1;
        }
        edges
    };
    let quantise_ratio =
        |channel: u32| EDGES.iter().filter(|&&edge| channel << 16 >= edge * g).count() as u32;
    get_plane_index(quantise_ratio(r), quantise_ratio(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_bin_concatenates_top_bits_of_channels() {
        for pixel in (0..=u16::MAX).map(Rgb565) {
            let [r, g, b] = pixel.to_rgb().map(usize::from);
            assert_eq!(get_compact_bin(pixel), r / 64 * 8 + g / 64 * 2 + b / 128);
        }
    }

    #[test]
    fn all_models_but_rgb_are_invariant_to_brightness() {
        for model in ColourModel::ALL {
            let get_bins = |rgb| model.iter_bins(Rgb565::from_rgb(rgb)).collect::<Vec<_>>();
            assert_eq!(
                get_bins([236, 146, 108]) == get_bins([116, 72, 52]),
                model != ColourModel::Rgb,
                "{model:?}"
            );
            assert_ne!(get_bins([236, 146, 108]), get_bins([108, 146, 236]));
        }
    }
}
