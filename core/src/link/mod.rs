//! Decides which identity a track belongs to, from appearance, camera topology and time.
//!
//! ```text
//! log odds(identity : new) = log likelihood ratio(appearance) + log(transit hazard / arrival rate)
//! ```
//!
//! Logarithms, log odds and standard scores are Q10, and probabilities are Q16. `docs/linking.md` has the method.
//!
//! ```
//! use passerby_core::id::{CameraId, PersonId, TrackId};
//! use passerby_core::link::{Linker, ProbeTrack, ScoredEntry, Sighting};
//! use passerby_core::{model::Model, rank::SCORE_ONE};
//!
//! let (mut linker, model) = (Linker::new(), Model::BUILT_IN.get_link_model());
//! let sighting = Sighting { camera: CameraId(2), time_ms: 30_000 };
//! let track = ProbeTrack { id: TrackId(1), sighting, start_ms: 28_000, end_ms: 30_000, is_monochrome: false };
//! linker.begin_scan(&model, track, 1);
//! // Once for each gallery entry, in any order and over any number of steps.
//! linker.add_entry(&model, &ScoredEntry {
//!     id: PersonId(7),
//!     score: SCORE_ONE * 9 / 10,
//!     track_count: 1,
//!     last_sighting: Sighting { camera: CameraId(1), time_ms: 10_000 },
//!     is_named: false,
//!     is_monochrome: false,
//! });
//! let decision = linker.compute_decision(&model);
//! assert_eq!(decision.linked_entry.map(|entry| entry.id), Some(PersonId(7)));
//! linker.commit_decision(&decision, Some(PersonId(7)));
//! ```

mod centroid;
mod concurrency;
mod decision;
mod impostor;
mod scan;
#[cfg(test)]
mod tests;
mod transit;

pub use self::{
    centroid::merge_centroid,
    decision::Decision,
    impostor::ModelFit,
    scan::{ProbeTrack, ScoredEntry},
    transit::Sighting,
};
#[doc(hidden)]
pub use self::{
    impostor::{ImpostorDistribution, ImpostorMonitor, compute_log_distance},
    transit::{DEFAULT_WEIGHT, get_bin_start_seconds, get_default_hazard, get_delay_bin},
};

use self::concurrency::RecentTracks;
use self::scan::Scan;
use self::transit::TransitCounts;
use crate::id::{PersonId, TrackId};
use crate::model::linking::LinkModel;

/// The state of linking, in RAM only: what it has learned about the site, and the scan of one track.
#[derive(Clone, Debug)]
pub struct Linker {
    transit: TransitCounts,
    monitor: ImpostorMonitor,
    recent_tracks: RecentTracks,
    scan: Scan,
}

impl Linker {
    /// No observations. All its bytes are zero.
    pub const fn new() -> Self {
        Self {
            transit: TransitCounts::new(),
            monitor: ImpostorMonitor::new(),
            recent_tracks: RecentTracks::new(),
            scan: Scan::new(),
        }
    }

    /// Discards all observations.
    pub fn reset(&mut self) {
        self.transit.clear();
        self.monitor = ImpostorMonitor::new();
        self.end_scene();
    }

    /// Starts the comparison of `track` with a gallery of `gallery_size` identities.
    pub fn begin_scan(&mut self, model: &LinkModel, track: ProbeTrack, gallery_size: u32) {
        self.scan.begin_track(model, &self.transit, &self.recent_tracks, track, gallery_size);
    }

    /// Adds one gallery `entry` to the scan. Each template of a named person is an entry.
    #[inline]
    pub fn add_entry(&mut self, model: &LinkModel, entry: &ScoredEntry) {
        self.scan.add_entry(model, &self.transit, entry);
    }

    /// Decides the track, once the scan has every entry. It changes no state, so it can be repeated.
    pub fn compute_decision(&self, model: &LinkModel) -> Decision {
        Decision::from_scan(model, &self.scan, self.monitor)
    }

    /// Learns from `decision`, which assigned the track to `person`. Call it once, after the event is stored.
    pub fn commit_decision(&mut self, decision: &Decision, person: Option<PersonId>) {
        let ProbeTrack { sighting, .. } = self.scan.track;
        self.monitor = decision.monitor;
        self.record_sighting(&sighting, decision.linked_entry.as_ref().map(|entry| &entry.last_sighting));
        self.transit.record_arrival(sighting.camera, sighting.time_ms, decision.raw_arrival_probability);
        for (last_sighting, probability) in &decision.posteriors {
            let (route_key, bin) = last_sighting.get_transit(&sighting);
            self.transit.record_link(route_key, bin, *probability);
        }
        if let Some(person) = person {
            self.recent_tracks.insert_track(self.scan.track, person);
        }
    }

    /// Learns only the impostor distribution from the scan, whose track is already in the gallery.
    pub fn measure_impostors(&mut self, model: &LinkModel) {
        self.monitor = self.compute_decision(model).monitor;
    }

    /// Counts a `sighting` that this linker did not decide, which replaces its identity's `previous` one.
    pub fn record_sighting(&mut self, sighting: &Sighting, previous: Option<&Sighting>) {
        self.transit.record_departure(sighting, previous);
    }

    /// Records that `track`, which may be decided already, is still in view at `time_ms`.
    pub fn extend_track(&mut self, track: TrackId, time_ms: u64) {
        self.recent_tracks.extend_track(track, time_ms);
    }

    /// Forgets the decided tracks, because track ids and times may now repeat.
    pub fn end_scene(&mut self) {
        self.recent_tracks.clear();
    }

    /// Returns the measured impostor distribution.
    pub fn get_impostor_monitor(&self) -> ImpostorMonitor {
        self.monitor
    }
}

impl Default for Linker {
    fn default() -> Self {
        Self::new()
    }
}
