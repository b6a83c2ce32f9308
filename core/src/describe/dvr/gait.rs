//! Accumulates a track's gait, and selects its two fragments.

use zerocopy::IntoBytes;

use super::history::{History, Landmark};
use super::hog3d::{self, BIN_COUNT, CELL_COUNT};
use super::score::{FRAGMENT_LEN, Fragment, Fragments};
use crate::crop::Crop;
use crate::math::kernel::compute_l1_distance;
use crate::stage::{Stage, StageObserver};

/// The time constant of `histogram_sums`, in frames.
const DECAY_FRAME_COUNT: u32 = 256;

/// A fragment, and its position in the track.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CandidateFragment {
    /// The index of its centre frame.
    pub frame: u32,
    /// Its descriptor.
    pub fragment: Fragment,
}

/// The best fragment so far for each kind of [`Landmark`]. Frame 0 is never a landmark, and marks an empty
/// entry.
type BestFragments = [CandidateFragment; 2];

/// The gait state of one track.
///
/// It keeps one fragment at a minimum of the flow energy and one at a maximum: of each kind, the nearest to
/// the track's mean histograms. An occlusion or a misaligned crop is far from the mean, so a fragment that
/// consists mostly of such frames is not selected.
#[derive(Clone, Debug)]
pub struct Gait {
    history: History,
    /// The exponentially decaying sum of all frames' histograms.
    histogram_sums: [[u32; BIN_COUNT]; CELL_COUNT],
    best: BestFragments,
}

impl Gait {
    /// Creates the state of a track with no frames.
    pub const fn new() -> Self {
        const EMPTY: CandidateFragment = CandidateFragment { frame: 0, fragment: [0; FRAGMENT_LEN] };
        Self { history: History::new(), histogram_sums: [[0; BIN_COUNT]; CELL_COUNT], best: [EMPTY; 2] }
    }

    /// Clears the state for another track.
    pub fn reset(&mut self) {
        self.history.reset();
        self.histogram_sums.fill([0; BIN_COUNT]);
        self.best.iter_mut().for_each(|best| best.frame = 0);
    }

    /// Adds `crop` as the next frame.
    pub fn push(&mut self, crop: &Crop, observer: &mut dyn StageObserver) {
        let cells = self.history.push(crop, observer);
        for (sum, &votes) in self.histogram_sums.as_flattened_mut().iter_mut().zip(cells.as_flattened()) {
            *sum = *sum - *sum / DECAY_FRAME_COUNT + u32::from(votes);
        }
        let completed_frame = self.history.get_completed_frame();
        let landmark = completed_frame.and_then(|frame| {
            update_best_fragment(&self.history, frame, &self.histogram_sums, &mut self.best)
        });
        observer.on_stage(Stage::Landmarks, &[landmark.map_or(0, |landmark| 1 + landmark as u8)]);
    }

    /// The most recent frames, from which the host extracts every candidate fragment for training.
    pub fn get_history(&self) -> &History {
        &self.history
    }

    /// The fragments that are selected if the track ends now. With landmarks of only one kind, or none, the
    /// two are equal.
    pub fn select_fragments(&self) -> [CandidateFragment; 2] {
        let mut best = self.best.clone();
        for frame in self.history.get_pending_frames() {
            update_best_fragment(&self.history, frame, &self.histogram_sums, &mut best);
        }
        match best.each_ref().map(|best| best.frame) {
            [0, 0] => {
                let frame = self.history.get_middle_frame();
                best.fill(CandidateFragment { frame, fragment: self.history.compute_fragment(frame) });
            }
            [0, _] => best[0] = best[1].clone(),
            [_, 0] => best[1] = best[0].clone(),
            _ => {}
        }
        best
    }

    /// The selected fragments, with no weights folded in. More frames may be added afterwards.
    pub fn finish(&self, observer: &mut dyn StageObserver) -> Fragments {
        let fragments = Fragments::new(self.select_fragments().map(|candidate| candidate.fragment));
        observer.on_stage(Stage::Fragments, fragments.as_bytes());
        fragments
    }
}

impl Default for Gait {
    fn default() -> Self {
        Self::new()
    }
}

/// If `frame` is a landmark, stores its fragment in `best`, unless the entry of its kind is at least as near
/// to the normalised `histogram_sums`. Returns the landmark.
fn update_best_fragment(
    history: &History,
    frame: u32,
    histogram_sums: &[[u32; BIN_COUNT]; CELL_COUNT],
    best: &mut BestFragments,
) -> Option<Landmark> {
    let landmark = history.find_landmark(frame)?;
    let (fragment, best) = (history.compute_fragment(frame), &mut best[landmark as usize]);
    let mean: Fragment = zerocopy::transmute!([histogram_sums.map(hog3d::normalise_cell); 2]);
    if best.frame == 0 || compute_l1_distance(&fragment, &mean) < compute_l1_distance(&best.fragment, &mean) {
        *best = CandidateFragment { frame, fragment };
    }
    Some(landmark)
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;
    use crate::describe::dvr::history::FRAGMENT_RADIUS;
    use crate::describe::dvr::score::compute_distance;
    use crate::describe::dvr::test_images::{create_crop, sample_texture};

    /// Two legs that swing in antiphase. Their speed peaks every `step_frames` frames, from frame 0.
    fn render_legs(frame: u32, step_frames: f64) -> Crop {
        let swing = 4.0 * (PI * (f64::from(frame) + 0.5) / step_frames).sin();
        create_crop(|x, y| sample_texture(x + if x < 16.0 { swing } else { -swing } * (y / 64.0), y))
    }

    fn accumulate_gait(crops: impl IntoIterator<Item = Crop>) -> Gait {
        let mut gait = Gait::new();
        crops.into_iter().for_each(|crop| gait.push(&crop, &mut ()));
        gait
    }

    #[test]
    fn landmarks_match_known_gait_period() {
        for step_frames in [8, 12, 20] {
            let (mut gait, mut landmarks) = (Gait::new(), Vec::new());
            for frame in 0..5 * step_frames + FRAGMENT_RADIUS {
                gait.push(&render_legs(frame, step_frames.into()), &mut ());
                landmarks.extend(
                    gait.history
                        .get_completed_frame()
                        .and_then(|frame| Some((frame, gait.history.find_landmark(frame)?))),
                );
            }
            let get_landmark =
                |half_step: u32| [Landmark::Maximum, Landmark::Minimum][half_step as usize % 2];
            assert_eq!(
                landmarks,
                (1..10)
                    .map(|half_step| (half_step * step_frames / 2, get_landmark(half_step)))
                    .collect::<Vec<_>>()
            );
        }
    }

    #[test]
    fn track_without_landmarks_has_fragment() {
        let single_frame = accumulate_gait([create_crop(sample_texture)]).finish(&mut ());
        assert!(single_frame.values[0].chunks(BIN_COUNT).all(|cell| cell.iter().any(|&value| value >= 81)));
        for frame_count in [2, 11, 21, 30] {
            let repeated_frame =
                accumulate_gait(vec![create_crop(sample_texture); frame_count]).finish(&mut ());
            assert!(compute_distance(&single_frame, &repeated_frame) < 10, "{frame_count} frames");
        }
        assert_eq!(Gait::new().finish(&mut ()), Fragments::new([[0; FRAGMENT_LEN]; 2]));
    }

    #[test]
    fn selected_fragments_are_not_centred_in_occlusion() {
        for occluded_frames in [0..25, 50..75, 95..120] {
            let render_occluder =
                |frame: u32| create_crop(|x, _| 125.0 + 100.0 * (0.3 * x + f64::from(frame)).sin());
            let render_frame = |frame| {
                if occluded_frames.contains(&frame) {
                    render_occluder(frame)
                } else {
                    render_legs(frame, 12.0)
                }
            };
            for CandidateFragment { frame, .. } in
                accumulate_gait((0..120).map(render_frame)).select_fragments()
            {
                assert!(!occluded_frames.contains(&frame), "{frame} in {occluded_frames:?}");
            }
        }
    }

    #[test]
    fn reset_clears_previous_track() {
        let mut gait = accumulate_gait((0..50).map(|frame| render_legs(frame, 7.0)));
        for frame_count in [40, 15, 1, 0] {
            gait.reset();
            (0..frame_count).for_each(|frame| gait.push(&render_legs(frame, 10.0), &mut ()));
            assert_eq!(
                gait.select_fragments(),
                accumulate_gait((0..frame_count).map(|frame| render_legs(frame, 10.0))).select_fragments()
            );
        }
    }

    #[test]
    fn long_track_of_maximum_contrast_does_not_overflow() {
        let render_checkerboard = |size: u32, phase: u32| {
            create_crop(|x, y| f64::from((x as u32 / size + y as u32 / size + phase) % 2 * 255))
        };
        let crops = [
            render_checkerboard(64, 0),
            render_checkerboard(64, 1),
            render_checkerboard(8, 0),
            render_checkerboard(8, 1),
            render_checkerboard(2, 0),
            render_checkerboard(2, 0),
            render_checkerboard(9, 1),
        ];
        let gait = accumulate_gait(crops.into_iter().cycle().take(100_000));
        for cell in gait.finish(&mut ()).values.as_flattened().chunks(BIN_COUNT) {
            let length = cell.iter().map(|&value| u32::from(value).pow(2)).sum::<u32>().isqrt();
            assert!(length.abs_diff(255) <= 2);
        }
    }
}
