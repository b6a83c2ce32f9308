//! The prior: how soon and where identities reappear, and how often new ones arrive.
//!
//! The node counts both as it runs (online expectation-maximisation). A model's [`Route`]s are
//! pseudo-counts, so a route that the model lacks or has wrong is still learned.

use core::hint::black_box;

use heapless::Vec;

use crate::id::CameraId;
use crate::math::fixed::round_shift;
use crate::math::log_odds::{NAT, PROBABILITY_ONE, compute_exp, compute_ln_ratio};
use crate::model::linking::{DELAY_BIN_COUNT, Route};

/// How many departures the default hazard counts as.
pub const DEFAULT_WEIGHT: u8 = 16;

const CAMERA_CAPACITY: usize = 64;
const ROUTE_CAPACITY: usize = 64;
/// Fraction bits of link counts.
const LINK_COUNT_BITS: u32 = 6;
/// A camera's counts are halved at this many departures, which keeps link counts within `u16`.
const MAX_DEPARTURE_COUNT: u16 = 1000;
/// The time constant of the arrival rate.
const ARRIVAL_WINDOW_MS: u64 = 600_000;
/// The exposure of a camera that has seen no track.
const INITIAL_EXPOSURE_MS: u32 = 30_000;
/// Added to the arrival count (Q16), so that the rate is never zero.
const ARRIVAL_PSEUDO_COUNT: u32 = PROBABILITY_ONE / 2;

/// The origin and the destination of a route.
type RouteKey = (CameraId, CameraId);

/// Where and when an identity was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The camera.
    pub camera: CameraId,
    /// The time of the event. Between an uptime and a Unix time, the delay is in the last bin.
    pub time_ms: u64,
}

impl Sighting {
    /// All its bytes are zero.
    pub const ZERO: Self = Self { camera: CameraId(0), time_ms: 0 };

    /// Returns the route and the delay bin between `self` and `next`. The route is reversed if `next` is the
    /// earlier one, as when recordings of the same hour are processed one after another.
    #[inline]
    pub(super) fn get_transit(&self, next: &Self) -> (RouteKey, usize) {
        let (first, second) = if next.time_ms < self.time_ms { (next, self) } else { (self, next) };
        ((first.camera, second.camera), get_delay_bin(second.time_ms - first.time_ms))
    }
}

/// Returns the bin of `delay_ms`.
#[inline]
pub fn get_delay_bin(delay_ms: u64) -> usize {
    let seconds = u32::try_from(delay_ms).unwrap_or(u32::MAX) / 1000;
    if seconds < 4 {
        return seconds as usize;
    }
    let octave = seconds.ilog2();
    ((2 * octave + ((seconds >> (octave - 1)) & 1)) as usize).min(DELAY_BIN_COUNT - 1)
}

/// Returns the shortest delay in `bin`, in seconds. `bin` is at most [`DELAY_BIN_COUNT`].
pub fn get_bin_start_seconds(bin: usize) -> u32 {
    if bin < 4 { bin as u32 } else { (2 + (bin as u32 & 1)) << (bin / 2 - 1) }
}

fn get_bin_width_seconds(bin: usize) -> u32 {
    get_bin_start_seconds(bin + 1) - get_bin_start_seconds(bin)
}

/// Returns the hazard (Q16) of `bin` on a route with no data. It is scale-free above 8 s, and sums to about 1/6.
pub fn get_default_hazard(bin: usize) -> u32 {
    PROBABILITY_ONE / 48 * get_bin_width_seconds(bin) / (get_bin_start_seconds(bin + 1) + 8)
}

#[derive(Clone, Debug)]
struct CameraCounts {
    camera: CameraId,
    /// For each bin, the departures that were not seen again in a lower bin.
    at_risk_counts: [u16; DELAY_BIN_COUNT],
    /// The expected number of new identities (Q16) in `exposure_ms`, both exponentially weighted.
    arrival_count: u32,
    exposure_ms: u32,
    /// The time of the latest decided track, or 0 if there is none.
    arrival_time_ms: u64,
}

impl CameraCounts {
    const EMPTY: Self = Self {
        camera: CameraId(0),
        at_risk_counts: [0; _],
        arrival_count: 0,
        exposure_ms: 0,
        arrival_time_ms: 0,
    };

    /// Returns `arrival_count` and `exposure_ms`, advanced to `time_ms`.
    #[inline(never)]
    fn advance_arrivals(&self, time_ms: u64) -> (u32, u32) {
        if self.exposure_ms == 0 {
            return (0, INITIAL_EXPOSURE_MS);
        }
        let elapsed_ms = time_ms.saturating_sub(self.arrival_time_ms).min(u32::MAX.into());
        let decay = |value: u64| (value * ARRIVAL_WINDOW_MS / (ARRIVAL_WINDOW_MS + elapsed_ms)) as u32;
        (decay(self.arrival_count.into()), decay(u64::from(self.exposure_ms) + elapsed_ms))
    }
}

#[derive(Clone, Debug)]
struct RouteCounts {
    key: RouteKey,
    /// The expected number of links in each bin.
    link_counts: [u16; DELAY_BIN_COUNT],
}

/// What the node has learned about transit times and arrivals: 10 KiB of RAM, with no appearance data.
#[derive(Clone, Debug)]
pub struct TransitCounts {
    cameras: Vec<CameraCounts, CAMERA_CAPACITY>,
    routes: Vec<RouteCounts, ROUTE_CAPACITY>,
}

impl TransitCounts {
    /// No observations. All its bytes are zero.
    pub const fn new() -> Self {
        Self { cameras: Vec::new(), routes: Vec::new() }
    }

    /// Discards all observations.
    pub fn clear(&mut self) {
        self.cameras.clear();
        self.routes.clear();
    }

    /// Returns the log rate a second (Q10) at which new identities arrive at `camera`.
    pub fn compute_log_arrival_rate(&self, camera: CameraId, time_ms: u64) -> i32 {
        let (count, exposure_ms) =
            self.find_camera(camera).unwrap_or(&CameraCounts::EMPTY).advance_arrivals(time_ms);
        compute_ln_ratio(
            (u64::from(count) + u64::from(ARRIVAL_PSEUDO_COUNT)) * 1000,
            u64::from(exposure_ms) << 16,
        )
    }

    /// Returns the log rate a second (Q10) at which an identity appears on the route `key` after a delay in
    /// `bin`, or `None` if `model_routes` says that the delay is impossible.
    #[inline(never)]
    pub fn compute_log_hazard(&self, model_routes: &[Route], key: RouteKey, bin: usize) -> Option<i32> {
        let (weight, prior_hazard) = match model_routes.binary_search_by_key(&key, Route::get_key) {
            Ok(index) if bin < model_routes[index].min_delay_bin.into() => return None,
            Ok(index) => {
                let route = &model_routes[index];
                (route.weight.max(1), compute_exp(-i32::from(route.hazards[bin]) * Route::HAZARD_STEP))
            }
            Err(_) => (DEFAULT_WEIGHT, get_default_hazard(bin)),
        };
        let at_risk_count = self.find_camera(key.0).map_or(0, |counts| counts.at_risk_counts[bin]);
        let (link_count, at_risk_count) = match self.find_route_index(key) {
            Some(index) => (self.routes[index].link_counts[bin], at_risk_count),
            // In a full table the route may have been evicted, so its link count is unknown.
            None if self.routes.is_full() => (0, 0),
            None => (0, at_risk_count),
        };
        let links =
            (u64::from(link_count) << (16 - LINK_COUNT_BITS)) + u64::from(weight) * u64::from(prior_hazard);
        let exposure = (u64::from(at_risk_count) + u64::from(weight)) * u64::from(get_bin_width_seconds(bin));
        // No rate exceeds one a second, whatever the counts were after an eviction.
        Some(compute_ln_ratio(links, exposure << 16).clamp(-32 * NAT, 0))
    }

    /// Counts a `sighting`, from this node or another, that replaces its identity's `previous` one.
    #[inline(never)]
    pub fn record_departure(&mut self, sighting: &Sighting, previous: Option<&Sighting>) {
        let camera = sighting.camera;
        if let Some(previous) = previous.filter(|previous| previous.time_ms <= sighting.time_ms)
            && let Some(index) = self.find_camera_index(previous.camera)
        {
            let (_, bin) = previous.get_transit(sighting);
            let later_counts = self.cameras[index].at_risk_counts.iter_mut().skip(bin + 1);
            later_counts.for_each(|count| *count = count.saturating_sub(1));
        }
        // `black_box` hides the length, so that the loops are not unrolled.
        let counts = black_box(&mut self.allocate_camera(camera).at_risk_counts[..]);
        counts.iter_mut().for_each(|count| *count += 1);
        if counts[0] >= MAX_DEPARTURE_COUNT {
            halve_counts(counts);
            let routes = self.routes.iter_mut().filter(|route| route.key.0 == camera);
            routes.for_each(|route| halve_counts(&mut route.link_counts));
        }
    }

    /// Counts a track at `camera` that is a new identity with `probability` (Q16).
    pub fn record_arrival(&mut self, camera: CameraId, time_ms: u64, probability: u32) {
        let counts = self.allocate_camera(camera);
        let (count, exposure_ms) = counts.advance_arrivals(time_ms);
        (counts.arrival_count, counts.exposure_ms) = (count.saturating_add(probability), exposure_ms);
        counts.arrival_time_ms = time_ms;
    }

    /// Counts a link with `probability` (Q16) on the route `key`, with a delay in `bin`.
    #[inline(never)]
    pub fn record_link(&mut self, key: RouteKey, bin: usize, probability: u32) {
        let increment = round_shift(probability, 16 - LINK_COUNT_BITS) as u16;
        if increment == 0 {
            return;
        }
        let index = self.find_route_index(key).unwrap_or_else(|| {
            let sum_links =
                |route: &RouteCounts| black_box(&route.link_counts[..]).iter().copied().map(u32::from).sum();
            insert_counts(&mut self.routes, RouteCounts { key, link_counts: [0; _] }, sum_links)
        });
        let count = &mut self.routes[index].link_counts[bin];
        *count = count.saturating_add(increment);
    }

    #[inline(never)]
    fn find_route_index(&self, key: RouteKey) -> Option<usize> {
        self.routes.iter().position(|route| route.key == key)
    }

    #[inline(never)]
    fn find_camera_index(&self, camera: CameraId) -> Option<usize> {
        self.cameras.iter().position(|counts| counts.camera == camera)
    }

    fn find_camera(&self, camera: CameraId) -> Option<&CameraCounts> {
        self.find_camera_index(camera).map(|index| &self.cameras[index])
    }

    /// Returns the counts of `camera`, in place of those with the fewest departures if it has none.
    #[inline(never)]
    fn allocate_camera(&mut self, camera: CameraId) -> &mut CameraCounts {
        let index = self.find_camera_index(camera).unwrap_or_else(|| {
            let counts = CameraCounts { camera, ..CameraCounts::EMPTY };
            insert_counts(&mut self.cameras, counts, |counts| counts.at_risk_counts[0].into())
        });
        &mut self.cameras[index]
    }
}

#[inline(never)]
fn halve_counts(counts: &mut [u16]) {
    black_box(counts).iter_mut().for_each(|count| *count /= 2);
}

/// Appends `counts` to `table` and returns their index. A full table first drops the entry with the lowest total.
fn insert_counts<T, const N: usize>(table: &mut Vec<T, N>, counts: T, get_total: fn(&T) -> u32) -> usize {
    if table.is_full() {
        table.swap_remove((0..table.len()).min_by_key(|&index| get_total(&table[index])).unwrap_or(0));
    }
    table.push(counts).ok();
    table.len() - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_linear(logarithm: i32) -> f64 {
        (f64::from(logarithm) / 1024.0).exp()
    }

    fn create_sighting(camera: u32, time_ms: u64) -> Sighting {
        Sighting { camera: CameraId(camera), time_ms }
    }

    #[test]
    fn route_follows_time_order() {
        let (early, late) = (create_sighting(1, 1000), create_sighting(2, 4000));
        assert_eq!(
            [early.get_transit(&late), late.get_transit(&early)],
            [((CameraId(1), CameraId(2)), 3); 2]
        );
    }

    #[test]
    fn delay_bins_are_contiguous() {
        for bin in 1..DELAY_BIN_COUNT {
            let start_ms = u64::from(get_bin_start_seconds(bin)) * 1000;
            assert_eq!([start_ms - 1, start_ms].map(get_delay_bin), [bin - 1, bin]);
        }
        assert_eq!(get_delay_bin(u64::MAX), DELAY_BIN_COUNT - 1);
    }

    #[test]
    fn hazard_converges_to_the_observed_rate_across_halvings() {
        let (mut counts, bin) = (TransitCounts::new(), get_delay_bin(20_000));
        for index in 0..5000 {
            counts.record_departure(&create_sighting(1, 0), None);
            if index % 2 == 0 {
                counts.record_link((CameraId(1), CameraId(2)), bin, PROBABILITY_ONE);
                counts.record_departure(&create_sighting(2, 20_000), Some(&create_sighting(1, 0)));
            }
        }
        // Half of the departures arrive within a bin of 8 s.
        let hazard = to_linear(counts.compute_log_hazard(&[], (CameraId(1), CameraId(2)), bin).unwrap());
        assert!((hazard * 16.0 - 1.0).abs() < 0.05, "{hazard}");
        assert!(to_linear(counts.compute_log_hazard(&[], (CameraId(1), CameraId(3)), bin).unwrap()) < 1e-4);
    }

    #[test]
    fn arrival_rate_converges_to_the_observed_rate() {
        let mut counts = TransitCounts::new();
        (1..=1000).for_each(|index| counts.record_arrival(CameraId(7), index * 5000, PROBABILITY_ONE / 2));
        let rate = to_linear(counts.compute_log_arrival_rate(CameraId(7), 5_005_000));
        assert!((rate - 0.1).abs() < 0.003, "{rate}");
    }

    #[test]
    fn full_tables_keep_the_busiest_route() {
        let mut counts = TransitCounts::new();
        for _ in 0..100 {
            counts.record_departure(&create_sighting(1, 0), None);
            counts.record_link((CameraId(1), CameraId(2)), 5, PROBABILITY_ONE);
        }
        let expected = counts.compute_log_hazard(&[], (CameraId(1), CameraId(2)), 5);
        for camera in 10..300 {
            counts.record_departure(&create_sighting(camera, 0), None);
            counts.record_link((CameraId(camera), CameraId(2)), 5, PROBABILITY_ONE);
        }
        assert_eq!(counts.compute_log_hazard(&[], (CameraId(1), CameraId(2)), 5), expected);
    }
}
