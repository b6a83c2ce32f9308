//! One pass over the gallery, which keeps only what the decision needs. The order of entries has no effect.

use core::cmp::Reverse;

use heapless::Vec;

use super::concurrency::{RECENT_TRACK_CAPACITY, RecentTracks};
use super::impostor::{GROUP_COUNT, ImpostorDistribution, PeerGroup, compute_log_distance};
use super::transit::{Sighting, TransitCounts};
use crate::id::{CameraId, PersonId, TrackId};
use crate::math::log_odds::compute_ln;
use crate::model::linking::{DELAY_BIN_COUNT, LinkModel};

/// The number of identities over which the posterior is normalised.
pub const SHORTLIST_CAPACITY: usize = 8;
/// The prior odds of a return after any delay, summed over the gallery, are at least 1 in this many.
const RETURN_ODDS_DIVISOR: u64 = 16;
const PRIOR_CACHE_CAPACITY: usize = 256;
/// The log prior of a transit that is faster than its route allows.
const IMPOSSIBLE_TRANSIT: i16 = i16::MAX;

/// The track to decide.
#[derive(Clone, Copy, Debug)]
pub struct ProbeTrack {
    /// The track.
    pub id: TrackId,
    /// Its camera, and the time of its event.
    pub sighting: Sighting,
    /// The time of its first frame.
    pub start_ms: u64,
    /// The time of its latest frame.
    pub end_ms: u64,
    /// Whether its frames have no colour.
    pub is_monochrome: bool,
}

/// One record in the gallery, compared with the probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScoredEntry {
    /// The identity.
    pub id: PersonId,
    /// The fused score.
    pub score: i32,
    /// The number of tracks in the record's centroid.
    pub track_count: u8,
    /// The identity's last sighting, or its enrolment.
    pub last_sighting: Sighting,
    /// Whether the identity has a name.
    pub is_named: bool,
    /// Whether the record's frames had no colour.
    pub is_monochrome: bool,
}

/// That the probe shows the person of `entry`. Both logarithms are relative to a new arrival.
#[derive(Clone, Copy, Debug)]
pub struct Hypothesis {
    pub entry: ScoredEntry,
    pub log_prior: i32,
    pub log_odds: i32,
}

impl Hypothesis {
    /// Whether `self` has higher odds than `other`. Ties go to the higher score, then to the lower id.
    pub fn is_more_probable(&self, other: &Self) -> bool {
        self.log_odds > other.log_odds || (self.log_odds == other.log_odds && self.is_nearer(other))
    }

    /// Whether `self` has a higher score than `other`. Ties go to the lower id.
    pub fn is_nearer(&self, other: &Self) -> bool {
        (self.entry.score, Reverse(self.entry.id)) > (other.entry.score, Reverse(other.entry.id))
    }
}

/// The log prior of the identities that share a last camera and a delay bin.
#[derive(Clone, Copy, Debug)]
struct CachedPrior {
    camera: CameraId,
    /// The delay bin and the direction in time, from 1. It is 0 in a free slot.
    delay_code: u8,
    log_prior: i16,
}

impl CachedPrior {
    const EMPTY: Self = Self { camera: CameraId(0), delay_code: 0, log_prior: 0 };
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub track: ProbeTrack,
    pub entry_count: u32,
    /// The most probable first, under the model's impostor distribution.
    pub shortlist: Vec<Hypothesis, SHORTLIST_CAPACITY>,
    /// The anonymous and the named entry with the highest score, whatever their priors. Unlike `None`, an empty
    /// `Vec` is sure to be all zero bytes.
    nearest: [Vec<Hypothesis, 1>; 2],
    pub groups: [PeerGroup; GROUP_COUNT],
    concurrent_ids: Vec<PersonId, RECENT_TRACK_CAPACITY>,
    /// Direct-mapped. It saves the route search and the logarithms for most entries.
    prior_cache: [CachedPrior; PRIOR_CACHE_CAPACITY],
    log_arrival_rate: i32,
    /// The lower limit of the log prior of an anonymous identity, and of a named one.
    min_log_priors: [i32; 2],
}

impl Scan {
    pub const fn new() -> Self {
        Self {
            track: ProbeTrack {
                id: TrackId(0),
                sighting: Sighting::ZERO,
                start_ms: 0,
                end_ms: 0,
                is_monochrome: false,
            },
            entry_count: 0,
            shortlist: Vec::new(),
            nearest: [const { Vec::new() }; _],
            groups: [PeerGroup::EMPTY; _],
            concurrent_ids: Vec::new(),
            prior_cache: [CachedPrior::EMPTY; _],
            log_arrival_rate: 0,
            min_log_priors: [0; _],
        }
    }

    #[inline(never)]
    pub fn begin_track(
        &mut self,
        model: &LinkModel,
        transit: &TransitCounts,
        recent_tracks: &RecentTracks,
        track: ProbeTrack,
        gallery_size: u32,
    ) {
        *self = const { Self::new() };
        self.track = track;
        self.concurrent_ids.extend(recent_tracks.iter_concurrent(&track));
        self.log_arrival_rate =
            transit.compute_log_arrival_rate(track.sighting.camera, track.sighting.time_ms);
        // A named identity has even odds at the threshold.
        let threshold = compute_log_distance(model.thresholds.get_threshold(gallery_size));
        self.min_log_priors = [
            -compute_ln(RETURN_ODDS_DIVISOR * u64::from(gallery_size)),
            -compute_log_ratio(model, 1, threshold),
        ];
    }

    #[inline(never)]
    pub fn add_entry(&mut self, model: &LinkModel, transit: &TransitCounts, entry: &ScoredEntry) {
        self.entry_count += 1;
        let (log_distance, is_concurrent) =
            (compute_log_distance(entry.score), self.concurrent_ids.contains(&entry.id));
        // The distance between a colour and a monochrome track says nothing about impostors of either kind.
        if entry.is_monochrome == self.track.is_monochrome {
            let group = &mut self.groups[self.get_group_index(entry)];
            group.insert_peer(entry.last_sighting.time_ms, entry.id, log_distance, is_concurrent);
        }
        let log_prior = self.get_log_prior(model, transit, &entry.last_sighting);
        if is_concurrent || log_prior == IMPOSSIBLE_TRANSIT {
            return;
        }
        let log_prior = self.min_log_priors[usize::from(entry.is_named)].max(log_prior.into());
        let log_odds = log_prior + compute_log_ratio(model, entry.track_count, log_distance);
        let hypothesis = Hypothesis { entry: *entry, log_prior, log_odds };

        let nearest = &mut self.nearest[usize::from(entry.is_named)];
        if nearest.first().is_none_or(|nearest| hypothesis.is_nearer(nearest)) {
            *nearest = Vec::from_array([hypothesis]);
        }
        let rank = self.shortlist.iter().rposition(|other| !hypothesis.is_more_probable(other));
        let index = rank.map_or(0, |rank| rank + 1);
        if index < SHORTLIST_CAPACITY {
            self.shortlist.truncate(SHORTLIST_CAPACITY - 1);
            self.shortlist.insert(index, hypothesis).ok();
        }
    }

    /// Returns the named or the anonymous entry with the highest score.
    pub fn get_nearest(&self, is_named: bool) -> Option<&Hypothesis> {
        self.nearest[usize::from(is_named)].first()
    }

    /// Returns 0 for a named `entry`, 1 for one last seen by the probe's camera, and 2 for any other.
    pub fn get_group_index(&self, entry: &ScoredEntry) -> usize {
        if entry.is_named {
            0
        } else {
            1 + usize::from(entry.last_sighting.camera != self.track.sighting.camera)
        }
    }

    /// Returns `ln(hazard / arrival rate)` for an identity with `last_sighting`, or [`IMPOSSIBLE_TRANSIT`].
    fn get_log_prior(&mut self, model: &LinkModel, transit: &TransitCounts, last_sighting: &Sighting) -> i16 {
        let (route_key, bin) = last_sighting.get_transit(&self.track.sighting);
        let camera = last_sighting.camera;
        let delay_code = (1 + bin + DELAY_BIN_COUNT * usize::from(route_key.0 != camera)) as u8;
        let slot =
            &mut self.prior_cache[camera.0.wrapping_add(delay_code.into()) as usize % PRIOR_CACHE_CAPACITY];
        if (slot.camera, slot.delay_code) != (camera, delay_code) {
            let log_prior = match transit.compute_log_hazard(model.routes, route_key, bin) {
                Some(log_hazard) => (log_hazard - self.log_arrival_rate).max(i16::MIN.into()) as i16,
                None => IMPOSSIBLE_TRANSIT,
            };
            *slot = CachedPrior { camera, delay_code, log_prior };
        }
        slot.log_prior
    }
}

/// Returns the log likelihood ratio of `log_distance` under the impostor distribution of `model`.
fn compute_log_ratio(model: &LinkModel, track_count: u8, log_distance: i32) -> i32 {
    let standard_score =
        ImpostorDistribution::from_model(model.parameters).compute_standard_score(log_distance);
    model.parameters.get_log_ratio(track_count, standard_score)
}
