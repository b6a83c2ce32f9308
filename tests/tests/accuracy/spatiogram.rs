//! The differential spatiogram on real footage, against the floating-point reference.

use passerby::eval::papers::{Variant, VariantFeatures};
use passerby_core::crop::Crop;
use passerby_core::describe::spatiogram::{self, ColourModel, Metric, Spatiogram, Strips};
use passerby_core::frame::Rgb565;
use passerby_tests::reference::spatiogram::{self as reference, BinTable};

use crate::harness::{
    DecodedDataset, VIPER, WARD, assert_errors_within, assert_rank1_matches_reference, assert_rank1_reaches,
};

/// One track's spatiogram from each implementation.
struct SpatiogramPair<const BIN_COUNT: usize> {
    core: Spatiogram<BIN_COUNT>,
    reference: reference::Spatiogram,
}

/// `push_crop` must use `colour_model`, where `None` is the node's compact model.
fn extract_spatiograms<const BIN_COUNT: usize>(
    dataset: &DecodedDataset,
    colour_model: Option<ColourModel>,
    push_crop: impl Fn(&mut Strips<BIN_COUNT>, &Crop) + Sync,
) -> Vec<SpatiogramPair<BIN_COUNT>> {
    let bin_table = BinTable::new(colour_model);
    dataset.map_tracks(|crops| {
        let mut strips = Strips::new();
        crops.iter().for_each(|crop| push_crop(&mut strips, crop));
        SpatiogramPair {
            core: strips.finish(&mut ()),
            reference: reference::Spatiogram::new(crops, &bin_table),
        }
    })
}

fn assert_stages_match_reference<const BIN_COUNT: usize>(name: &str, tracks: &[SpatiogramPair<BIN_COUNT>]) {
    // A still image has one or two pixels in most full-size bins, so their roots have a larger rounding error.
    let limit_scale = if BIN_COUNT == spatiogram::COMPACT_BIN_COUNT { 1.0 } else { 2.0 };
    let scale_limits = |max_limit: f64, rms_limit: f64| (limit_scale * max_limit, limit_scale * rms_limit);
    let to_f64 = |value: u32| f64::from(value) / f64::from(spatiogram::ONE);
    let intra_errors = tracks.iter().flat_map(|track| {
        let lower_triangle = (0..8).flat_map(|row| &track.reference.intra_distances[row][..row]);
        let distances = track.core.get_intra_distances().iter().zip(lower_triangle);
        distances.map(|(&actual, expected)| f64::from(actual) / 255.0 - expected)
    });
    assert_errors_within(&format!("{name} IaM"), intra_errors, scale_limits(0.012, 0.0035));

    let iter_pairs = || tracks.iter().step_by(5).flat_map(|a| tracks.iter().step_by(7).map(move |b| (a, b)));
    let inter_distances = iter_pairs().flat_map(|(a, b)| {
        a.core
            .compute_inter_distances(&b.core)
            .into_iter()
            .zip(a.reference.compute_inter_distances(&b.reference))
    });
    let inter_errors = inter_distances.map(|(actual, expected)| to_f64(actual) - expected);
    assert_errors_within(&format!("{name} IrV"), inter_errors, scale_limits(0.012, 0.0035));

    for (metric, limits) in [
        (Metric::Trace, scale_limits(0.05, 0.02)),
        (Metric::Determinant, scale_limits(0.016, 0.0025)),
        (Metric::Sum, scale_limits(0.12, 0.035)),
    ] {
        let errors = iter_pairs().map(|(a, b)| {
            let actual = a.core.compute_metric(&b.core, metric);
            let expected = a.reference.compute_metric(&b.reference, metric);
            if metric == Metric::Determinant {
                // The core returns a Q16 logarithm. Both are compared as the geometric mean of the diagonal.
                (f64::from(actual) / 65536.0 / 8.0).exp2() * to_f64(1) - expected.powf(1.0 / 8.0)
            } else {
                to_f64(actual) - expected
            }
        });
        assert_errors_within(&format!("{name} {metric:?}"), errors, limits);
    }
}

/// Returns the core's rank-1.
fn assert_ranking_matches_reference<const BIN_COUNT: usize>(
    name: &str,
    dataset: &DecodedDataset,
    tracks: &[SpatiogramPair<BIN_COUNT>],
    metric: Metric,
) -> f64 {
    let core_rank1 = dataset
        .compute_rank1(|_| |a: usize, b: usize| tracks[a].core.compute_metric(&tracks[b].core, metric));
    let reference_rank1 = dataset.compute_rank1(|_| {
        |a: usize, b: usize| tracks[a].reference.compute_metric(&tracks[b].reference, metric)
    });
    assert_rank1_matches_reference(&format!("{name} {metric:?}"), core_rank1, reference_rank1);
    core_rank1
}

/// Compares every colour model and metric with the reference.
fn assert_variants_match_reference(dataset_name: &str, dataset: &DecodedDataset) {
    for colour_model in ColourModel::ALL {
        let name = format!("{dataset_name} {colour_model:?}");
        let tracks = extract_spatiograms(dataset, Some(colour_model), |strips, crop| {
            strips.push_with_model(colour_model, crop)
        });
        assert_stages_match_reference(&name, &tracks);
        for metric in Metric::ALL {
            assert_ranking_matches_reference(&name, dataset, &tracks, metric);
        }
    }
}

#[test]
fn bins_of_every_colour_match_the_reference() {
    for colour_model in ColourModel::ALL {
        for (colour, expected) in (0..=u16::MAX).zip(BinTable::new(Some(colour_model)).bins) {
            let actual: Vec<_> = colour_model.iter_bins(Rgb565(colour)).collect();
            assert_eq!(actual, expected, "{colour_model:?} of {colour:#06x}");
        }
    }
}

#[test]
fn compact_spatiogram_matches_the_reference_and_reaches_its_minimum_rank1() {
    for (name, dataset, min_rank1) in [("WARD", &WARD, 46.4), ("VIPeR", &VIPER, 9.7)] {
        let Some(dataset) = &**dataset else { continue };
        let tracks = extract_spatiograms(dataset, None, |strips, crop| strips.push(crop, &mut ()));
        assert_stages_match_reference(name, &tracks);
        let rank1 = assert_ranking_matches_reference(name, dataset, &tracks, Metric::Sum);
        assert_rank1_reaches(name, rank1, min_rank1);
    }
}

#[test]
fn full_size_variants_match_the_reference_on_ward() {
    let Some(ward) = &*WARD else { return };
    assert_variants_match_reference("WARD", ward);
}

#[test]
#[ignore = "ranks 316 people 300 times"]
fn soak_full_size_variants_match_the_reference_on_viper() {
    let Some(viper) = &*VIPER else { return };
    assert_variants_match_reference("VIPeR", viper);
}

#[test]
fn eval_variant_distance_equals_the_core_metric() {
    let Some(viper) = &*VIPER else { return };
    let (colour_model, metric) = (ColourModel::Hs, Metric::Trace);
    let tracks = extract_spatiograms(viper, Some(colour_model), |strips, crop| {
        strips.push_with_model(colour_model, crop)
    });
    let variant = Variant::Spatiogram(colour_model, metric);
    let features = VariantFeatures::extract(variant, &viper.dataset.tracks[..9], 0).unwrap();
    let compute_distance = features.fit_distance(&[], 0);
    for (index, track) in tracks[..9].iter().enumerate() {
        assert_eq!(compute_distance(3, index), tracks[3].core.compute_metric(&track.core, metric));
    }
}
