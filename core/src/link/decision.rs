//! The posterior over the shortlist and a new arrival, and the decision that follows from it.

use heapless::Vec;

use super::impostor::{ImpostorMonitor, compute_log_distance, sum_log_distances};
use super::scan::{Hypothesis, SHORTLIST_CAPACITY, Scan, ScoredEntry};
use super::transit::Sighting;
use crate::id::PersonId;
use crate::math::log_odds::{NAT, PROBABILITY_ONE, compute_exp, compute_log_sum_exp};
use crate::model::linking::{LinkModel, LinkParameters};
use crate::record::MAX_TRACK_COUNT;

/// An anonymous identity is linked after any delay if it passes the threshold of a gallery this many times larger.
const RETURN_GALLERY_FACTOR: u32 = 16;
/// A link updates the centroid at this calibrated probability or above.
const MIN_UPDATE_PROBABILITY: u32 = PROBABILITY_ONE / 4 * 3;
/// The log odds of a new arrival where no identity is possible.
const CERTAIN_LOG_ODDS: i32 = 16 * NAT;

/// The outcome for one track.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The identity that the track joins, or `None` for a new one.
    pub linked_entry: Option<ScoredEntry>,
    /// The calibrated probability that the track shows the person of the last sighting of `linked_entry`, or, for a
    /// new identity, that it is its person's first.
    pub probability: u32,
    /// The calibrated probability that the track is its person's first. The sum over tracks counts visitors.
    pub arrival_probability: u32,
    /// The score of `linked_entry`, or else the highest score of an identity that is not excluded, or else 0.
    pub score: i32,
    /// Whether to merge the track into the centroid of `linked_entry`.
    pub updates_centroid: bool,
    /// Whether to add the track to its camera's calibration. A person who passes one camera repeatedly must not
    /// become that camera's mean.
    pub updates_calibration: bool,
    /// The input of [`LinkParameters::link_scaling`].
    pub link_log_odds: i32,
    /// The input of [`LinkParameters::arrival_scaling`].
    pub arrival_log_odds: i32,
    /// The last sighting and the uncalibrated posterior of each shortlisted identity.
    pub(super) posteriors: Vec<(Sighting, u32), SHORTLIST_CAPACITY>,
    pub(super) raw_arrival_probability: u32,
    /// The impostor distribution, with this track's peers.
    pub(super) monitor: ImpostorMonitor,
}

impl Decision {
    #[inline(never)]
    pub(super) fn from_scan(model: &LinkModel, scan: &Scan, mut monitor: ImpostorMonitor) -> Self {
        let (nearest_anonymous, nearest_named) = (scan.get_nearest(false), scan.get_nearest(true));
        let nearest = nearest_named
            .filter(|named| nearest_anonymous.is_none_or(|other| named.is_nearer(other)))
            .or(nearest_anonymous);
        if let Some(nearest) = nearest {
            monitor.add_probe(&scan.groups, nearest.entry.id, model.thresholds);
        }
        let evidence = Evidence { model, scan, monitor: &monitor };
        let mut shortlist = scan.shortlist.clone();
        shortlist.iter_mut().for_each(|other| *other = evidence.correct_odds(other));

        // A named identity takes precedence, so that an anonymous duplicate cannot displace it.
        let linked = (evidence.apply_threshold(nearest_named, 1))
            .or_else(|| find_majority(&shortlist))
            .or_else(|| evidence.apply_threshold(nearest_anonymous, RETURN_GALLERY_FACTOR));
        let linked_entry = linked.map(|linked| linked.entry);
        let (sum, count) = sum_log_distances(&scan.groups, linked_entry.map(|entry| entry.id));
        if count > 0 {
            monitor.update_prior_location(model, scan.track.is_monochrome, sum / count);
        }

        let link_log_odds = linked.map_or(0, |linked| compute_link_log_odds(&shortlist, &linked));
        let arrival_log_odds = if shortlist.is_empty() {
            CERTAIN_LOG_ODDS
        } else {
            -compute_log_sum_exp(&list_log_odds(&shortlist, None))
        };
        let log_total = compute_log_sum_exp(&[0, -arrival_log_odds]);
        let arrival_probability = model.parameters.arrival_scaling.compute_probability(arrival_log_odds);
        let probability = linked.map_or(arrival_probability, |_| {
            model.parameters.link_scaling.compute_probability(link_log_odds)
        });
        Self {
            linked_entry,
            probability,
            arrival_probability,
            score: linked.as_ref().or(nearest).map_or(0, |hypothesis| hypothesis.entry.score),
            updates_centroid: probability >= MIN_UPDATE_PROBABILITY
                && linked_entry.is_some_and(|entry| !entry.is_named && entry.track_count < MAX_TRACK_COUNT),
            updates_calibration: linked_entry
                .is_none_or(|entry| entry.last_sighting.camera != scan.track.sighting.camera),
            link_log_odds,
            arrival_log_odds,
            posteriors: (shortlist.iter())
                .map(|other| (other.entry.last_sighting, compute_exp(other.log_odds - log_total)))
                .collect(),
            raw_arrival_probability: compute_exp(-log_total),
            monitor,
        }
    }
}

/// Returns the log odds of each hypothesis in `shortlist` except those of `excluded_id`, with space for one more.
#[inline(never)]
fn list_log_odds(
    shortlist: &[Hypothesis],
    excluded_id: Option<PersonId>,
) -> Vec<i32, { SHORTLIST_CAPACITY + 1 }> {
    shortlist.iter().filter(|other| Some(other.entry.id) != excluded_id).map(|other| other.log_odds).collect()
}

/// Returns the log odds of `hypothesis` against a new arrival and all other identities together.
#[inline(never)]
fn compute_link_log_odds(shortlist: &[Hypothesis], hypothesis: &Hypothesis) -> i32 {
    let mut alternatives = list_log_odds(shortlist, Some(hypothesis.entry.id));
    alternatives.push(0).ok();
    hypothesis.log_odds - compute_log_sum_exp(&alternatives)
}

/// Returns the anonymous identity whose posterior exceeds 1/2.
fn find_majority(shortlist: &[Hypothesis]) -> Option<Hypothesis> {
    shortlist
        .iter()
        .find(|other| !other.entry.is_named && compute_link_log_odds(shortlist, other) > 0)
        .copied()
}

/// Interprets a scan's scores under the impostor distribution that the scene has now.
struct Evidence<'a> {
    model: &'a LinkModel<'a>,
    scan: &'a Scan,
    monitor: &'a ImpostorMonitor,
}

impl Evidence<'_> {
    /// Returns the location of the impostors in the group of `entry`, and whether the model holds for them.
    #[inline(never)]
    fn measure_peers(&self, entry: &ScoredEntry) -> (i32, bool) {
        let Self { model, scan, monitor } = self;
        // A group with few peers falls back on the mean of all groups, in which the prior counts as half a peer.
        let (sum, count) = sum_log_distances(&scan.groups, Some(entry.id));
        let mean = (2 * sum + monitor.get_prior_location(model, scan.track.is_monochrome)) / (2 * count + 1);
        let group_index = scan.get_group_index(entry);
        let location = scan.groups[group_index].compute_location(entry.id, mean);
        (location, monitor.is_model_applicable(model.parameters, group_index, location))
    }

    /// Returns `hypothesis` with its likelihood ratio under the measured distribution.
    #[inline(never)]
    fn correct_odds(&self, hypothesis: &Hypothesis) -> Hypothesis {
        let (Hypothesis { entry, log_prior, .. }, parameters) = (hypothesis, self.model.parameters);
        let (location, is_model_applicable) = self.measure_peers(entry);
        let distribution = self.monitor.correct_distribution(parameters, location);
        let standard_score = distribution.compute_standard_score(compute_log_distance(entry.score));
        let mut log_ratio = parameters.get_log_ratio(entry.track_count, standard_score);
        if !is_model_applicable {
            log_ratio =
                log_ratio.min(LinkParameters::DEFAULT.get_log_ratio(entry.track_count, standard_score));
        }
        Hypothesis { log_odds: log_prior + log_ratio, ..*hypothesis }
    }

    /// Returns `nearest`, corrected, if its score is improbable for the best impostor in a gallery `size_factor`
    /// times as large as the scanned one.
    #[inline(never)]
    fn apply_threshold(&self, nearest: Option<&Hypothesis>, size_factor: u32) -> Option<Hypothesis> {
        let (nearest, gallery_size) = (nearest?, self.scan.entry_count.saturating_mul(size_factor));
        let (score, (location, is_model_applicable)) =
            (nearest.entry.score, self.measure_peers(&nearest.entry));
        let is_accepted = score > self.model.thresholds.get_threshold(gallery_size)
            && (is_model_applicable || self.monitor.is_score_significant(location, score, gallery_size));
        is_accepted.then(|| self.correct_odds(nearest))
    }
}
