//! Fits the weights of the cues (Eq. 10 of the DVR paper) to cross-validated scores.
//!
//! Each cue's distance is normalised so that the mean impostor distance is about one. The fused score is
//! one minus a weighted mean of those distances, so under every method identical records score one and
//! impostors about zero.

use passerby_core::describe::{Cue, Cues};
use passerby_core::model::Fusion;
use passerby_core::rank::SCORE_ONE;

use super::cross_validation::ValidationScores;

/// The cue whose score is already normalised, and which gets the share that the secondary cues leave.
/// A secondary cue's score is a negated distance.
const PRIMARY_CUE: Cue = Cue::Signature;
/// The shares of the weighted mean that are tried for each secondary cue.
const CANDIDATE_SHARES: [f64; 3] = [0.1, 0.25, 0.45];
/// The loss is the logarithm of a true match's expected rank in a gallery of this size.
const LOSS_GALLERY_SIZE: f64 = 100.0;
/// A cue costs instructions and bytes, so it must reduce the loss by this many standard errors, measured
/// over at least [`MIN_PERSON_COUNT`] people.
const MIN_T_STATISTIC: f64 = 3.0;
const MIN_PERSON_COUNT: usize = 10;
/// The mean impostor distances that are assumed if there are no impostor scores: [`SCORE_ONE`], except
/// for cues with another scale. They are lower than on any footage tested, which favours rejection.
const DEFAULT_MEAN_DISTANCES: Cues<f64> =
    Cues::splat(SCORE_ONE as f64).with(Cue::Spatiogram, 200_000.0).with(Cue::Dvr, 1000.0);

/// Returns weights for the enabled `cues`. If the primary cue is enabled, a secondary cue that does not
/// reduce the loss significantly gets zero.
pub fn fit_fusion(scores: &ValidationScores, cues: Cues<bool>) -> Fusion {
    let mean_distances = Cues::from_fn(|cue| compute_mean_distance(scores, cue));
    if !cues[PRIMARY_CUE] {
        return create_fusion(cues.map(f64::from), mean_distances);
    }

    let evaluate_shares = |shares| {
        let fusion = create_fusion(shares, mean_distances);
        Weighting { shares, losses: compute_losses(scores, &fusion), fusion }
    };
    let mut best = evaluate_shares(Cues::splat(0.0));
    if scores.genuine.len() < MIN_PERSON_COUNT {
        return best.fusion;
    }
    // Greedy forward selection, from the last cue to the first.
    for cue in iter_secondary_cues().rev().filter(|&cue| cues[cue]) {
        let improved = CANDIDATE_SHARES
            .into_iter()
            .map(|share| evaluate_shares(best.shares.with(cue, share)))
            .filter(|candidate| is_significantly_lower(&candidate.losses, &best.losses))
            .min_by(|a, b| a.sum_losses().total_cmp(&b.sum_losses()));
        best = improved.unwrap_or(best);
    }
    best.fusion
}

/// One choice of the secondary cues' shares, and its loss for each person.
struct Weighting {
    shares: Cues<f64>,
    fusion: Fusion,
    losses: Vec<f64>,
}

impl Weighting {
    fn sum_losses(&self) -> f64 {
        self.losses.iter().sum()
    }
}

fn iter_secondary_cues() -> impl DoubleEndedIterator<Item = Cue> {
    Cue::ALL.into_iter().filter(|&cue| cue != PRIMARY_CUE)
}

/// Returns the mean impostor distance of `cue`, in the units of its score.
fn compute_mean_distance(scores: &ValidationScores, cue: Cue) -> f64 {
    let sum: f64 = scores.impostor.iter().map(|cue_scores| -f64::from(cue_scores[cue])).sum();
    if cue != PRIMARY_CUE && sum > 0.0 {
        sum / scores.impostor.len() as f64
    } else {
        DEFAULT_MEAN_DISTANCES[cue]
    }
}

/// Converts the secondary cues' `shares` to fixed-point weights. The primary cue gets the remainder.
fn create_fusion(shares: Cues<f64>, mean_distances: Cues<f64>) -> Fusion {
    let one = f64::from(SCORE_ONE);
    let iter_secondary_shares = || iter_secondary_cues().map(|cue| shares[cue]);
    let shares =
        shares.with(PRIMARY_CUE, iter_secondary_shares().fold(1.0, |remainder, share| remainder - share));
    let compute_weight =
        |cue| (shares[cue] * one / mean_distances[cue] * f64::from(Fusion::ONE)).ceil() as u32;
    let offset = (iter_secondary_shares().sum::<f64>() * one).ceil() as i32;
    Fusion { weights: Cues::from_fn(|cue| compute_weight(cue).into()), offset: offset.into() }
}

/// Returns each person's loss. The impostor scores of all people are pooled, so the loss also favours
/// scores that a single threshold separates.
fn compute_losses(scores: &ValidationScores, fusion: &Fusion) -> Vec<f64> {
    let mut impostor_scores: Vec<i32> =
        scores.impostor.iter().map(|&cue_scores| fusion.fuse_scores(cue_scores)).collect();
    impostor_scores.sort_unstable_by(|a, b| b.cmp(a));
    let compute_loss = |&cue_scores: &Cues<i32>| {
        let genuine_score = fusion.fuse_scores(cue_scores);
        let higher_count = impostor_scores.partition_point(|&score| score >= genuine_score);
        libm::log1p(LOSS_GALLERY_SIZE * higher_count as f64 / impostor_scores.len().max(1) as f64)
    };
    scores
        .genuine
        .values()
        .map(|pairs| pairs.iter().map(compute_loss).sum::<f64>() / pairs.len() as f64)
        .collect()
}

/// A one-sided paired t-test.
fn is_significantly_lower(losses: &[f64], baseline_losses: &[f64]) -> bool {
    let iter_gains = || baseline_losses.iter().zip(losses).map(|(baseline, loss)| baseline - loss);
    let person_count = losses.len() as f64;
    let mean = iter_gains().sum::<f64>() / person_count;
    let variance = iter_gains().map(|gain| (gain - mean) * (gain - mean)).sum::<f64>() / (person_count - 1.0);
    mean > MIN_T_STATISTIC * (variance / person_count).sqrt()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const IMPOSTOR_PAIR_COUNT: i32 = 3000;
    const IDENTICAL_SCORES: Cues<i32> = Cues::splat(0).with(PRIMARY_CUE, SCORE_ONE);

    /// In each cue, normalised impostor distances are uniform from 0.5 to 1.5, and genuine distances are
    /// smaller by `margins`.
    fn generate_scores(person_count: usize, margins: Cues<f64>) -> ValidationScores {
        let scales =
            Cues::splat(f64::from(SCORE_ONE)).with(Cue::Spatiogram, 300_000.0).with(Cue::Dvr, 9000.0);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut generate_pair = |margins: Cues<f64>| {
            let distances = margins.map(|margin| rng.random_range(0.5..1.5) - margin);
            Cues::from_fn(|cue| (f64::from(IDENTICAL_SCORES[cue]) - scales[cue] * distances[cue]) as i32)
        };
        let impostor = (0..IMPOSTOR_PAIR_COUNT).map(|_| generate_pair(Cues::splat(0.0))).collect();
        let genuine = (0..person_count).map(|person| (person, vec![generate_pair(margins)])).collect();
        ValidationScores { impostor, genuine }
    }

    #[test]
    fn secondary_cue_is_enabled_only_if_it_reduces_the_loss_significantly() {
        let select_cues = |person_count, informative_cues: Cues<bool>| {
            let margins = informative_cues.map(|is_informative| if is_informative { 0.5 } else { 0.0 });
            fit_fusion(&generate_scores(person_count, margins), Cues::splat(true))
                .weights
                .map(|weight| weight != 0)
        };
        let (primary_only, all_cues) = (Cues::only(PRIMARY_CUE), Cues::splat(true));
        for informative_cues in [primary_only, primary_only.with(Cue::Dvr, true), all_cues] {
            assert_eq!(select_cues(200, informative_cues), informative_cues);
        }
        assert_eq!(select_cues(9, all_cues), primary_only);
    }

    #[test]
    fn every_method_scores_identical_records_one_and_impostors_zero() {
        let scores = generate_scores(200, Cues::splat(0.5));
        for cues in iter_secondary_cues().map(Cues::only).chain([Cues::splat(true)]) {
            let fusion = fit_fusion(&scores, cues);
            assert_eq!(fusion.weights.map(|weight| weight != 0), cues);
            assert!((0..=1).contains(&(fusion.fuse_scores(IDENTICAL_SCORES) - SCORE_ONE)));
            let score_sum: i32 =
                scores.impostor.iter().map(|&cue_scores| fusion.fuse_scores(cue_scores)).sum();
            let mean = score_sum / IMPOSTOR_PAIR_COUNT;
            assert!(mean.abs() < SCORE_ONE / 50, "the mean impostor score is {mean}");
        }
    }
}
