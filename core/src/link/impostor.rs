//! Measures the impostor distribution of the current scene, so that scores keep their meaning when the
//! model does not fit it.
//!
//! At most one identity is the probe's person, so the other recent identities (its peers) are impostors.
//! The median of their log distances is the location of the distribution, and their pooled mean absolute
//! deviation is its scale. Both corrections can only lower a standard score above zero.

use core::hint::black_box;

use heapless::Vec;
use serde::{Deserialize, Serialize};

use crate::id::PersonId;
use crate::math::log_odds::{NAT, compute_ln};
use crate::model::Thresholds;
use crate::model::linking::{LinkModel, LinkParameters};
use crate::rank::SCORE_ONE;

/// Peer groups: named identities, those last seen by the probe's camera, and the rest.
pub const GROUP_COUNT: usize = 3;
/// The most recent identities that a [`PeerGroup`] keeps.
const PEER_CAPACITY: usize = 12;
/// The location before any peer is seen: `ln(0.25)`, as low as a model from another site puts it.
const UNVERIFIED_LOCATION: i32 = -1420;

/// A location up to this far below the model's is sampling noise. The correction is complete at twice this value.
const LOCATION_TOLERANCE: i32 = NAT * 15 / 100;
/// How many samples a peer that was in view with the probe counts as.
const CONCURRENT_WEIGHT: u8 = 3;
/// The deviation before any peer is seen, and how many samples it counts as.
const UNVERIFIED_DEVIATION: u32 = 360;
const UNVERIFIED_SAMPLE_COUNT: u32 = 8;
/// The deviation's sums are halved at this many samples.
const MAX_SAMPLE_COUNT: u32 = 1024;
/// The mean location follows about this many tracks.
const LOCATION_WINDOW: i32 = 16;
/// The fit is unverified before a group has been measured with this many tracks.
const MIN_PROBE_COUNT: i32 = 8;
/// The standard score that under 5% of impostors exceed in any scene. The share falls by a factor of about `e`
/// for each unit beyond it.
const GENERIC_THRESHOLD: i32 = NAT * 7 / 2;
/// A group with fewer peers adds nothing to an [`ImpostorMonitor`].
const MIN_PEER_COUNT: usize = 3;
/// The tail is the scores above the threshold for this gallery size: 1.3% of impostors at the default rate.
const TAIL_GALLERY_SIZE: u32 = 4;
/// A group does not fit the model if more than one peer in this many is in the tail. Anonymous peers include
/// duplicates of the probe's person, so they are allowed more.
const TAIL_DIVISORS: [u16; GROUP_COUNT] = [60, 12, 12];
/// The lower limit of a model's deviation.
const MIN_DEVIATION: i32 = NAT / 16;

/// Returns `ln(1 - score)` in Q10: about 0 for an impostor, and -8.3 for an identical record.
#[inline]
pub fn compute_log_distance(score: i32) -> i32 {
    const LN_SCORE_ONE: i32 = (crate::math::fixed::ln(SCORE_ONE as u64) + 32) >> 6;
    let distance = SCORE_ONE.saturating_sub(score).clamp(1, 8 * SCORE_ONE);
    compute_ln(distance as u64) - LN_SCORE_ONE
}

/// The location and scale of impostors' log distances, both Q10.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImpostorDistribution {
    location: i32,
    deviation: i32,
}

impl ImpostorDistribution {
    /// Returns the distribution in validation.
    pub fn from_model(parameters: &LinkParameters) -> Self {
        let deviation = i32::from(parameters.impostor_deviation.get()).max(MIN_DEVIATION);
        Self { location: parameters.impostor_location.get().into(), deviation }
    }

    /// Returns how many deviations (Q10) `log_distance` is below the location.
    pub fn compute_standard_score(self, log_distance: i32) -> i32 {
        (self.location - log_distance) * NAT / self.deviation
    }
}

/// An identity's distance from the probe. Peers sort by the time of their last sighting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Peer {
    time_ms: u64,
    id: PersonId,
    log_distance: i16,
    /// The number of samples that it counts as in a median. It is zero in a free slot.
    weight: u8,
}

/// The most recently seen identities of one kind.
#[derive(Clone, Debug)]
pub struct PeerGroup {
    /// A ring in ascending order from `oldest_index`, so that a gallery in order of time moves no entry.
    peers: [Peer; PEER_CAPACITY],
    oldest_index: usize,
}

impl PeerGroup {
    /// No peers. All its bytes are zero.
    pub const EMPTY: Self = Self {
        peers: [Peer { time_ms: 0, id: PersonId(0), log_distance: 0, weight: 0 }; _],
        oldest_index: 0,
    };

    /// Keeps identity `id` if its last sighting, at `time_ms`, is among the latest [`PEER_CAPACITY`]. One that
    /// `is_concurrent` with the probe is a certain impostor.
    #[inline]
    pub fn insert_peer(&mut self, time_ms: u64, id: PersonId, log_distance: i32, is_concurrent: bool) {
        let weight = if is_concurrent { CONCURRENT_WEIGHT } else { 1 };
        let peer = Peer { time_ms, id, log_distance: log_distance as i16, weight };
        let mut index = self.oldest_index;
        if peer < self.peers[index] {
            return;
        }
        self.oldest_index = (index + 1) % PEER_CAPACITY;
        while index != self.oldest_index {
            let previous_index = index.checked_sub(1).unwrap_or(PEER_CAPACITY - 1);
            if self.peers[previous_index] < peer {
                break;
            }
            (self.peers[index], index) = (self.peers[previous_index], previous_index);
        }
        self.peers[index] = peer;
    }

    /// Returns the log distance and the weight of each peer except `excluded_id`, with space for one more.
    #[inline(never)]
    fn list_samples(&self, excluded_id: Option<PersonId>) -> Vec<(i32, u8), { PEER_CAPACITY + 1 }> {
        // Without `black_box`, the loop is unrolled into 3.6 KiB.
        let peers =
            black_box(&self.peers[..]).iter().filter(|peer| peer.weight > 0 && Some(peer.id) != excluded_id);
        peers.map(|peer| (peer.log_distance.into(), peer.weight)).collect()
    }

    /// Returns the lower weighted median of `prior` and the log distances of all peers except `excluded_id`.
    #[inline(never)]
    pub fn compute_location(&self, excluded_id: PersonId, prior: i32) -> i32 {
        let mut samples = self.list_samples(Some(excluded_id));
        samples.push((prior, 1)).ok();
        let covers_half = |&limit: &i32| {
            let sign_weight =
                |&(value, weight): &(i32, u8)| i32::from(weight) * if value <= limit { 1 } else { -1 };
            samples.iter().map(sign_weight).sum::<i32>() >= 0
        };
        samples.iter().map(|&(value, _)| value).filter(covers_half).min().unwrap_or(prior)
    }
}

/// Returns the sum and the count of the log distances of all peers in `groups` except `excluded_id`.
#[inline(never)]
pub fn sum_log_distances(groups: &[PeerGroup], excluded_id: Option<PersonId>) -> (i32, i32) {
    let peers = groups.iter().flat_map(|group| group.list_samples(excluded_id));
    peers.fold((0, 0), |(sum, count), (log_distance, _)| (sum + log_distance, count + 1))
}

/// Whether the model's impostor distribution describes the current scene.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelFit {
    /// Too few identities have been seen to measure it.
    Unverified,
    /// Impostors score as they did in validation.
    Good,
    /// Impostors score higher than in validation, so fewer tracks are linked or named.
    Poor,
}

/// The impostor distribution over the latest tracks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImpostorMonitor {
    deviation_sum: u32,
    sample_count: u32,
    mean_locations: [i32; GROUP_COUNT],
    probe_counts: [i32; GROUP_COUNT],
    /// For each group, the peers that were measured, and those among them that were in the tail.
    tail_counts: [(u16, u16); GROUP_COUNT],
    /// For colour and for monochrome tracks, how far [`Self::get_prior_location`] has moved since boot.
    prior_shifts: [i32; 2],
}

impl ImpostorMonitor {
    /// No samples. All its bytes are zero.
    pub const fn new() -> Self {
        Self {
            deviation_sum: 0,
            sample_count: 0,
            mean_locations: [0; _],
            probe_counts: [0; _],
            tail_counts: [(0, 0); _],
            prior_shifts: [0; _],
        }
    }

    /// Adds one probe's peers, except `nearest_id`, which may be the probe's own identity.
    #[inline(never)]
    pub(super) fn add_probe(&mut self, groups: &[PeerGroup], nearest_id: PersonId, thresholds: &Thresholds) {
        let tail_log_distance = compute_log_distance(thresholds.get_threshold(TAIL_GALLERY_SIZE));
        for (index, group) in groups.iter().enumerate() {
            self.add_group(index, group, nearest_id, tail_log_distance);
        }
    }

    #[inline(never)]
    fn add_group(&mut self, index: usize, group: &PeerGroup, nearest_id: PersonId, tail_log_distance: i32) {
        let samples = group.list_samples(Some(nearest_id));
        let (peer_count, tail_count) = &mut self.tail_counts[index];
        *peer_count += samples.len() as u16;
        *tail_count += samples.iter().filter(|&&(value, _)| value < tail_log_distance).count() as u16;
        if u32::from(*peer_count) >= MAX_SAMPLE_COUNT {
            (*peer_count, *tail_count) = (*peer_count / 2, *tail_count / 2);
        }
        if samples.len() >= MIN_PEER_COUNT {
            self.add_deviations(&samples);
            let (mean, count) = (&mut self.mean_locations[index], &mut self.probe_counts[index]);
            *count = (*count + 1).min(LOCATION_WINDOW);
            *mean += (group.compute_location(nearest_id, 0) - *mean) / *count;
        }
    }

    /// Returns the location to assume for a probe that has no peers. It starts low wherever `model` may not fit.
    pub(super) fn get_prior_location(&self, model: &LinkModel, is_monochrome: bool) -> i32 {
        let initial = if model.is_trained || is_monochrome { UNVERIFIED_LOCATION } else { 0 };
        initial + self.prior_shifts[usize::from(is_monochrome)]
    }

    /// Moves [`Self::get_prior_location`] towards `mean`, the mean log distance of the identities that a probe was
    /// not linked to. So a gallery of one named person is verified by the unknown people who pass.
    pub(super) fn update_prior_location(&mut self, model: &LinkModel, is_monochrome: bool, mean: i32) {
        let error = mean - self.get_prior_location(model, is_monochrome);
        // A high `mean` proves that scores can be low, whereas a low one may come from a missed link.
        self.prior_shifts[usize::from(is_monochrome)] += if error > 0 { error * 3 / 4 } else { error / 8 };
    }

    /// Returns the distribution of the model's `parameters`, corrected where the probe's measured `location`
    /// is lower, or the measured deviation higher, by more than sampling noise.
    pub(super) fn correct_distribution(
        &self,
        parameters: &LinkParameters,
        location: i32,
    ) -> ImpostorDistribution {
        let model = ImpostorDistribution::from_model(parameters);
        let shift = location - model.location;
        ImpostorDistribution {
            location: model.location + shift.max(2 * (shift + LOCATION_TOLERANCE)).min(0),
            deviation: model.deviation.max(self.get_deviation() * 7 / 8),
        }
    }

    /// Returns whether the model's curves and threshold hold for an identity in group `group_index` whose
    /// peers are at `location`.
    pub(super) fn is_model_applicable(
        &self,
        parameters: &LinkParameters,
        group_index: usize,
        location: i32,
    ) -> bool {
        let shift = location - i32::from(parameters.impostor_location.get());
        shift > -2 * LOCATION_TOLERANCE && !self.is_mismatched(parameters, group_index)
    }

    /// Returns whether `score` is rare for the nearest of `gallery_size` impostors at `location`, whatever
    /// the model. An identical record always is.
    pub(super) fn is_score_significant(&self, location: i32, score: i32, gallery_size: u32) -> bool {
        let measured = ImpostorDistribution { location, deviation: self.get_deviation().max(MIN_DEVIATION) };
        let threshold = GENERIC_THRESHOLD + compute_ln(gallery_size.into());
        score >= SCORE_ONE || measured.compute_standard_score(compute_log_distance(score)) > threshold
    }

    /// Returns the lowest of the groups' mean locations, Q10. A group that has not been measured counts as 0.
    pub fn get_location(&self) -> i32 {
        self.mean_locations.into_iter().fold(0, i32::min)
    }

    /// Compares the measured distribution with that of `parameters`.
    pub fn get_model_fit(&self, parameters: &LinkParameters) -> ModelFit {
        if !self.is_verified() {
            ModelFit::Unverified
        } else if (0..GROUP_COUNT).any(|group_index| self.is_mismatched(parameters, group_index)) {
            ModelFit::Poor
        } else {
            ModelFit::Good
        }
    }

    /// Returns whether any peers have been measured.
    pub fn is_measured(&self) -> bool {
        self.sample_count > 0
    }

    fn is_verified(&self) -> bool {
        self.probe_counts.iter().any(|&count| count >= MIN_PROBE_COUNT)
    }

    #[inline(never)]
    fn is_mismatched(&self, parameters: &LinkParameters, group_index: usize) -> bool {
        let max_deviation = i32::from(parameters.impostor_deviation.get()) * 5 / 4;
        let (peer_count, tail_count) = self.tail_counts[group_index];
        tail_count > 1 + peer_count / TAIL_DIVISORS[group_index]
            || self.mean_locations[group_index]
                < i32::from(parameters.impostor_location.get()) - LOCATION_TOLERANCE
            || (parameters.is_validated != 0 && self.is_verified() && self.get_deviation() > max_deviation)
    }

    fn add_deviations(&mut self, samples: &[(i32, u8)]) {
        let (values, count) = (samples.iter().map(|&(value, _)| value), samples.len() as u32);
        let mean = values.clone().sum::<i32>() / count as i32;
        let deviation: u32 = values.map(|value| value.abs_diff(mean)).sum();
        // Deviations from a sample's own mean are too small by sqrt((n - 1) / n), or about (2n - 1) / 2n.
        self.deviation_sum += deviation * (2 * count) / (2 * count - 1);
        self.sample_count += count;
        if self.sample_count >= MAX_SAMPLE_COUNT {
            (self.deviation_sum, self.sample_count) = (self.deviation_sum / 2, self.sample_count / 2);
        }
    }

    /// Returns the mean absolute deviation, Q10.
    pub fn get_deviation(&self) -> i32 {
        let sum = self.deviation_sum + UNVERIFIED_DEVIATION * UNVERIFIED_SAMPLE_COUNT;
        (sum / (self.sample_count + UNVERIFIED_SAMPLE_COUNT)) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_group(log_distances: impl IntoIterator<Item = i32>) -> PeerGroup {
        let mut group = PeerGroup::EMPTY;
        for (log_distance, id) in log_distances.into_iter().zip(1..) {
            group.insert_peer(id, PersonId(id), log_distance, false);
        }
        group
    }

    #[test]
    fn location_uses_only_the_latest_peers() {
        let group = create_group([0; 100].into_iter().chain([-900; 7]));
        assert_eq!(group.compute_location(PersonId(0), 0), -900);
    }

    #[test]
    fn location_is_the_prior_until_two_other_peers_contradict_it() {
        assert_eq!(
            create_group([0, 0]).compute_location(PersonId(1), UNVERIFIED_LOCATION),
            UNVERIFIED_LOCATION
        );
        assert_eq!(create_group([0, 0, 0]).compute_location(PersonId(1), UNVERIFIED_LOCATION), 0);
    }

    #[test]
    fn concurrent_peer_outweighs_two_others() {
        let mut group = create_group([0, 0]);
        group.insert_peer(9, PersonId(9), -900, true);
        assert_eq!(group.compute_location(PersonId(0), 0), -900);
    }

    #[test]
    fn correction_ignores_noise_and_never_raises_a_score() {
        let (monitor, parameters) = (create_monitor([-100, 100]), LinkParameters::DEFAULT);
        let model = ImpostorDistribution::from_model(&parameters);
        assert_eq!(
            [-150, 500].map(|location| monitor.correct_distribution(&parameters, location)),
            [model; 2]
        );
        assert_eq!(monitor.correct_distribution(&parameters, -1000).compute_standard_score(-1300), 2 * NAT);
    }

    #[test]
    fn fit_is_poor_if_impostors_are_nearer_or_more_spread() {
        let parameters = LinkParameters { is_validated: 1, ..LinkParameters::DEFAULT };
        let get_fit = |log_distances| create_monitor(log_distances).get_model_fit(&parameters);
        assert_eq!(ImpostorMonitor::new().get_model_fit(&parameters), ModelFit::Unverified);
        assert_eq!(
            [[-100, 100], [-900, -700], [0, 600]].map(get_fit),
            [ModelFit::Good, ModelFit::Poor, ModelFit::Poor]
        );
    }

    #[test]
    fn deviation_converges_to_that_of_the_peers() {
        assert!((100..110).contains(&create_monitor([-100, 100]).get_deviation()));
    }

    fn create_monitor(log_distances: [i32; 2]) -> ImpostorMonitor {
        let (mut monitor, group) = (ImpostorMonitor::new(), create_group(log_distances.repeat(6)));
        let groups = [PeerGroup::EMPTY, group, PeerGroup::EMPTY];
        (0..500).for_each(|_| monitor.add_probe(&groups, PersonId(0), &Thresholds::BUILT_IN));
        monitor
    }
}
