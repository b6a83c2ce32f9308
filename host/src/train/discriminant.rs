//! Finds the directions that maximise the ratio of total to within-person scatter.
//!
//! Both stages of the projection are a regularised discriminant analysis, as in XQDA (Liao et al.,
//! CVPR 2015): the leading generalised eigenvectors of the total and the within-person scatter.

use faer::{Mat, MatRef, Scale, Side};
use passerby_core::signature::{COMPONENT_COUNT, DIMENSION_COUNT, FEATURE_COUNT, STRIP_COUNT};

/// Each first-stage component is scaled by its eigenvalue raised to this power.
const EIGENVALUE_EXPONENT: f32 = 0.2;
/// The weight, in the second stage's total scatter, of the estimate that treats strips as independent.
const BLOCK_DIAGONAL_WEIGHT: f32 = 0.6;

/// The ridge added to each stage's within-person scatter, in units of that scatter's mean variance.
#[derive(Clone, Copy)]
pub struct Ridge {
    pub strip: f32,
    pub output: f32,
}

/// The projection before quantisation.
pub struct Discriminant {
    /// The first stage, which all strips share: `COMPONENT_COUNT` × `FEATURE_COUNT`.
    pub strip_weights: Mat<f32>,
    /// The second stage: `DIMENSION_COUNT` × `STRIP_COUNT * COMPONENT_COUNT`.
    pub output_weights: Mat<f32>,
}

impl Discriminant {
    /// Each column of `signatures` is a centred signature. Each column of `contrasts` is a difference
    /// between signatures of one person.
    pub fn fit(signatures: MatRef<f32>, contrasts: MatRef<f32>, ridge: Ridge) -> Self {
        let (total, within) = (compute_strip_scatter(signatures), compute_strip_scatter(contrasts));
        // Each feature's variance is itself an estimate, so its ridge grows only with the square root.
        let variance_floor = compute_mean_variance(&within) / 10.0;
        let prior: Vec<f32> =
            (0..FEATURE_COUNT).map(|index| (within[(index, index)] + variance_floor).sqrt()).collect();
        let (mut strip_weights, eigenvalues) =
            compute_leading_eigenvectors(&total, within, &prior, ridge.strip, COMPONENT_COUNT);
        // The second stage's ridge then has less effect on components with larger eigenvalues.
        for (mut row, eigenvalue) in strip_weights.row_iter_mut().zip(eigenvalues) {
            row *= Scale(libm::powf(eigenvalue, EIGENVALUE_EXPONENT));
        }

        // With few people the total scatter has low rank. The block-diagonal estimate restores it.
        let strip_total = &strip_weights * total * strip_weights.transpose();
        let mut total = compute_scatter(project_strips(&strip_weights, signatures).as_ref())
            * Scale(1.0 - BLOCK_DIAGONAL_WEIGHT);
        for offset in (0..STRIP_COUNT).map(|strip| strip * COMPONENT_COUNT) {
            let mut block = total.submatrix_mut(offset, offset, COMPONENT_COUNT, COMPONENT_COUNT);
            block += &strip_total * Scale(BLOCK_DIAGONAL_WEIGHT);
        }
        let within = compute_scatter(project_strips(&strip_weights, contrasts).as_ref());
        let (output_weights, _) = compute_leading_eigenvectors(
            &total,
            within,
            &[1.0; STRIP_COUNT * COMPONENT_COUNT],
            ridge.output,
            DIMENSION_COUNT,
        );
        Self { strip_weights, output_weights }
    }

    /// Applies both stages to each column of `signatures`.
    pub fn project_columns(&self, signatures: MatRef<f32>) -> Mat<f32> {
        &self.output_weights * project_strips(&self.strip_weights, signatures)
    }
}

fn project_strips(strip_weights: &Mat<f32>, signatures: MatRef<f32>) -> Mat<f32> {
    let mut components = Mat::zeros(STRIP_COUNT * COMPONENT_COUNT, signatures.ncols());
    for strip in 0..STRIP_COUNT {
        let strip_components = strip_weights * signatures.subrows(strip * FEATURE_COUNT, FEATURE_COUNT);
        components.subrows_mut(strip * COMPONENT_COUNT, COMPONENT_COUNT).copy_from(strip_components);
    }
    components
}

/// Returns the scatter matrix of one strip's features, averaged over the strips.
fn compute_strip_scatter(columns: MatRef<f32>) -> Mat<f32> {
    let scatters =
        (0..STRIP_COUNT).map(|strip| compute_scatter(columns.subrows(strip * FEATURE_COUNT, FEATURE_COUNT)));
    scatters.fold(Mat::zeros(FEATURE_COUNT, FEATURE_COUNT), |sum, scatter| sum + scatter)
        / Scale(STRIP_COUNT as f32)
}

fn compute_scatter(columns: MatRef<f32>) -> Mat<f32> {
    columns * columns.transpose() / Scale(columns.ncols().max(1) as f32)
}

/// The result is positive even if all signatures are identical.
fn compute_mean_variance(scatter: &Mat<f32>) -> f32 {
    scatter.diagonal().column_vector().sum() / scatter.nrows() as f32 + 1e-9
}

/// Returns the `count` leading generalised eigenvectors of `total` and `within`, as rows, and their
/// eigenvalues. The ridge on the diagonal of `within` is proportional to `prior`.
fn compute_leading_eigenvectors(
    total: &Mat<f32>,
    mut within: Mat<f32>,
    prior: &[f32],
    ridge: f32,
    count: usize,
) -> (Mat<f32>, Vec<f32>) {
    let size = prior.len();
    let prior_scale =
        (0..size).map(|index| within[(index, index)] / prior[index]).sum::<f32>() / size as f32 + 1e-9;
    for (index, prior) in prior.iter().enumerate() {
        within[(index, index)] += ridge * prior_scale * prior;
    }
    let cholesky = within.llt(Side::Lower).expect("the ridge makes `within` positive definite");
    let mut whitened = total.clone();
    cholesky.L().solve_lower_triangular_in_place(&mut whitened);
    cholesky.L().solve_lower_triangular_in_place(whitened.transpose_mut());
    let eigen = whitened.self_adjoint_eigen(Side::Lower).expect("`whitened` is finite and symmetric");
    let mut eigenvectors = eigen.U().reverse_cols().subcols(0, count).to_owned();
    cholesky.L().transpose().solve_upper_triangular_in_place(&mut eigenvectors);
    let eigenvalues =
        eigen.S().column_vector().iter().rev().take(count).map(|eigenvalue| eigenvalue.max(1e-3));
    (eigenvectors.transpose().to_owned(), eigenvalues.collect())
}
