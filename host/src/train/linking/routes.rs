//! Learns the camera graph and its transit times from tracks with labels or pseudo-labels.

use std::array::from_fn;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use passerby_core::id::CameraId;
use passerby_core::link::{DEFAULT_WEIGHT, Sighting, get_default_hazard, get_delay_bin};
use passerby_core::math::log_odds::{NAT, PROBABILITY_ONE};
use passerby_core::model::linking::{DELAY_BIN_COUNT, MAX_ROUTE_COUNT, Route};

use super::timeline::get_sighting;
use crate::train::sample::Sample;

/// A camera pair with fewer journeys, in both directions together, has no minimum delay.
const MIN_JOURNEY_COUNT: usize = 8;
/// The share of a bin's links that is spread to each adjacent bin, divided by one more than the square root
/// of the route's journeys: a few journeys say little about the exact delay.
const SMOOTHING: f64 = 0.5;

/// An origin and a destination.
type RouteKey = (CameraId, CameraId);

/// One edge of the camera graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteSummary {
    /// The camera of the earlier track.
    pub origin: CameraId,
    /// The camera of the same person's next track. It differs from `origin`.
    pub destination: CameraId,
    /// The number of such pairs of tracks.
    pub journey_count: usize,
    /// The median delay between the ends of both tracks.
    pub median_delay_ms: u64,
}

/// The delays between each person's consecutive tracks.
#[derive(Default)]
pub struct TransitTimes {
    /// Sorted, for each route that has a journey.
    delays_ms: BTreeMap<RouteKey, Vec<u64>>,
    /// For each camera and delay bin, the tracks whose person was not seen again in a lower bin.
    at_risk_counts: BTreeMap<CameraId, [u32; DELAY_BIN_COUNT]>,
}

impl TransitTimes {
    /// `labels` has the label of each of `samples`.
    pub fn new(samples: &[&Sample], labels: &[usize]) -> Self {
        let (mut times, mut last_sightings) = (Self::default(), BTreeMap::<usize, Sighting>::new());
        for (sighting, &label) in samples.iter().map(|sample| get_sighting(sample)).zip(labels) {
            times.at_risk_counts.entry(sighting.camera).or_default().iter_mut().for_each(|count| *count += 1);
            if let Some(previous) = last_sightings.insert(label, sighting) {
                let delay_ms = sighting.time_ms - previous.time_ms;
                let counts = times.at_risk_counts.entry(previous.camera).or_default();
                counts[get_delay_bin(delay_ms) + 1..].iter_mut().for_each(|count| *count -= 1);
                times.delays_ms.entry((previous.camera, sighting.camera)).or_default().push(delay_ms);
            }
        }
        times.delays_ms.values_mut().for_each(|delays_ms| delays_ms.sort_unstable());
        times
    }

    /// Returns the routes that a model holds, sorted by key: the busiest, and then those that have no journey.
    pub fn fit_routes(&self) -> Vec<Route> {
        let cameras = self.at_risk_counts.keys().copied();
        let all_keys = cameras.clone().flat_map(|origin| cameras.clone().map(move |other| (origin, other)));
        let unused_keys = all_keys.filter(|key| !self.delays_ms.contains_key(key));
        let keys = self.list_busiest_keys().into_iter().chain(unused_keys).take(MAX_ROUTE_COUNT);
        let mut routes = Vec::from_iter(keys.map(|key| self.fit_route(key)));
        routes.sort_unstable_by_key(Route::get_key);
        routes
    }

    /// Returns the model's routes between different cameras that have a journey, the busiest first.
    pub fn summarise_routes(&self) -> Vec<RouteSummary> {
        let summarise_route = |(origin, destination)| {
            let delays_ms = self.get_delays_ms((origin, destination));
            let (journey_count, median_delay_ms) = (delays_ms.len(), delays_ms[delays_ms.len() / 2]);
            (origin != destination).then_some(RouteSummary {
                origin,
                destination,
                journey_count,
                median_delay_ms,
            })
        };
        self.list_busiest_keys().into_iter().take(MAX_ROUTE_COUNT).filter_map(summarise_route).collect()
    }

    fn list_busiest_keys(&self) -> Vec<RouteKey> {
        let mut keys = Vec::from_iter(self.delays_ms.keys().copied());
        keys.sort_by_key(|key| Reverse(self.delays_ms[key].len()));
        keys
    }

    fn get_delays_ms(&self, key: RouteKey) -> &[u64] {
        self.delays_ms.get(&key).map_or(&[], Vec::as_slice)
    }

    fn fit_route(&self, (origin, destination): RouteKey) -> Route {
        let [forward, reverse] =
            [(origin, destination), (destination, origin)].map(|key| self.get_delays_ms(key));
        let has_minimum = origin != destination && forward.len() + reverse.len() >= MIN_JOURNEY_COUNT;
        let fastest_ms = forward.iter().chain(reverse).min().filter(|_| has_minimum);
        let at_risk_counts = &self.at_risk_counts[&origin];
        Route {
            origin: origin.0.into(),
            destination: destination.0.into(),
            weight: u8::try_from(at_risk_counts[0] + u32::from(DEFAULT_WEIGHT)).unwrap_or(u8::MAX),
            // Half the fastest delay allows for a person who runs.
            min_delay_bin: fastest_ms.map_or(0, |delay_ms| get_delay_bin(delay_ms / 2) as u8),
            hazards: fit_hazards(forward, at_risk_counts),
        }
    }
}

/// Returns [`Route::hazards`], with the default hazard as a prior.
fn fit_hazards(delays_ms: &[u64], at_risk_counts: &[u32; DELAY_BIN_COUNT]) -> [u8; DELAY_BIN_COUNT] {
    let spread = SMOOTHING / (1.0 + (delays_ms.len() as f64).sqrt());
    let mut link_counts = [0.0; DELAY_BIN_COUNT];
    for bin in delays_ms.iter().copied().map(get_delay_bin) {
        link_counts[bin.saturating_sub(1)] += spread;
        link_counts[bin] += 1.0 - 2.0 * spread;
        link_counts[(bin + 1).min(DELAY_BIN_COUNT - 1)] += spread;
    }
    let weight = f64::from(DEFAULT_WEIGHT);
    from_fn(|bin| {
        let prior_count = weight * f64::from(get_default_hazard(bin)) / f64::from(PROBABILITY_ONE);
        let hazard = (link_counts[bin] + prior_count) / (f64::from(at_risk_counts[bin]) + weight);
        (-libm::log(hazard) * f64::from(NAT) / f64::from(Route::HAZARD_STEP)).round() as u8
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::linking::fixtures::create_sample;

    /// Each person passes camera 1, and camera 2 after 70 s.
    fn measure_corridor(person_count: usize) -> TransitTimes {
        let indices = 0..2 * person_count;
        let create_track =
            |index: usize| create_sample(index / 2, 1 + index as u32 % 2, index as u64 * 70_000);
        let samples = Vec::from_iter(indices.clone().map(create_track));
        TransitTimes::new(&Vec::from_iter(&samples), &Vec::from_iter(indices.map(|index| index / 2)))
    }

    #[test]
    fn hazard_peaks_at_the_travel_time() {
        let times = measure_corridor(100);
        let (routes, bin) = (times.fit_routes(), get_delay_bin(70_000));
        let keys = routes.iter().map(|route| (route.origin.get(), route.destination.get()));
        assert_eq!(Vec::from_iter(keys), [(1, 1), (1, 2), (2, 1), (2, 2)]);
        assert!(routes[1].hazards[bin] < 8 && routes[2].hazards[bin] > 100);
        let (origin, destination) = (CameraId(1), CameraId(2));
        let expected = RouteSummary { origin, destination, journey_count: 100, median_delay_ms: 70_000 };
        assert_eq!(times.summarise_routes(), [expected]);
    }

    #[test]
    fn minimum_delay_needs_enough_journeys_and_holds_in_both_directions() {
        let list_minimum_bins = |person_count| {
            let routes = measure_corridor(person_count).fit_routes();
            Vec::from_iter(routes.iter().map(|route| usize::from(route.min_delay_bin)))
        };
        assert_eq!(list_minimum_bins(7), [0; 4]);
        assert_eq!(list_minimum_bins(8), [0, get_delay_bin(35_000), get_delay_bin(35_000), 0]);
    }

    #[test]
    fn site_with_many_cameras_keeps_the_routes_that_have_journeys() {
        let samples =
            Vec::from_iter((0..100).map(|camera| create_sample(0, camera, u64::from(camera) * 9000)));
        let routes = TransitTimes::new(&Vec::from_iter(&samples), &[0; 100]).fit_routes();
        assert_eq!(routes.len(), MAX_ROUTE_COUNT);
        let has_route = |key| routes.binary_search_by_key(&key, Route::get_key).is_ok();
        assert!((1..100).all(|camera| has_route((CameraId(camera - 1), CameraId(camera)))));
    }
}
