//! Collects all of a track's DVR fragments. A node keeps only two.

use anyhow::Result;
use passerby_core::crop::Crop;
use passerby_core::describe::dvr::{CandidateFragment, Fragment, Fragments, Gait, History, Landmark};

use crate::dataset::Track;

/// DVR's intermediate results for one track.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GaitAnalysis {
    /// The smoothed flow energy of each frame.
    pub flow_energy: Vec<u16>,
    /// The fragment at each landmark, in time order.
    pub candidates: Vec<(Landmark, CandidateFragment)>,
    /// The fragments that a record keeps.
    pub selected: [CandidateFragment; 2],
}

impl GaitAnalysis {
    /// Analyses a track whose `crops` are in memory.
    pub fn from_crops(crops: &[Crop]) -> Self {
        let (mut gait, mut recorder) = (Gait::new(), GaitRecorder::default());
        crops.iter().for_each(|crop| recorder.push_crop(&mut gait, crop));
        recorder.finish(&gait)
    }

    /// Reads and analyses `track`, one frame at a time.
    pub fn from_track(track: &Track) -> Result<Self> {
        let (mut gait, mut recorder) = (Gait::new(), GaitRecorder::default());
        track.for_each_crop(|crop| recorder.push_crop(&mut gait, crop))?;
        Ok(recorder.finish(&gait))
    }

    /// Returns what [`Gait::finish`] returns for this track.
    pub fn to_fragments(&self) -> Fragments {
        Fragments::new(self.selected.each_ref().map(|selected| selected.fragment))
    }

    /// Returns at most `max_count` evenly spaced candidates, or the one fragment of a track without landmarks.
    pub(crate) fn subsample_fragments(&self, max_count: usize) -> Vec<&Fragment> {
        let candidate_count = self.candidates.len();
        match candidate_count.min(max_count) {
            0 => vec![&self.selected[0].fragment],
            count => {
                (0..count).map(|index| &self.candidates[index * candidate_count / count].1.fragment).collect()
            }
        }
    }
}

/// Builds a [`GaitAnalysis`] by reading a [`Gait`]'s history after each frame.
#[derive(Default)]
pub struct GaitRecorder {
    flow_energy: Vec<u16>,
    candidates: Vec<(Landmark, CandidateFragment)>,
}

impl GaitRecorder {
    /// Records the frame that the last [`Gait::push`] completed, if any. Call it once after each push.
    pub fn record_completed_frame(&mut self, gait: &Gait) {
        self.record_frames(gait.get_history(), gait.get_history().get_completed_frame());
    }

    /// Records the frames that are still pending at the end of the track.
    pub fn finish(mut self, gait: &Gait) -> GaitAnalysis {
        self.record_frames(gait.get_history(), gait.get_history().get_pending_frames());
        GaitAnalysis {
            flow_energy: self.flow_energy,
            candidates: self.candidates,
            selected: gait.select_fragments(),
        }
    }

    fn push_crop(&mut self, gait: &mut Gait, crop: &Crop) {
        gait.push(crop, &mut ());
        self.record_completed_frame(gait);
    }

    fn record_frames(&mut self, history: &History, frames: impl IntoIterator<Item = u32>) {
        for frame in frames {
            self.flow_energy.push(history.compute_energy(frame));
            if let Some(landmark) = history.find_landmark(frame) {
                let fragment = history.compute_fragment(frame);
                self.candidates.push((landmark, CandidateFragment { frame, fragment }));
            }
        }
    }
}
