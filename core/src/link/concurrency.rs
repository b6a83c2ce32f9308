//! The latest decided tracks. One person cannot be two tracks in one frame.

use heapless::Deque;

use super::scan::ProbeTrack;
use crate::id::{PersonId, TrackId};

/// A track excludes its identity until this many later tracks have been decided.
pub const RECENT_TRACK_CAPACITY: usize = 64;

#[derive(Clone, Debug)]
pub struct RecentTracks {
    tracks: Deque<(ProbeTrack, PersonId), RECENT_TRACK_CAPACITY>,
}

impl RecentTracks {
    pub const fn new() -> Self {
        Self { tracks: Deque::new() }
    }

    pub fn clear(&mut self) {
        self.tracks.clear();
    }

    pub fn insert_track(&mut self, track: ProbeTrack, person: PersonId) {
        if self.tracks.is_full() {
            self.tracks.pop_front();
        }
        self.tracks.push_back((track, person)).ok();
    }

    pub fn extend_track(&mut self, id: TrackId, time_ms: u64) {
        if let Some((track, _)) = self.tracks.iter_mut().find(|(track, _)| track.id == id) {
            track.end_ms = time_ms;
        }
    }

    /// Iterates over the identities of the tracks that were in view of the camera of `probe` together with it.
    pub fn iter_concurrent(&self, probe: &ProbeTrack) -> impl Iterator<Item = PersonId> {
        self.tracks.iter().filter_map(|(track, person)| {
            let is_overlapping = track.start_ms <= probe.end_ms && probe.start_ms <= track.end_ms;
            (is_overlapping && track.sighting.camera == probe.sighting.camera).then_some(*person)
        })
    }
}
