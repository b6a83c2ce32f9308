//! Platt scaling: calibrates log odds against observed outcomes.

use passerby_core::math::log_odds::NAT;
use passerby_core::model::linking::PlattScaling;

/// The precision of the Gaussian prior on the slope and the offset, whose means are 1 and 0.
const PRIOR_PRECISION: f64 = 10.0;
const ITERATION_COUNT: usize = 200;

/// Fits a logistic regression of the outcomes of `samples` on their log odds (Q10).
pub fn fit_scaling(samples: &[(i32, bool)]) -> PlattScaling {
    let unit = f64::from(NAT);
    let (mut slope, mut offset) = (1.0, 0.0);
    for _ in 0..ITERATION_COUNT {
        let mut gradient = [(1.0 - slope) * PRIOR_PRECISION, -offset * PRIOR_PRECISION];
        let [mut slope_curvature, mut cross_curvature, mut offset_curvature] =
            [PRIOR_PRECISION, 0.0, PRIOR_PRECISION];
        for &(log_odds, outcome) in samples {
            let input = f64::from(log_odds) / unit;
            let logit = slope * input + offset;
            let error = f64::from(outcome) - 1.0 / (1.0 + libm::exp(-logit));
            gradient = [gradient[0] + error * input, gradient[1] + error];
            // The Jaakkola-Jordan bound on the curvature, with which every step improves the fit.
            let magnitude = logit.abs().max(1e-6);
            let curvature = libm::tanh(magnitude / 2.0) / (2.0 * magnitude);
            slope_curvature += curvature * input * input;
            cross_curvature += curvature * input;
            offset_curvature += curvature;
        }
        let determinant = slope_curvature * offset_curvature - cross_curvature * cross_curvature;
        slope += (offset_curvature * gradient[0] - cross_curvature * gradient[1]) / determinant;
        offset += (slope_curvature * gradient[1] - cross_curvature * gradient[0]) / determinant;
    }
    PlattScaling::new((slope * unit).round() as i16, (offset * unit).round() as i16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_recovers_the_slope_and_offset() {
        let mut samples = Vec::new();
        for log_odds in -6..=6 {
            let positive_count = (2000.0 / (1.0 + (1.0 - 0.5 * f64::from(log_odds)).exp())) as usize;
            samples.extend((0..2000).map(|index| (log_odds * NAT, index < positive_count)));
        }
        let scaling = fit_scaling(&samples);
        assert!(
            scaling.slope.get().abs_diff(512) < 10 && scaling.offset.get().abs_diff(-1024) < 10,
            "{scaling:?}"
        );
    }

    #[test]
    fn no_samples_give_the_identity() {
        assert_eq!(fit_scaling(&[]), PlattScaling::new(1024, 0));
    }
}
