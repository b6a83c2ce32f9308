//! Fits the identification thresholds to cross-validated impostor scores.
//!
//! An unknown person is a false positive in a gallery of `n` if any of `n` scores exceeds the threshold, so
//! each score may do so with a probability of only about `fpir / n`: too small to measure on a few held-out
//! people. But distances are bounded below by zero, and near such a bound the fraction of distances below
//! `d` is a power of `d` (the Weibull case of extreme value theory). The exponent is estimated from the
//! smallest impostor distances, and extrapolates the threshold to any gallery size.
//!
//! Ties and duplicate images break that law, so [`enforce_fpir`] checks each threshold against the scores.

use anyhow::{Result, ensure};
use passerby_core::model::Thresholds;
use passerby_core::signature::ONE;

/// The default false positive identification rate, as a fraction.
pub const DEFAULT_FPIR: f64 = 0.05;

/// The tail is the smallest 1/`TAIL_DIVISOR` of the distances, and at least [`MIN_TAIL_LENGTH`] of them.
const TAIL_DIVISOR: usize = 16;
const MIN_TAIL_LENGTH: usize = 6;
/// The prior for the inverse exponent, and its weight as a number of distances.
const PRIOR_INVERSE_EXPONENT: f64 = 0.2;
const PRIOR_WEIGHT: f64 = 16.0;
/// The distance at which the tail is assumed to start if there are too few scores. It is smaller than
/// the value measured with a model of two people.
const FALLBACK_TAIL_BOUNDARY: f64 = 0.2 * ONE as f64;

/// Returns thresholds that give a false positive identification rate of about `fpir`, between 0 and 1,
/// at every gallery size.
///
/// `impostor_scores` are on a scale where identical records score [`ONE`]. With fewer than 24 of them,
/// the thresholds are fixed and conservative.
pub fn fit_thresholds(impostor_scores: &[i32], fpir: f64) -> Thresholds {
    let mut distances: Vec<f64> =
        impostor_scores.iter().map(|&score| (f64::from(ONE) - f64::from(score)).max(1.0)).collect();
    distances.sort_unstable_by(f64::total_cmp);
    if distances.len() < 4 * MIN_TAIL_LENGTH {
        return tabulate_thresholds(fpir, |probability| {
            FALLBACK_TAIL_BOUNDARY * libm::pow(probability * TAIL_DIVISOR as f64, PRIOR_INVERSE_EXPONENT)
        });
    }

    // Hill's estimator of the inverse exponent.
    let tail_length = (distances.len() / TAIL_DIVISOR).max(MIN_TAIL_LENGTH);
    let boundary = distances[tail_length];
    let log_sum: f64 = distances[..tail_length].iter().map(|distance| libm::log(boundary / distance)).sum();
    let inverse_exponent =
        (log_sum + PRIOR_INVERSE_EXPONENT * PRIOR_WEIGHT) / (tail_length as f64 + PRIOR_WEIGHT);
    let boundary_rank = (tail_length + 1) as f64;
    tabulate_thresholds(fpir, |probability| match probability * (distances.len() + 1) as f64 {
        rank if rank < boundary_rank => boundary * libm::pow(rank / boundary_rank, inverse_exponent),
        rank => distances[(rank as usize).min(distances.len()) - 1],
    })
}

/// Raises each of `thresholds` that significantly more of `impostor_scores` exceed than `fpir` allows.
///
/// # Errors
/// If not even an identical record would then be identified in a gallery of one.
pub fn enforce_fpir(mut thresholds: Thresholds, impostor_scores: &[i32], fpir: f64) -> Result<Thresholds> {
    let mut scores = impostor_scores.to_vec();
    scores.sort_unstable_by(|a, b| b.cmp(a));
    let mut min_threshold = i32::MIN;
    for (log2_gallery_size, threshold) in thresholds.scores.iter_mut().enumerate() {
        let expected_count = compute_false_match_rate(fpir, log2_gallery_size) * scores.len() as f64;
        min_threshold = min_threshold.max(threshold.get());
        let false_match_count = scores.partition_point(|&score| score > min_threshold);
        // Three standard deviations of a Poisson count, and two more for its skew at small means.
        if false_match_count as f64 > expected_count + 3.0 * expected_count.sqrt() + 2.0 {
            min_threshold = scores[expected_count as usize];
        }
        threshold.set(min_threshold);
    }
    ensure!(
        thresholds.get_threshold(1) < ONE,
        "no threshold holds --stranger-rate {}: {} of {} pairs of different people score as identical; \
         remove blank and duplicate images, or use another --method",
        (100.0 * fpir) as f32,
        scores.partition_point(|&score| score >= ONE),
        scores.len()
    );
    Ok(thresholds)
}

/// Returns the share of impostor pairs that may match, for `fpir` in a gallery of `2^log2_gallery_size`.
fn compute_false_match_rate(fpir: f64, log2_gallery_size: usize) -> f64 {
    -libm::expm1(libm::log1p(-fpir) / f64::from(1 << log2_gallery_size))
}

/// `compute_quantile` is the quantile function of the impostor distances.
fn tabulate_thresholds(fpir: f64, compute_quantile: impl Fn(f64) -> f64) -> Thresholds {
    let compute_threshold = |log2_gallery_size: usize| {
        let distance = compute_quantile(compute_false_match_rate(fpir, log2_gallery_size));
        ONE.saturating_sub(distance.max(1.0) as i32).into()
    };
    Thresholds { scores: std::array::from_fn(compute_threshold) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the FPIR if the cumulative distribution of impostor distances is `d⁶`.
    fn compute_fpir(thresholds: &Thresholds, gallery_size: u32) -> f64 {
        let distance = 1.0 - f64::from(thresholds.get_threshold(gallery_size)) / f64::from(ONE);
        1.0 - (1.0 - distance.powi(6)).powf(gallery_size.into())
    }

    /// Returns scores at `count` evenly spaced quantiles of that distribution.
    fn generate_scores(count: u32) -> Vec<i32> {
        let compute_distance = |rank| ((f64::from(rank) + 0.5) / f64::from(count)).powf(1.0 / 6.0);
        (0..count).map(|rank| (f64::from(ONE) * (1.0 - compute_distance(rank))) as i32).collect()
    }

    #[test]
    fn fpir_extrapolates_beyond_the_observed_scores() {
        for fpir in [0.001, 0.05, 0.5] {
            let thresholds = fit_thresholds(&generate_scores(20_000), fpir);
            for gallery_size in [1, 2, 10, 300, 100_000] {
                let ratio = compute_fpir(&thresholds, gallery_size) / fpir;
                assert!(
                    (0.8..1.1).contains(&ratio),
                    "FPIR is {ratio} times {fpir} at gallery size {gallery_size}"
                );
            }
        }
    }

    #[test]
    fn few_scores_give_conservative_thresholds() {
        for score_count in [0, 23, 24, 100] {
            let thresholds = fit_thresholds(&generate_scores(score_count), DEFAULT_FPIR);
            for gallery_size in [1, 30, 1000] {
                assert!(compute_fpir(&thresholds, gallery_size) < DEFAULT_FPIR, "{score_count} scores");
            }
        }
    }

    fn fit_enforced_thresholds(scores: &[i32]) -> Result<Thresholds> {
        enforce_fpir(fit_thresholds(scores, DEFAULT_FPIR), scores, DEFAULT_FPIR)
    }

    #[test]
    fn identical_record_exceeds_every_threshold() {
        for scores in [vec![i32::MIN; 500], vec![0; 500], generate_scores(500)] {
            let thresholds = enforce_fpir(fit_thresholds(&scores, 1e-9), &scores, 1e-9).unwrap();
            assert!(thresholds.scores.iter().all(|threshold| threshold.get() < ONE));
        }
    }

    #[test]
    fn fpir_holds_with_tied_scores() {
        // One pair in 50 has the same score, far above the power law of the others.
        for tied_score in [ONE * 9 / 10, ONE] {
            let scores = [generate_scores(19_600), vec![tied_score; 400]].concat();
            let thresholds = fit_enforced_thresholds(&scores).unwrap();
            for gallery_size in [1, 4, 16, 64, 1024] {
                let threshold = thresholds.get_threshold(gallery_size);
                let false_match_count = scores.iter().filter(|&&score| score > threshold).count();
                let fpir = 1.0 - (1.0 - false_match_count as f64 / 20_000.0).powf(gallery_size.into());
                assert!(fpir < 1.1 * DEFAULT_FPIR, "FPIR is {fpir} at gallery size {gallery_size}");
            }
        }
    }

    #[test]
    fn scores_that_no_threshold_separates_are_refused() {
        for scores in [vec![ONE; 4], vec![i32::MAX; 500], [generate_scores(450), vec![ONE; 50]].concat()] {
            let message = fit_enforced_thresholds(&scores).unwrap_err().to_string();
            assert!(message.contains("--stranger-rate 5:") && message.contains("score as identical"));
        }
    }
}
