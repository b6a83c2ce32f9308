//! Fits the appearance likelihood ratio to histograms of genuine and impostor scores.

use std::array::from_fn;

use passerby_core::math::log_odds::NAT;
use passerby_core::model::linking::{CURVE_COUNT, FIRST_KNOT, KNOT_COUNT, LikelihoodCurve, LinkParameters};

/// How many pairs of each class the default curve counts as at each knot.
const PRIOR_PAIR_COUNT: f64 = 4.0;
/// The precision of the Gaussian prior on the logarithm of the default curves' stretch factor.
const STRETCH_PRECISION: f64 = 4.0;

/// The number of pairs at each knot, with linear interpolation.
type Histogram = [f64; KNOT_COUNT];

/// The standard scores of pairs, for each curve.
#[derive(Default)]
pub struct ScoreHistograms {
    genuine: [Histogram; CURVE_COUNT],
    impostor: [Histogram; CURVE_COUNT],
}

impl ScoreHistograms {
    /// Counts the `standard_score` (Q10) of a track against a centroid of `track_count` tracks.
    pub fn add_score(&mut self, is_genuine: bool, track_count: u8, standard_score: i32) {
        let histograms = if is_genuine { &mut self.genuine } else { &mut self.impostor };
        let histogram = &mut histograms[LinkParameters::get_curve_index(track_count)];
        let (knot, weight) = LikelihoodCurve::locate_knot(standard_score);
        histogram[knot] += f64::from(NAT - weight) / f64::from(NAT);
        histogram[knot + 1] += f64::from(weight) / f64::from(NAT);
    }

    pub fn sum_counts(parts: &[Self]) -> Self {
        let sum_class = |get_class: fn(&Self) -> &[Histogram; CURVE_COUNT]| {
            from_fn(|curve| from_fn(|knot| parts.iter().map(|part| get_class(part)[curve][knot]).sum()))
        };
        Self { genuine: sum_class(|part| &part.genuine), impostor: sum_class(|part| &part.impostor) }
    }

    pub fn fit_curves(&self) -> [LikelihoodCurve; CURVE_COUNT] {
        let priors = self.fit_stretched_curves();
        from_fn(|index| fit_curve(&self.genuine[index], &self.impostor[index], &priors[index]))
    }

    /// Returns the default curves, with standard scores multiplied by the factor that best separates the
    /// classes. One factor can be fitted to a dozen people, where a value for each knot cannot.
    fn fit_stretched_curves(&self) -> [LikelihoodCurve; CURVE_COUNT] {
        let [genuine_count, impostor_count] =
            [&self.genuine, &self.impostor].map(|counts| counts.as_flattened().iter().sum::<f64>() + 1.0);
        let log_prior = libm::log(genuine_count / impostor_count);
        let evaluate_factor = |factor: i32| {
            let curves = LinkParameters::DEFAULT.curves.map(|curve| {
                LikelihoodCurve(from_fn(|knot| {
                    (curve.get_log_ratio((knot as i32 + FIRST_KNOT) * factor) as i16).into()
                }))
            });
            let mut loss = STRETCH_PRECISION / 2.0 * libm::log(f64::from(factor) / f64::from(NAT)).powi(2);
            for (index, curve) in curves.iter().enumerate() {
                for (knot, log_ratio) in curve.0.iter().enumerate() {
                    let odds = libm::exp(f64::from(log_ratio.get()) / f64::from(NAT) + log_prior);
                    loss += self.genuine[index][knot] * libm::log1p(1.0 / odds)
                        + self.impostor[index][knot] * libm::log1p(odds);
                }
            }
            (loss, curves)
        };
        let candidates = (NAT / 2..=3 * NAT).step_by(NAT as usize / 8).map(evaluate_factor);
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the range of factors is not empty").1
    }
}

/// Returns the log ratio of both histograms, shrunk towards `prior` where either has few pairs, and monotonic.
fn fit_curve(genuine: &Histogram, impostor: &Histogram, prior: &LikelihoodCurve) -> LikelihoodCurve {
    let class_ratio = impostor.iter().sum::<f64>() / genuine.iter().sum::<f64>();
    let mut maximum = i16::MIN;
    LikelihoodCurve(from_fn(|knot| {
        let mut value = f64::from(prior.0[knot].get());
        if genuine[knot] > 0.0 && impostor[knot] > 0.0 {
            let measured = libm::log(genuine[knot] / impostor[knot] * class_ratio) * f64::from(NAT);
            let precision = 1.0 / (1.0 / genuine[knot] + 1.0 / impostor[knot]);
            value += (measured - value) * precision / (precision + PRIOR_PAIR_COUNT);
        }
        maximum = maximum.max(value as i16);
        maximum.into()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curve_follows_large_counts_and_keeps_the_prior_elsewhere() {
        let (mut genuine, mut impostor) = ([0.0; KNOT_COUNT], [0.0; KNOT_COUNT]);
        (genuine[5], genuine[6], impostor[5], impostor[6]) = (1e5, 3e5, 3e5, 1e5);
        let prior = &LinkParameters::DEFAULT.curves[0];
        let curve = fit_curve(&genuine, &impostor, prior);
        // ln 3 is 1125 in Q10.
        assert!(curve.0[6].get().abs_diff(1125) <= 1);
        assert_eq!((curve.0[0], curve.0[20]), (prior.0[0], prior.0[20]));
    }

    #[test]
    fn empty_histograms_give_the_default_curves() {
        assert_eq!(ScoreHistograms::default().fit_curves(), LinkParameters::DEFAULT.curves);
    }
}
