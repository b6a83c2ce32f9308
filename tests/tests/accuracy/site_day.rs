//! Runs a day's track list through the command, and compares its events and its report with the truth.

use std::path::Path;

use passerby::dataset::Dataset;
use passerby_tests::Sandbox;
use passerby_tests::site_score::SiteScore;
use serde_json::Value;

/// The limits of a day, in percent or percentage points.
pub struct DayLimits {
    pub min_idf1: f64,
    pub min_journey_precision: f64,
    pub max_visitors_error: f64,
    /// For the mean over the ten busiest camera pairs.
    pub max_travel_time_error: f64,
    pub max_calibration_error: f64,
}

impl DayLimits {
    /// The targets for a labelled model.
    pub const COMMON: Self = Self {
        min_idf1: 58.0,
        min_journey_precision: 88.0,
        max_visitors_error: 10.0,
        max_travel_time_error: 10.0,
        max_calibration_error: 10.0,
    };
}

/// The results of one day on the host's node.
pub struct DayResult<'a> {
    sandbox: &'a Sandbox,
    tracks_path: &'a Path,
    options: &'a str,
    events: Vec<Value>,
    score: SiteScore,
    /// The output of `journeys`.
    traffic: Value,
}

/// Runs `run --tracks` with `options`, and then `journeys`. `truth_path` has the rows of `tracks_path`, with labels.
pub fn run_day<'a>(
    sandbox: &'a Sandbox,
    tracks_path: &'a Path,
    truth_path: &Path,
    options: &'a str,
) -> DayResult<'a> {
    let output = sandbox.run_command_with(&format!("run --tracks {{}} {options}"), &[&tracks_path]);
    let events = output.parse_json_lines();
    std::fs::write(sandbox.get_path("events.jsonl"), output.stdout).unwrap();
    let traffic = sandbox.run_command("journeys events.jsonl").parse_json();
    let score = SiteScore::from_events(&Dataset::open(truth_path).unwrap(), &events);
    DayResult { sandbox, tracks_path, options, events, score, traffic }
}

impl DayResult<'_> {
    /// Prints the day's figures, and asserts that they are within `limits`.
    #[track_caller]
    pub fn assert_within(&self, limits: &DayLimits) {
        let SiteScore { idf1, journey_precision, identity_count, visitor_count, .. } = self.score;
        let visitors = self.traffic["visitors"].as_f64().unwrap();
        let visitors_error = 100.0 * (visitors / visitor_count as f64 - 1.0);
        let travel_errors =
            Vec::from_iter(self.score.median_travel_times.iter().map(|([from, to], expected_s)| {
                let routes = self.traffic["routes"].as_array().unwrap();
                let route = routes.iter().find(|route| route["from"] == **from && route["to"] == **to);
                route.map_or(100.0, |route| 100.0 * (route["median_s"].as_f64().unwrap() / expected_s - 1.0))
            }));
        let travel_error =
            travel_errors.iter().map(|error| error.abs()).sum::<f64>() / travel_errors.len() as f64;
        let calibration_error = self.score.compute_calibration_error();
        println!(
            "{}: IDF1 {idf1:.1}, journey precision {journey_precision:.1}%, {identity_count} identities\n\
             {visitors:.0} visitors ({visitors_error:+.1}%), interval {}\n\
             travel time error {travel_error:.1}% {travel_errors:.1?}\n\
             calibration error {calibration_error:.1}: {:.0?}",
            self.options, self.traffic["visitors_interval"], self.score.reliability
        );
        assert!(idf1 >= limits.min_idf1);
        assert!(journey_precision >= limits.min_journey_precision);
        assert!(travel_error <= limits.max_travel_time_error);
        assert!(calibration_error <= limits.max_calibration_error);
        assert!(visitors_error.abs() <= limits.max_visitors_error);
    }

    /// Runs the day again on QEMU, and asserts that the events differ only in the node's random id.
    pub fn assert_identical_on_qemu(&self) {
        let line = format!("run --tracks {{}} --node qemu {}", self.options);
        let qemu_events = self.sandbox.run_command_with(&line, &[&self.tracks_path]).parse_json_lines();
        let remove_node_id = |event: &Value| event.to_string().replace(event["node"].as_str().unwrap(), "");
        assert_eq!(qemu_events.len(), self.events.len());
        for (qemu_event, host_event) in qemu_events.iter().zip(&self.events) {
            assert_eq!(remove_node_id(qemu_event), remove_node_id(host_event));
        }
    }
}
