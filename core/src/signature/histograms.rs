//! Accumulates a track's histograms and moments for each strip, and computes the signature from them.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::cells::{ColourHistogram, LEVEL_COUNT, OpponentColour, STRIP_ROWS, STRIP_WEIGHT, Scratch};
use super::logarithm::{LOG_BITS, MATRIX_BITS, compute_logarithm, iter_triangle};
use crate::crop::{Crop, HEIGHT};
use crate::math::kernel::{PATTERN_COUNT, TRIANGLE_LEN, compute_gram_matrix, count_patterns};
use crate::stage::{Stage, StageObserver};

/// Horizontal strips in a crop.
pub const STRIP_COUNT: usize = HEIGHT / STRIP_ROWS;
/// Values that describe one strip.
pub const FEATURE_COUNT: usize = 2 * TRIANGLE_LEN + COLOUR_BIN_COUNT + 2 * PATTERN_BIN_COUNT;

/// Bins along each axis of the downsampled colour histogram: every second level.
const AXIS_BIN_COUNT: usize = LEVEL_COUNT.div_ceil(2);
const COLOUR_BIN_COUNT: usize = AXIS_BIN_COUNT * AXIS_BIN_COUNT * AXIS_BIN_COUNT;
/// The number of pattern codes that can occur.
const PATTERN_BIN_COUNT: usize = 54;
/// Fraction bits of a signature's values.
const FEATURE_BITS: u32 = 12;

/// The limit on a strip's first feature, the logarithm of the second moment of red minus blue, in a monochrome
/// track. It is -1,886 with no chroma at all, and a person in black on a grey background exceeds this.
const MAX_MONOCHROME_MOMENT: i16 = -1800;

/// The number of initial frames in which every strip is sampled, so that still images and short tracks are
/// complete.
const FULLY_SAMPLED_FRAME_COUNT: u32 = 2;
/// A strip's sums are halved at this sample count, which prevents overflow.
const MAX_SAMPLE_COUNT: u16 = 64;

/// The appearance features of a track, before projection. Values are Q12, within ±2.
///
/// Each strip, from the top, has the logarithms of its colour and its edge moments (36 values each),
/// then the square roots of its colour histogram (64) and of its fine and coarse patterns (54 each).
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(4))]
pub struct Signature(pub [[i16; FEATURE_COUNT]; STRIP_COUNT]);

impl Signature {
    /// All zeros.
    pub const fn new() -> Self {
        Self([[0; FEATURE_COUNT]; STRIP_COUNT])
    }

    /// Whether the frames had no colour, as in a camera's night mode.
    pub fn is_monochrome(&self) -> bool {
        self.0.iter().all(|strip| strip[0] <= MAX_MONOCHROME_MOMENT)
    }
}

impl Default for Signature {
    fn default() -> Self {
        Self::new()
    }
}

/// The running sums of one track, of any length.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Histograms {
    strips: [Strip; STRIP_COUNT],
    frame_count: u32,
}

impl Histograms {
    /// Creates the state of a track with no frames.
    pub const fn new() -> Self {
        Self { strips: [Strip::EMPTY; STRIP_COUNT], frame_count: 0 }
    }

    /// Clears the state for another track.
    pub fn reset(&mut self) {
        self.zero();
    }

    /// Adds `crop` as the next frame.
    ///
    /// Consecutive frames are highly correlated, so after the first two each contributes only every second
    /// strip. When a strip's sums are halved its sampling rate is halved too, so all parts of a track have
    /// equal weight.
    pub fn push(&mut self, crop: &Crop, scratch: &mut Scratch, observer: &mut dyn StageObserver) {
        let frame_count = self.frame_count;
        let is_sampled = |(index, strip): &(usize, &mut Strip)| {
            frame_count < FULLY_SAMPLED_FRAME_COUNT
                || frame_count.wrapping_add(*index as u32).trailing_zeros() > strip.halving_count
        };
        let mut mean = None;
        for (index, strip) in self.strips.iter_mut().enumerate().filter(is_sampled) {
            let mean = *mean.get_or_insert_with(|| scratch.prepare_crop(crop));
            strip.add_sample(crop, index, mean, scratch);
        }
        self.frame_count = self.frame_count.wrapping_add(1);
        observer.on_stage(Stage::Histograms, self.as_bytes());
    }

    /// Writes the `signature` of the frames so far. More frames may be added afterwards.
    pub fn finish(&self, signature: &mut Signature, observer: &mut dyn StageObserver) {
        for (strip, features) in self.strips.iter().zip(&mut signature.0) {
            strip.compute_features(features);
        }
        observer.on_stage(Stage::Signature, signature.as_bytes());
    }
}

impl Default for Histograms {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Strip {
    /// Second moments of the colour features, and of the edge features.
    moments: [[i32; TRIANGLE_LEN]; 2],
    /// Ternary patterns at a radius of one pixel, and of two.
    patterns: [[u16; PATTERN_COUNT]; 2],
    colours: ColourHistogram,
    sample_count: u16,
    halving_count: u32,
}

impl Strip {
    const EMPTY: Self = Self {
        moments: [[0; _]; _],
        patterns: [[0; _]; _],
        colours: [0; _],
        sample_count: 0,
        halving_count: 0,
    };

    fn add_sample(&mut self, crop: &Crop, index: usize, mean: OpponentColour, scratch: &mut Scratch) {
        let groups = scratch.compute_strip_features(crop, index, mean, &mut self.colours);
        for (sums, planes) in self.moments.iter_mut().zip(groups) {
            for (sum, product) in sums.iter_mut().zip(compute_gram_matrix(planes)) {
                *sum += product;
            }
        }
        for y in (index * STRIP_ROWS).max(2)..((index + 1) * STRIP_ROWS).min(HEIGHT - 2) {
            for (radius, counts) in [1, 2].into_iter().zip(&mut self.patterns) {
                count_patterns(
                    radius,
                    [&crop.luma[y - radius], &crop.luma[y], &crop.luma[y + radius]],
                    counts,
                );
            }
        }

        self.sample_count += 1;
        if self.sample_count == MAX_SAMPLE_COUNT {
            self.sample_count /= 2;
            self.halving_count += 1;
            self.moments.as_flattened_mut().iter_mut().for_each(|sum| *sum >>= 1);
            self.patterns
                .as_flattened_mut()
                .iter_mut()
                .chain(&mut self.colours)
                .for_each(|count| *count /= 2);
        }
    }

    fn compute_features(&self, features: &mut [i16; FEATURE_COUNT]) {
        let (moments, counts) = features.split_at_mut(2 * TRIANGLE_LEN);
        let (colours, patterns) = counts.split_at_mut(COLOUR_BIN_COUNT);
        for (sums, output) in self.moments.iter().zip(moments.as_chunks_mut().0) {
            compute_log_moments(sums, self.sample_count, output);
        }
        compute_root_frequencies(&downsample_colours(&self.colours), colours);
        for (counts, output) in self.patterns.iter().zip(patterns.chunks_mut(PATTERN_BIN_COUNT)) {
            // Codes 45 to 53 cannot occur.
            let counts: [u32; PATTERN_BIN_COUNT] =
                core::array::from_fn(|bin| counts[if bin < 45 { bin } else { bin + 9 }].into());
            compute_root_frequencies(&counts, output);
        }
    }
}

/// Writes the matrix logarithm of the mean moments, scaled to about the variance of the histogram features.
fn compute_log_moments(sums: &[i32; TRIANGLE_LEN], sample_count: u16, output: &mut [i16; TRIANGLE_LEN]) {
    let weight = u64::from(STRIP_WEIGHT) * u64::from(sample_count.max(1));
    let scale = ((1 << (MATRIX_BITS + 12)) / weight) as i64;
    let log = compute_logarithm(&sums.map(|sum| (i64::from(sum) * scale) >> 12));
    for (((row, column), value), output) in iter_triangle().zip(log).zip(output) {
        // An off-diagonal value occurs twice in the matrix, so its weight is √2.
        let value = if row == column { value / 5 } else { value * 7 / 25 };
        *output = (value >> (LOG_BITS - FEATURE_BITS)) as i16;
    }
}

/// Splits the count of each odd level between the adjacent even levels. It runs once for each track, which
/// costs far less than interpolating for every cell.
#[inline(never)]
fn downsample_colours(colours: &ColourHistogram) -> [u32; COLOUR_BIN_COUNT] {
    /// Downsamples the first axis, and transposes it to be the last. Three calls cover all three axes.
    #[inline(never)]
    fn downsample_axis<'a>(levels: &[impl Copy + Into<u32>], bins: &'a mut [u32]) -> &'a [u32] {
        let line_count = levels.len() / LEVEL_COUNT;
        for (line, bins) in bins[..line_count * AXIS_BIN_COUNT].as_chunks_mut().0.iter_mut().enumerate() {
            let [a, b, c, d, e, f, g] =
                core::array::from_fn(|level| levels[level * line_count + line].into());
            *bins = [2 * a + b, b + 2 * c + d, d + 2 * e + f, f + 2 * g];
        }
        bins
    }
    let mut bins = [0; COLOUR_BIN_COUNT];
    downsample_axis(
        downsample_axis(
            downsample_axis(colours, &mut [0; LEVEL_COUNT * LEVEL_COUNT * AXIS_BIN_COUNT]),
            &mut [0; LEVEL_COUNT * AXIS_BIN_COUNT * AXIS_BIN_COUNT],
        ),
        &mut bins,
    );
    bins
}

/// Writes the square root of each bin's relative frequency, minus that of a uniform distribution. The sum of
/// `counts` is below 2²⁰.
#[inline(never)]
fn compute_root_frequencies(counts: &[u32], output: &mut [i16]) {
    let uniform_root = ((1 << (2 * FEATURE_BITS)) / counts.len() as u32).isqrt() as i16;
    let scale = u32::MAX / counts.iter().sum::<u32>().max(1);
    for (&count, output) in counts.iter().zip(output) {
        *output = ((count * scale) >> (32 - 2 * FEATURE_BITS)).isqrt() as i16 - uniform_root;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::crop::WIDTH;
    use crate::frame::{Frame, PixelFormat};

    fn create_crop(get_pixel: impl Fn(usize, usize) -> [u8; 3]) -> Crop {
        let pixels: Vec<[u8; 3]> =
            (0..WIDTH * HEIGHT).map(|index| get_pixel(index % WIDTH, index / WIDTH)).collect();
        let frame =
            Frame::new(pixels.as_flattened(), WIDTH as u16, HEIGHT as u16, PixelFormat::Rgb888).unwrap();
        let mut crop = Crop::new();
        crop.cut(&frame, frame.bounds());
        crop
    }

    fn get_texture_pixel(x: usize, y: usize) -> [u8; 3] {
        [x * 37 + y * 11, x * y + 90, x * 5 + y * y].map(|value| (40 + value % 140) as u8)
    }

    fn compute_signature<'a>(crops: impl IntoIterator<Item = &'a Crop>) -> Signature {
        let (mut histograms, mut scratch, mut signature) =
            (Histograms::new(), Scratch::new(), Signature::new());
        crops.into_iter().for_each(|crop| histograms.push(crop, &mut scratch, &mut ()));
        histograms.finish(&mut signature, &mut ());
        signature
    }

    fn compute_distance(a: &Signature, b: &Signature) -> f64 {
        let pairs = a.0.as_flattened().iter().zip(b.0.as_flattened());
        pairs.map(|(&a, &b)| (f64::from(a - b) / 4096.0).powi(2)).sum::<f64>().sqrt()
    }

    #[test]
    fn state_is_small_and_zero_initialised() {
        assert!(size_of::<Histograms>() <= 10 * 1024 && size_of::<Scratch>() <= 2 * 1024);
        assert!(Histograms::new().as_bytes().iter().all(|&byte| byte == 0));
        assert!(compute_signature([]).0.iter().all(|strip| *strip == compute_signature([]).0[0]));
    }

    #[test]
    fn signature_is_invariant_to_horizontal_flip() {
        assert_eq!(
            compute_signature([&create_crop(get_texture_pixel)]),
            compute_signature([&create_crop(|x, y| get_texture_pixel(WIDTH - 1 - x, y))])
        );
    }

    #[test]
    fn uniform_crop_has_one_colour_and_one_pattern() {
        let strip = compute_signature([&create_crop(|_, _| [200, 30, 30])]).0[3];
        let (colours, patterns) = strip[2 * TRIANGLE_LEN..].split_at(COLOUR_BIN_COUNT);
        // After white balance it is the middle grey, which lies between 8 bins: √⅛ - √(1/64).
        assert_eq!(colours.iter().filter(|&&root| root == 1448 - 512).count(), 8);
        // All four neighbours are similar: 9 × 2 + 3 + 1.
        assert_eq!(
            [patterns[22], patterns[PATTERN_BIN_COUNT + 22], patterns[0]],
            [4095 - 557, 4095 - 557, -557]
        );
    }

    #[test]
    fn exposure_changes_signature_less_than_clothing() {
        let describe_clothing = |gain: usize, top: [u8; 3]| {
            let get_colour = |y| if y < HEIGHT / 2 { top } else { [60, 70, 120] };
            let get_shading = |x, y| usize::from(get_texture_pixel(x, y)[0]) + 100;
            compute_signature([&create_crop(|x, y| {
                get_colour(y).map(|value| (usize::from(value) * get_shading(x, y) * gain / 2800) as u8)
            })])
        };
        let red = describe_clothing(10, [200, 60, 60]);
        assert!(
            2.0 * compute_distance(&red, &describe_clothing(7, [200, 60, 60]))
                < compute_distance(&red, &describe_clothing(10, [60, 160, 60]))
        );
    }

    #[test]
    fn repeated_frame_gives_signature_of_single_frame() {
        let checkerboard = create_crop(|x, y| if (x + y / 2) % 2 == 0 { [255, 0, 0] } else { [0, 255, 255] });
        for crop in [create_crop(get_texture_pixel), checkerboard, create_crop(|_, _| [0, 255, 0])] {
            for frame_count in [30, 100_000] {
                let distance = compute_distance(
                    &compute_signature([&crop]),
                    &compute_signature(core::iter::repeat_n(&crop, frame_count)),
                );
                assert!(distance < 0.1, "{distance} after {frame_count} frames");
            }
        }
    }

    #[test]
    fn start_and_end_of_long_track_have_equal_weight() {
        let (a, b) = (
            create_crop(get_texture_pixel),
            create_crop(|x, y| get_texture_pixel(y, x).map(|value| value / 2)),
        );
        let describe_sequence = |first, second| {
            compute_signature([first, second].into_iter().flat_map(|crop| core::iter::repeat_n(crop, 2500)))
        };
        assert!(
            20.0 * compute_distance(&describe_sequence(&a, &b), &describe_sequence(&b, &a))
                < compute_distance(&compute_signature([&a]), &compute_signature([&b]))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn features_are_in_range_for_any_pixels(
            palette: [u8; 3],
            run_length in 1..9usize,
            noise in prop::collection::vec(0..3usize, 997),
        ) {
            let mut crop = Crop::new();
            for (index, byte) in crop.as_mut_bytes().iter_mut().enumerate() {
                *byte = [0, 255, palette[index % 3]][noise[index / run_length % noise.len()]];
            }
            let signature = compute_signature([&crop]);
            prop_assert!(signature.0.as_flattened().iter().all(|value| value.abs() < 2 << FEATURE_BITS));
        }
    }
}
