//! `train-detector`.

use std::fs;

use passerby_core::nn::{Layer, Network};
use passerby_tests::{CommandOutput, Sandbox};

const BUILT_IN_WEIGHTS: &[u8] = include_bytes!("../../../core/src/detect/detector.weights");

/// The layers of the weights `file`, without their parameters.
fn list_layers(file: &[u8]) -> Vec<Layer<'static>> {
    let layers = Network::parse(file).unwrap().iter_layers();
    layers.map(|layer| Layer { requantisations: &[], weights: &[], ..layer }).collect()
}

#[test]
fn a_short_run_gives_the_built_in_layers_on_any_thread_count() {
    let sandbox = Sandbox::new();
    let train_detector = |thread_count: &str| {
        let mut command = sandbox.build_command("train-detector -o new.weights --steps 3", &[]);
        let result = CommandOutput::from(command.env("RAYON_NUM_THREADS", thread_count).output().unwrap())
            .parse_json();
        assert!(result["loss"].as_f64().unwrap() > 0.0);
        fs::read(sandbox.get_path("new.weights")).unwrap()
    };
    let weights = train_detector("1");
    assert!(train_detector("3") == weights);
    assert_eq!(list_layers(&weights), list_layers(BUILT_IN_WEIGHTS));
}

#[test]
fn bad_arguments_fail_before_training() {
    let sandbox = Sandbox::new();
    sandbox.run_command("train-detector -o new.weights --steps 0").assert_failure(2, "--steps");
    sandbox
        .run_command("train-detector -o missing/new.weights")
        .assert_failure(1, "cannot write missing/new.weights");
}
