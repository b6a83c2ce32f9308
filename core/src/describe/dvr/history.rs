//! The last 21 frames of a track: their flow energy profile, its landmarks, and the fragments around them.

use core::ops::Range;

use zerocopy::IntoBytes;

use super::flow::{self, FlowEstimator};
use super::hog3d::{self, BIN_COUNT, BlockSums, CELL_COUNT, CellHistograms};
use super::score::Fragment;
use crate::crop::Crop;
use crate::math::fixed::round_shift;
use crate::stage::{Stage, StageObserver};

/// The paper's L: a fragment includes this many frames on each side of its centre, where the track has them.
pub const FRAGMENT_RADIUS: u32 = 10;
const FRAGMENT_FRAME_COUNT: usize = 2 * FRAGMENT_RADIUS as usize + 1;
/// Each of a fragment's two temporal cells extends this many frames past the centre, so that they overlap by
/// half.
const OVERLAP_FRAME_COUNT: u32 = FRAGMENT_FRAME_COUNT as u32 / 6;

/// The binomial approximation of a Gaussian with a standard deviation of √2 frames. It sums to 2⁸.
const GAUSSIAN: [u32; 9] = [1, 8, 28, 56, 70, 56, 28, 8, 1];

/// A local extremum of the smoothed flow energy, which marks a phase of the gait cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// The legs are slowest.
    Minimum,
    /// The legs are fastest.
    Maximum,
}

/// A ring buffer of each frame's flow energy and histograms. Frames are indexed from the start of the track.
/// The `frame` and `centre` arguments are valid if they come from [`Self::get_completed_frame`] or
/// [`Self::get_pending_frames`].
#[derive(Clone, Debug)]
pub struct History {
    frame_count: u32,
    flow_estimator: FlowEstimator,
    block_sums: BlockSums,
    energies: [u16; FRAGMENT_FRAME_COUNT],
    cells: [CellHistograms; FRAGMENT_FRAME_COUNT],
}

impl History {
    pub(super) const fn new() -> Self {
        Self {
            frame_count: 0,
            flow_estimator: FlowEstimator::new(),
            block_sums: BlockSums::new(),
            energies: [0; FRAGMENT_FRAME_COUNT],
            cells: [[[0; BIN_COUNT]; CELL_COUNT]; FRAGMENT_FRAME_COUNT],
        }
    }

    pub(super) fn reset(&mut self) {
        self.frame_count = 0;
    }

    /// Adds `crop` as the next frame, and returns its histograms. The first frame of a track has zero motion.
    pub(super) fn push(&mut self, crop: &Crop, observer: &mut dyn StageObserver) -> &CellHistograms {
        let (is_first, slot) = (self.frame_count == 0, get_slot(self.frame_count));
        self.frame_count = self.frame_count.saturating_add(1);

        let flow = self.flow_estimator.estimate_flow(crop);
        self.energies[slot] = if is_first { 0 } else { flow::compute_energy(&flow) };
        observer.on_stage(Stage::Flow, self.energies[slot].as_bytes());

        if is_first {
            self.block_sums.load_crop(crop);
        }
        self.block_sums.compute_histograms(crop, &mut self.cells[slot]);
        observer.on_stage(Stage::Hog3d, self.cells[slot].as_bytes());
        &self.cells[slot]
    }

    /// The centre frame of the fragment that the newest frame completed.
    pub fn get_completed_frame(&self) -> Option<u32> {
        self.frame_count.checked_sub(FRAGMENT_RADIUS + 1)
    }

    /// The frames after [`Self::get_completed_frame`]. If the track ends now, their fragments are truncated.
    pub fn get_pending_frames(&self) -> Range<u32> {
        self.frame_count.saturating_sub(FRAGMENT_RADIUS)..self.frame_count
    }

    /// The fragment centre for a track without landmarks: the nearest to its middle that the buffer still
    /// covers.
    pub(super) fn get_middle_frame(&self) -> u32 {
        self.get_completed_frame().unwrap_or(0).max(self.frame_count / 2)
    }

    /// The smoothed flow energy at `frame`, with the first and last measurements repeated beyond the track.
    #[inline(never)]
    pub fn compute_energy(&self, frame: u32) -> u16 {
        let last_frame = self.frame_count.saturating_sub(1);
        let taps = GAUSSIAN.iter().zip(-(GAUSSIAN.len() as i32 / 2)..);
        let get_measurement =
            |offset| self.energies[get_slot(frame.saturating_add_signed(offset).max(1).min(last_frame))];
        round_shift(taps.map(|(weight, offset)| weight * u32::from(get_measurement(offset))).sum(), 8) as u16
    }

    /// The extremum of the smoothed energy at `frame`, if any. The first and the last frame have none.
    pub fn find_landmark(&self, frame: u32) -> Option<Landmark> {
        if !(1..self.frame_count.saturating_sub(1)).contains(&frame) {
            return None;
        }
        match [frame - 1, frame, frame + 1].map(|frame| self.compute_energy(frame)) {
            [before, current, after] if current < before && current <= after => Some(Landmark::Minimum),
            [before, current, after] if current > before && current >= after => Some(Landmark::Maximum),
            _ => None,
        }
    }

    /// The HOG3D descriptor of the frames around `centre`.
    pub fn compute_fragment(&self, centre: u32) -> Fragment {
        zerocopy::transmute!([
            self.compute_temporal_cell(centre, FRAGMENT_RADIUS, OVERLAP_FRAME_COUNT),
            self.compute_temporal_cell(centre, OVERLAP_FRAME_COUNT, FRAGMENT_RADIUS)
        ])
    }

    /// One of a fragment's two temporal cells: frames `centre - before` to `centre + after`.
    fn compute_temporal_cell(&self, centre: u32, before: u32, after: u32) -> [[u8; BIN_COUNT]; CELL_COUNT] {
        let frame_range =
            centre.saturating_sub(before)..centre.saturating_add(after + 1).min(self.frame_count);
        let mut sums = [[0; BIN_COUNT]; CELL_COUNT];
        for frame in frame_range {
            for (sum, &votes) in
                sums.as_flattened_mut().iter_mut().zip(self.cells[get_slot(frame)].as_flattened())
            {
                *sum += u32::from(votes);
            }
        }
        sums.map(hog3d::normalise_cell)
    }
}

fn get_slot(frame: u32) -> usize {
    frame as usize % FRAGMENT_FRAME_COUNT
}
