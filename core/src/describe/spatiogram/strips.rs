//! Accumulates the colour histogram of each strip over a track.

use core::ops::Range;

use zerocopy::IntoBytes;

use super::colour::{self, COMPACT_BIN_COUNT, ColourModel, FULL_BIN_COUNT};
use super::metric::{STRIP_COUNT, Spatiogram};
use crate::crop::{Crop, HEIGHT, WIDTH};
use crate::frame::Rgb565;
use crate::stage::{Stage, StageObserver};

const STRIP_ROWS: usize = HEIGHT / STRIP_COUNT;
/// Only the central half of a crop is counted, because the rest is mostly background.
const COLUMNS: Range<usize> = WIDTH / 4..WIDTH * 3 / 4;
/// The largest even frame count that cannot overflow a bin.
const MAX_FRAME_COUNT: u16 = (u16::MAX / (STRIP_ROWS * (COLUMNS.end - COLUMNS.start)) as u16) & !1;

/// The colour histograms of one track. A still image is a track of one frame.
///
/// The first 510 frames have equal weight. After that, the counts are halved whenever they could overflow.
#[derive(Clone, Debug)]
pub struct Strips<const BIN_COUNT: usize = COMPACT_BIN_COUNT> {
    counts: [[u16; BIN_COUNT]; STRIP_COUNT],
    frame_count: u16,
}

impl Strips {
    /// Adds `crop` as the next frame, in the node's colour model.
    pub fn push(&mut self, crop: &Crop, observer: &mut dyn StageObserver) {
        self.count_pixels(crop, |pixel| [colour::get_compact_bin(pixel)]);
        observer.on_stage(Stage::Strips, self.counts.as_bytes());
    }
}

impl Strips<FULL_BIN_COUNT> {
    /// Adds `crop` as the next frame, in the paper's colour `model`.
    pub fn push_with_model(&mut self, model: ColourModel, crop: &Crop) {
        self.count_pixels(crop, |pixel| model.iter_bins(pixel));
    }
}

impl<const BIN_COUNT: usize> Strips<BIN_COUNT> {
    /// Creates the state of a track with no frames.
    pub const fn new() -> Self {
        Self { counts: [[0; BIN_COUNT]; STRIP_COUNT], frame_count: 0 }
    }

    /// Clears the state for another track.
    pub fn reset(&mut self) {
        self.counts.as_flattened_mut().fill(0);
        self.frame_count = 0;
    }

    /// Computes the spatiogram of the frames so far. More frames may be added afterwards.
    pub fn finish(&self, observer: &mut dyn StageObserver) -> Spatiogram<BIN_COUNT> {
        let spatiogram = Spatiogram::new(&self.counts);
        observer.on_stage(Stage::Spatiogram, spatiogram.as_bytes());
        spatiogram
    }

    fn count_pixels<I: IntoIterator<Item = usize>>(&mut self, crop: &Crop, get_bins: impl Fn(Rgb565) -> I) {
        if self.frame_count == MAX_FRAME_COUNT {
            self.counts.as_flattened_mut().iter_mut().for_each(|count| *count /= 2);
            self.frame_count /= 2;
        }
        self.frame_count += 1;
        for (counts, rows) in self.counts.iter_mut().zip(crop.colour.as_chunks::<STRIP_ROWS>().0) {
            for row in rows {
                for &pixel in &row[COLUMNS] {
                    get_bins(pixel).into_iter().for_each(|bin| counts[bin] += 1);
                }
            }
        }
    }
}

impl<const BIN_COUNT: usize> Default for Strips<BIN_COUNT> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::describe::spatiogram::metric::{ONE, compute_distance};

    fn create_crop(colour: impl Fn(usize, usize) -> u16) -> Crop {
        Crop {
            colour: core::array::from_fn(|y| core::array::from_fn(|x| Rgb565(colour(x, y)))),
            ..Crop::new()
        }
    }

    fn compute_spatiogram<'a>(crops: impl IntoIterator<Item = &'a Crop>) -> Spatiogram {
        let mut strips = Strips::new();
        strips.push(&create_crop(|_, _| 0x1234), &mut ());
        strips.reset();
        crops.into_iter().for_each(|crop| strips.push(crop, &mut ()));
        strips.finish(&mut ())
    }

    #[test]
    fn repeated_frame_gives_spatiogram_of_single_frame() {
        for crop in [Crop::new(), create_crop(|x, y| (x * y * 997) as u16)] {
            for frame_count in [30, 510, 511, 100_000] {
                assert_eq!(
                    compute_distance(
                        &compute_spatiogram(vec![&crop; frame_count]),
                        &compute_spatiogram([&crop])
                    ),
                    0,
                    "{frame_count} frames"
                );
            }
        }
    }

    #[test]
    fn histograms_are_pooled_over_frames() {
        let (red, blue) = (create_crop(|_, _| 0xF800), create_crop(|_, _| 0x001F));
        assert_eq!(
            compute_spatiogram([&red, &blue]),
            compute_spatiogram([&create_crop(|x, _| [0xF800, 0x001F][x % 2])])
        );
    }

    #[test]
    fn strip_counts_only_its_rows_and_central_columns() {
        let striped = create_crop(|x, y| if y / 8 == 4 || !(8..24).contains(&x) { 0xFFFF } else { 0 });
        assert_eq!(
            compute_spatiogram([&striped]).compute_inter_distances(&compute_spatiogram([&Crop::new()])),
            [0, 0, 0, 0, ONE, 0, 0, 0]
        );
    }
}
