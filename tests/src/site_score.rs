//! Scores a day's events against the true identities.

use std::collections::{BTreeMap, BTreeSet};

use passerby::dataset::Dataset;
use serde_json::Value;

/// Consecutive tracks that are further apart are not a journey.
const MAX_JOURNEY_MS: u64 = 3_600_000;
/// The number of camera pairs whose travel times are compared.
const BUSIEST_PAIR_COUNT: usize = 10;
const RELIABILITY_BIN_COUNT: usize = 10;

/// How well events match the truth. All ratios are in percent.
#[derive(Clone, Debug)]
pub struct SiteScore {
    /// The share of tracks that are correct under the best one-to-one mapping of identities to people.
    pub idf1: f64,
    /// The number of identities. A track with no event or no person is an identity of its own.
    pub identity_count: usize,
    /// The true number of people.
    pub visitor_count: usize,
    /// The share of journeys whose two tracks show one person.
    pub journey_precision: f64,
    /// The events in each tenth of `probability` that has any.
    pub reliability: Vec<ReliabilityBin>,
    /// The true median travel time in seconds of the busiest pairs of origin and destination, the busiest first.
    pub median_travel_times: Vec<([String; 2], f64)>,
}

/// One point of a reliability diagram.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReliabilityBin {
    /// The number of events.
    pub event_count: usize,
    /// Their mean `probability`.
    pub mean_probability: f64,
    /// The share of them that are correct.
    pub accuracy: f64,
}

impl SiteScore {
    /// Scores `events` against `truth`, a labelled track list. An event's `track` is its row number.
    pub fn from_events(truth: &Dataset, events: &[Value]) -> Self {
        let events_by_row = BTreeMap::from_iter(events.iter().map(|event| (event["track"].as_u64(), event)));
        let tracks = Vec::from_iter(truth.list_in_time_order().into_iter().map(|index| &truth.tracks[index]));
        let timings =
            Vec::from_iter(tracks.iter().map(|track| track.timing.expect("`truth` is a track list")));
        let get_event = |index: usize| {
            events_by_row.get(&Some(timings[index].track_id.0.into())).copied().unwrap_or(&Value::Null)
        };
        let people = encode_labels(tracks.iter().map(|track| track.person_index));
        let identities =
            encode_labels((0..tracks.len()).map(|index| get_event(index)["person"].as_str().ok_or(index)));

        let list_journeys = |labels: &[usize]| {
            let pairs = find_predecessors(labels)
                .into_iter()
                .zip(0..)
                .filter_map(|(origin, index)| Some((origin?, index)));
            Vec::from_iter(pairs.filter(|&(origin, index): &(usize, usize)| {
                tracks[origin].camera_index != tracks[index].camera_index
                    && timings[index].end_ms - timings[origin].end_ms <= MAX_JOURNEY_MS
            }))
        };
        let journeys = list_journeys(&identities);
        let correct_count =
            journeys.iter().filter(|&&(origin, index)| people[origin] == people[index]).count();

        let mut travel_times = BTreeMap::<_, Vec<u64>>::new();
        for (origin, index) in list_journeys(&people) {
            let cameras = [origin, index].map(|index| truth.cameras[tracks[index].camera_index].clone());
            travel_times.entry(cameras).or_default().push(timings[index].end_ms - timings[origin].end_ms);
        }

        let (true_predecessors, predecessors) = (find_predecessors(&people), find_predecessors(&identities));
        let outcomes = predecessors.into_iter().enumerate().filter_map(|(index, predecessor)| {
            let is_correct = predecessor
                .map_or(true_predecessors[index].is_none(), |previous| people[previous] == people[index]);
            Some((get_event(index)["probability"].as_f64()?, is_correct))
        });
        Self {
            idf1: 100.0 * count_matched_tracks(&people, &identities) as f64 / tracks.len() as f64,
            identity_count: BTreeSet::from_iter(&identities).len(),
            visitor_count: BTreeSet::from_iter(&people).len(),
            journey_precision: 100.0 * correct_count as f64 / journeys.len().max(1) as f64,
            reliability: compute_reliability(outcomes),
            median_travel_times: compute_busiest_medians(travel_times),
        }
    }

    /// Returns the expected calibration error of `probability`, in percentage points. It is NaN with no events.
    pub fn compute_calibration_error(&self) -> f64 {
        let weigh_error =
            |bin: &ReliabilityBin| bin.event_count as f64 * (bin.mean_probability - bin.accuracy).abs();
        self.reliability.iter().map(weigh_error).sum::<f64>()
            / self.reliability.iter().map(|bin| bin.event_count as f64).sum::<f64>()
    }
}

/// Numbers `labels` from 0, in order of first appearance.
fn encode_labels<T: Ord>(labels: impl Iterator<Item = T>) -> Vec<usize> {
    let mut codes = BTreeMap::new();
    let encode_label = |label| {
        let next_code = codes.len();
        *codes.entry(label).or_insert(next_code)
    };
    labels.map(encode_label).collect()
}

/// Returns the index of the previous occurrence of each of `labels`.
fn find_predecessors(labels: &[usize]) -> Vec<Option<usize>> {
    let mut last_indices = BTreeMap::new();
    labels.iter().enumerate().map(|(index, label)| last_indices.insert(label, index)).collect()
}

fn compute_reliability(outcomes: impl Iterator<Item = (f64, bool)>) -> Vec<ReliabilityBin> {
    let mut bins = [ReliabilityBin::default(); RELIABILITY_BIN_COUNT];
    for (probability, is_correct) in outcomes {
        let bin =
            &mut bins[((probability * RELIABILITY_BIN_COUNT as f64) as usize).min(RELIABILITY_BIN_COUNT - 1)];
        bin.event_count += 1;
        bin.mean_probability += (100.0 * probability - bin.mean_probability) / bin.event_count as f64;
        bin.accuracy += (100.0 * f64::from(is_correct) - bin.accuracy) / bin.event_count as f64;
    }
    bins.into_iter().filter(|bin| bin.event_count > 0).collect()
}

fn compute_busiest_medians(travel_times: BTreeMap<[String; 2], Vec<u64>>) -> Vec<([String; 2], f64)> {
    let mut pairs = Vec::from_iter(travel_times);
    pairs.sort_by_key(|(_, times_ms)| std::cmp::Reverse(times_ms.len()));
    let compute_median = |(cameras, mut times_ms): (_, Vec<u64>)| {
        times_ms.sort_unstable();
        (cameras, (times_ms[(times_ms.len() - 1) / 2] + times_ms[times_ms.len() / 2]) as f64 / 2000.0)
    };
    pairs.into_iter().take(BUSIEST_PAIR_COUNT).map(compute_median).collect()
}

/// Returns the number of tracks on which `people` and `identities` agree under the best one-to-one mapping. Both
/// are numbered from 0. It adds one person at a time, along the shortest augmenting path (Bellman-Ford).
fn count_matched_tracks(people: &[usize], identities: &[usize]) -> i64 {
    let track_count = people.len();
    // Each person also has a private identity with no tracks, which stands for being unmatched.
    let mut overlaps =
        Vec::from_iter((0..track_count).map(|person| BTreeMap::from([(track_count + person, 0)])));
    for (&person, &identity) in people.iter().zip(identities) {
        *overlaps[person].entry(identity).or_default() += 1;
    }
    let (mut owners, mut total) = (BTreeMap::<usize, usize>::new(), 0);
    for new_person in BTreeSet::from_iter(people.iter().copied()) {
        // For each identity: the best gain of a path to it, the person who takes it, and the identity they give up.
        let mut paths = BTreeMap::<usize, (i64, usize, Option<usize>)>::new();
        let mut pending = vec![(0, new_person, None)];
        while let Some((gain, person, released)) = pending.pop() {
            for (&identity, overlap) in &overlaps[person] {
                let gain = gain + overlap;
                if paths.get(&identity).is_none_or(|&(best_gain, ..)| gain > best_gain) {
                    paths.insert(identity, (gain, person, released));
                    let owner = owners.get(&identity);
                    pending.extend(
                        owner.map(|&owner| (gain - overlaps[owner][&identity], owner, Some(identity))),
                    );
                }
            }
        }
        let free_paths = paths.iter().filter(|(identity, _)| !owners.contains_key(identity));
        let (&end, &(gain, ..)) =
            free_paths.max_by_key(|(_, path)| path.0).expect("the private identity is free");
        total += gain;
        for identity in std::iter::successors(Some(end), |identity| paths[identity].2) {
            owners.insert(identity, paths[&identity].1);
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapping_is_optimal_where_a_greedy_one_is_not() {
        assert_eq!(count_matched_tracks(&[0, 0, 0, 0, 0, 1, 1], &[0, 0, 0, 1, 1, 0, 0]), 4);
        assert_eq!(count_matched_tracks(&[0, 1, 1, 2], &[0, 0, 0, 0]), 2);
    }
}
