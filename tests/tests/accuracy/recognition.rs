//! Lower limits on each method's accuracy in `eval`. They are about half a point below the figures in
//! `docs/figures.md`, since floating-point training varies slightly between processors.

use passerby::eval::evaluate_method;
use passerby::train::pm3ir::Variant;
use passerby::train::{Method, Options};

use crate::harness::{assert_rank1_reaches, open_dataset};

/// The limit on the measured FPIR in percent, at every gallery size. Training targets 5.
const MAX_FPIR: f64 = 8.0;

/// Asserts the limits on rank-1, on the true positive rate with half of the people enrolled, and on the FPIR.
fn assert_accuracy(dataset_name: &str, options: Options, min_rank1: f64, min_true_positive_rate: f64) {
    let Some((dataset, protocol)) = open_dataset(dataset_name) else { return };
    let summary = evaluate_method(&dataset, &protocol, &options, 0).unwrap().summary;
    let (half_enrolled, by_size) = (summary.open_set.unwrap(), &summary.open_set_by_gallery_size);
    assert_rank1_reaches(dataset_name, summary.accuracy.rank1, min_rank1);
    assert!(half_enrolled.true_positive_rate >= min_true_positive_rate, "{half_enrolled:?}");
    assert!(by_size.len() >= 2);
    assert!(
        by_size.values().chain([&half_enrolled]).all(|rates| rates.false_positive_rate <= MAX_FPIR),
        "{half_enrolled:?}, {by_size:?}"
    );
}

#[test]
fn fused_on_ward() {
    assert_accuracy("ward", Options::default(), 95.2, 72.0);
}

#[test]
fn fused_on_viper() {
    assert_accuracy("viper", Options::default(), 46.1, 10.0);
}

#[test]
fn fused_without_labels_on_ward() {
    assert_accuracy("ward", Options { no_labels: true, ..Options::default() }, 94.8, 77.0);
}

#[test]
fn fused_without_labels_on_viper() {
    assert_accuracy("viper", Options { no_labels: true, ..Options::default() }, 29.6, 6.0);
}

#[test]
fn dvr_on_ward() {
    assert_accuracy("ward", Options { method: Method::Dvr, ..Options::default() }, 44.7, 5.5);
}

#[test]
fn dvr_on_stills_holds_its_fpir() {
    let Some((dataset, mut protocol)) = open_dataset("viper") else { return };
    protocol.trials.truncate(4);
    for pm3ir in [Variant::Constrained, Variant::Published] {
        let options = Options { method: Method::Dvr, pm3ir, ..Options::default() };
        let by_size =
            evaluate_method(&dataset, &protocol, &options, 0).unwrap().summary.open_set_by_gallery_size;
        assert!(
            by_size.values().all(|rates| rates.false_positive_rate <= MAX_FPIR),
            "{pm3ir:?}: {by_size:?}"
        );
        assert!(by_size[&10].true_positive_rate > 0.0, "{pm3ir:?}: {by_size:?}");
    }
}

#[test]
fn spatiogram_on_ward() {
    assert_accuracy("ward", Options { method: Method::Spatiogram, ..Options::default() }, 46.4, 2.5);
}

#[test]
fn spatiogram_on_viper() {
    assert_accuracy("viper", Options { method: Method::Spatiogram, ..Options::default() }, 9.7, 0.3);
}
