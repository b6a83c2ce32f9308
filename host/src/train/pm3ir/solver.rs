//! The ranking and selection steps (Eq. 7 and 8).
//!
//! Every sum runs in a fixed order on one thread, so the same bags give the same bits on any machine.

use std::array::from_fn;

use passerby_core::describe::dvr::{FRAGMENT_LEN, Weights};

use super::bags::{Bag, Instance};

type Vector = [f32; FRAGMENT_LEN];

/// Limits on the rounds of ranking and selection, the Newton steps in a round, and the conjugate gradient
/// iterations in a step.
const MAX_ROUNDS: usize = 3;
const MAX_NEWTON_STEPS: usize = 6;
const MAX_CONJUGATE_GRADIENT_ITERATIONS: usize = 20;
/// The number of step lengths, each half of the last, that the backtracking line search tries.
const MAX_LINE_SEARCH_STEPS: i32 = 8;
/// The ranking step ends when the objective decreases by less than this fraction.
const OBJECTIVE_TOLERANCE: f32 = 0.05;
/// Conjugate gradient iteration ends when the squared residual is this fraction of its initial value.
const RESIDUAL_TOLERANCE: f32 = 0.05;

/// The constraint on the weights, and the prior towards which they are regularised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Variant {
    /// Non-positive weights, regularised towards the unweighted L1 distance
    #[default]
    Constrained,
    /// As in the paper: weights of either sign, regularised towards zero
    Published,
}

impl Variant {
    fn get_prior(self) -> f32 {
        match self {
            Self::Constrained => -1.0,
            Self::Published => 0.0,
        }
    }

    fn get_upper_bound(self) -> f32 {
        match self {
            Self::Constrained => 0.0,
            Self::Published => f32::INFINITY,
        }
    }
}

/// Minimises ½‖w − prior‖² + C·Σ max(0, 1 − w·(y⁺ − y⁻))² over w and the selection of each bag's y⁺.
pub struct Solver<'a> {
    bags: &'a [Bag<'a>],
    variant: Variant,
    /// The margin of 1, in the instances' units: the standard deviation of the negatives' L1 norms.
    margin: f32,
    /// Y·v for a uniform v: the mean of each bag's positives.
    mean_positives: Vec<Vector>,
    /// Y·v: each bag's selected instance.
    selected_positives: Vec<Vector>,
    weights: Vector,
}

/// The ranking objective at one weight vector.
struct Objective {
    value: f32,
    /// The margin violation of each negative, in bag order.
    slacks: Vec<f32>,
}

impl<'a> Solver<'a> {
    pub fn new(bags: &'a [Bag], variant: Variant) -> Self {
        let iter_norms = || {
            iter_negatives(bags)
                .map(|negative| f64::from(compute_dot_product(&to_vector(negative), &[1.0; FRAGMENT_LEN])))
        };
        let negative_count = iter_negatives(bags).count().max(1) as f64;
        let mean = iter_norms().sum::<f64>() / negative_count;
        let variance = iter_norms().map(|norm| (norm - mean) * (norm - mean)).sum::<f64>() / negative_count;
        let compute_mean_positive = |bag: &Bag| {
            let (mut sum, scale) = ([0.0; FRAGMENT_LEN], 1.0 / bag.iter_positives().count() as f32);
            bag.iter_positives().for_each(|positive| add_scaled(&mut sum, scale, &to_vector(&positive)));
            sum
        };
        let mean_positives: Vec<_> = bags.iter().map(compute_mean_positive).collect();
        Self {
            bags,
            variant,
            margin: variance.sqrt().max(1.0) as f32,
            selected_positives: mean_positives.clone(),
            mean_positives,
            weights: [variant.get_prior(); FRAGMENT_LEN],
        }
    }

    /// Alternates the ranking and selection steps. `normalised_loss_weight` is C, scaled so that it weights
    /// the mean loss of a pair of tracks against the mean square of the weights.
    pub fn solve(&mut self, normalised_loss_weight: f32) -> Weights {
        let bags_per_negative = self.bags.len() as f32 / iter_negatives(self.bags).count().max(1) as f32;
        let loss_weight =
            normalised_loss_weight * bags_per_negative * FRAGMENT_LEN as f32 / (self.margin * self.margin);
        // The previous weights are a warm start. The previous selection is reset, as it would be a fixed point.
        self.selected_positives.clone_from(&self.mean_positives);
        for _ in 0..MAX_ROUNDS {
            self.optimise_weights(loss_weight);
            if !self.select_positives() {
                break;
            }
        }
        quantise_weights(&self.weights)
    }

    /// The selection step. The optimum of its linear program is a vertex: the highest-scoring instance of
    /// each bag. Returns whether any selection changed.
    fn select_positives(&mut self) -> bool {
        let mut has_changed = false;
        for (bag, selected) in self.bags.iter().zip(&mut self.selected_positives) {
            let scored = bag
                .iter_positives()
                .map(|positive| (compute_dot_product(&self.weights, &to_vector(&positive)), positive));
            if let Some((_, best)) = scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
                has_changed |= std::mem::replace(selected, to_vector(&best)) != *selected;
            }
        }
        has_changed
    }

    /// The ranking step: projected Newton's method on the weights whose bound is inactive.
    fn optimise_weights(&mut self, loss_weight: f32) {
        let (prior, upper_bound) = (self.variant.get_prior(), self.variant.get_upper_bound());
        let mut objective = self.evaluate_objective(&self.weights, loss_weight);
        for _ in 0..MAX_NEWTON_STEPS {
            let violation_sum = self.sum_violations(&objective, |slack, _, _| slack);
            let descent: Vector =
                from_fn(|k| 2.0 * loss_weight * violation_sum[k] - (self.weights[k] - prior));
            let free_mask: Vector = from_fn(|k| f32::from(self.weights[k] < upper_bound || descent[k] < 0.0));
            let step = solve_conjugate_gradient(from_fn(|k| free_mask[k] * descent[k]), |direction| {
                let curvature = self.sum_violations(&objective, |_, positive, negative| {
                    compute_dot_product(direction, &from_fn(|k| positive[k] - negative[k]))
                });
                from_fn(|k| free_mask[k] * (direction[k] + 2.0 * loss_weight * curvature[k]))
            });
            let mut line_search = (0..MAX_LINE_SEARCH_STEPS).map(|halving_count| {
                let weights =
                    from_fn(|k| (self.weights[k] + step[k] / (1 << halving_count) as f32).min(upper_bound));
                (self.evaluate_objective(&weights, loss_weight), weights)
            });
            let Some((improved, weights)) =
                line_search.find(|(candidate, _)| candidate.value < objective.value)
            else {
                return;
            };
            self.weights = weights;
            if improved.value > (1.0 - OBJECTIVE_TOLERANCE) * objective.value {
                return;
            }
            objective = improved;
        }
    }

    fn evaluate_objective(&self, weights: &Vector, loss_weight: f32) -> Objective {
        let mut slacks = Vec::new();
        for (bag, positive) in self.bags.iter().zip(&self.selected_positives) {
            let base_slack = self.margin - compute_dot_product(weights, positive);
            let compute_slack =
                |negative| (base_slack + compute_dot_product(weights, &to_vector(negative))).max(0.0);
            slacks.extend(bag.negatives.iter().map(compute_slack));
        }
        let loss: f64 = slacks.iter().map(|&slack| f64::from(slack * slack)).sum();
        let deviation = weights.map(|weight| weight - self.variant.get_prior());
        Objective {
            value: compute_dot_product(&deviation, &deviation) / 2.0 + loss_weight * loss as f32,
            slacks,
        }
    }

    /// Returns Σ `compute_factor(slack, y⁺, y⁻)`·(y⁺ − y⁻) over the negatives that violate the margin.
    fn sum_violations(
        &self,
        objective: &Objective,
        compute_factor: impl Fn(f32, &Vector, &Vector) -> f32,
    ) -> Vector {
        let (mut sum, mut slacks) = ([0.0; FRAGMENT_LEN], objective.slacks.iter());
        for (bag, positive) in self.bags.iter().zip(&self.selected_positives) {
            let mut factor_sum = 0.0;
            for (negative, &slack) in bag.negatives.iter().zip(&mut slacks).filter(|(_, slack)| **slack > 0.0)
            {
                let negative = to_vector(negative);
                let factor = compute_factor(slack, positive, &negative);
                add_scaled(&mut sum, -factor, &negative);
                factor_sum += factor;
            }
            add_scaled(&mut sum, factor_sum, positive);
        }
        sum
    }
}

fn iter_negatives<'a>(bags: &'a [Bag]) -> impl Iterator<Item = &'a Instance> {
    bags.iter().flat_map(|bag| &bag.negatives)
}

/// Approximately solves `apply_matrix(x) = target`, for a symmetric positive definite matrix.
fn solve_conjugate_gradient(target: Vector, apply_matrix: impl Fn(&Vector) -> Vector) -> Vector {
    let (mut solution, mut residual, mut direction) = ([0.0; FRAGMENT_LEN], target, target);
    let mut squared_residual = compute_dot_product(&residual, &residual);
    let tolerance = RESIDUAL_TOLERANCE * squared_residual;
    for _ in 0..MAX_CONJUGATE_GRADIENT_ITERATIONS {
        if squared_residual <= tolerance {
            break;
        }
        let product = apply_matrix(&direction);
        let step_length = squared_residual / compute_dot_product(&direction, &product);
        add_scaled(&mut solution, step_length, &direction);
        add_scaled(&mut residual, -step_length, &product);
        let residual_ratio = compute_dot_product(&residual, &residual) / squared_residual;
        direction = from_fn(|k| residual[k] + residual_ratio * direction[k]);
        squared_residual *= residual_ratio;
    }
    solution
}

/// Scales the largest magnitude to [`Weights::ONE`], which changes no ranking. All-zero `weights` give
/// [`Weights::UNIFORM`].
fn quantise_weights(weights: &Vector) -> Weights {
    let max_magnitude = weights.iter().fold(0.0, |max_magnitude, weight| weight.abs().max(max_magnitude));
    if max_magnitude == 0.0 {
        return Weights::UNIFORM;
    }
    Weights(weights.map(|weight| (weight / max_magnitude * Weights::ONE as f32).round() as i8))
}

#[inline(always)]
fn to_vector(instance: &Instance) -> Vector {
    let mut vector = [0.0; FRAGMENT_LEN];
    vector.iter_mut().zip(instance).for_each(|(element, &value)| *element = value.into());
    vector
}

#[inline(always)]
fn add_scaled(sum: &mut Vector, factor: f32, vector: &Vector) {
    sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += factor * value);
}

/// Uses one accumulator per lane, so that the compiler can vectorise the loop.
#[inline(always)]
fn compute_dot_product(a: &Vector, b: &Vector) -> f32 {
    const LANE_COUNT: usize = 20;
    const { assert!(FRAGMENT_LEN.is_multiple_of(LANE_COUNT)) };
    let mut sums = [0.0; LANE_COUNT];
    for (a, b) in a.as_chunks::<LANE_COUNT>().0.iter().zip(b.as_chunks::<LANE_COUNT>().0) {
        (0..LANE_COUNT).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::train::gait::GaitAnalysis;
    use crate::train::pm3ir::bags::{build_bags, compute_instance};
    use crate::train::pm3ir::fixtures::{generate_gaits, label_gaits};

    fn build_two_camera_bags(gaits: &[GaitAnalysis]) -> Vec<Bag<'_>> {
        build_bags(&label_gaits(gaits, 2), &mut ChaCha8Rng::seed_from_u64(0))
    }

    #[test]
    fn selection_step_finds_the_informative_pairs() {
        let gaits = generate_gaits(60, 2, 3, 1);
        let bags = build_two_camera_bags(&gaits);
        let compute_expected = |pair: &[GaitAnalysis]| {
            to_vector(&compute_instance(&pair[0].selected[0].fragment, &pair[1].selected[0].fragment))
        };
        for variant in [Variant::Constrained, Variant::Published] {
            let mut solver = Solver::new(&bags, variant);
            solver.solve(0.25);
            let selections = gaits.chunks(2).zip(&solver.selected_positives);
            let correct_count =
                selections.filter(|(pair, selected)| compute_expected(pair) == **selected).count();
            assert_eq!(correct_count, 60, "{variant:?}");
        }
    }

    #[test]
    fn ranking_step_converges_to_the_optimum_of_equation_8() {
        let gaits = generate_gaits(8, 2, 2, 2);
        let bags = build_two_camera_bags(&gaits);
        for variant in [Variant::Constrained, Variant::Published] {
            let (mut solver, loss_weight) = (Solver::new(&bags, variant), 1e-5);
            let initial = solver.evaluate_objective(&solver.weights, loss_weight).value;
            solver.optimise_weights(loss_weight);

            // The reference solution: projected gradient descent with a small step.
            let mut weights = [variant.get_prior(); FRAGMENT_LEN];
            for _ in 0..2000 {
                let mut gradient = weights.map(|weight| weight - variant.get_prior());
                for (bag, positive) in bags.iter().zip(&solver.selected_positives) {
                    for negative in &bag.negatives {
                        let difference = from_fn(|k| positive[k] - f32::from(negative[k]));
                        let slack = (solver.margin - compute_dot_product(&weights, &difference)).max(0.0);
                        add_scaled(&mut gradient, -2.0 * loss_weight * slack, &difference);
                    }
                }
                weights = from_fn(|k| (weights[k] - 0.004 * gradient[k]).min(variant.get_upper_bound()));
            }
            let [actual, expected] = [solver.weights, weights]
                .map(|weights| solver.evaluate_objective(&weights, loss_weight).value);
            assert!(
                expected < initial / 2.0 && actual < 1.02 * expected,
                "{variant:?}: the objective went from {initial} to {actual}; expected {expected}"
            );
        }
    }
}
