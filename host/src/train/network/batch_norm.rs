//! The per-channel step after a weighted sum: normalisation, gain, bias and ReLU.
//!
//! Per-channel values are repeated for every column, so that the inner loops cover whole rows.

use multiversion::multiversion;

use super::graph::Shape;
use super::matrix::sum_rows;

const VARIANCE_EPSILON: f32 = 1e-5;

/// The mean and variance of each channel's weighted sums.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moments {
    /// Indexed by channel.
    pub mean: Vec<f32>,
    /// Indexed by channel.
    pub variance: Vec<f32>,
}

impl Moments {
    /// Moments under which normalisation changes nothing.
    pub fn new_identity(channel_count: usize) -> Self {
        Self { mean: vec![0.0; channel_count], variance: vec![1.0 - VARIANCE_EPSILON; channel_count] }
    }

    /// Moves each value by `fraction` of its difference from `target`.
    pub fn move_towards(&mut self, target: &Self, fraction: f32) {
        let values = self.mean.iter_mut().chain(&mut self.variance);
        for (value, target) in values.zip(target.mean.iter().chain(&target.variance)) {
            *value += fraction * (target - *value);
        }
    }

    /// The `(scale, offset)` of each channel that combine normalisation with `gain` and `bias`.
    pub fn compute_affine(&self, gain: &[f32], bias: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let compute_channel = |channel: usize| {
            let scale = gain[channel] * self.compute_inverse_deviation(channel);
            (scale, bias[channel] - scale * self.mean[channel])
        };
        (0..gain.len()).map(compute_channel).unzip()
    }

    fn compute_inverse_deviation(&self, channel: usize) -> f32 {
        1.0 / (self.variance[channel] + VARIANCE_EPSILON).sqrt()
    }
}

/// Measures the moments of a batch of weighted `sums`.
#[multiversion(targets("x86_64+avx2"))]
pub fn measure_moments(shape: Shape, sums: &[f32]) -> Moments {
    let row_length = shape.count_row_values();
    let (mut totals, mut square_totals) = (vec![0.0; row_length], vec![0.0; row_length]);
    for row in sums.chunks_exact(row_length) {
        for ((total, square_total), sum) in totals.iter_mut().zip(&mut square_totals).zip(row) {
            *total += sum;
            *square_total += sum * sum;
        }
    }
    let pixel_count = (sums.len() / shape.channel_count) as f32;
    let totals =
        sum_rows(&totals, shape.channel_count).into_iter().zip(sum_rows(&square_totals, shape.channel_count));
    let to_moments = |(total, square_total): (f32, f32)| {
        let mean = total / pixel_count;
        (mean, (square_total / pixel_count - mean * mean).max(0.0))
    };
    let (mean, variance) = totals.map(to_moments).unzip();
    Moments { mean, variance }
}

/// Writes `max(scale × sum + offset, minimum)` for a batch.
#[multiversion(targets("x86_64+avx2"))]
pub fn run_forward(
    shape: Shape,
    (scale, offset): (&[f32], &[f32]),
    minimum: f32,
    sums: &[f32],
    output: &mut [f32],
) {
    let (scale, offset) = (scale.repeat(shape.width), offset.repeat(shape.width));
    for (sums, output) in sums.chunks_exact(scale.len()).zip(output.chunks_exact_mut(scale.len())) {
        for (((output, sum), scale), offset) in output.iter_mut().zip(sums).zip(&scale).zip(&offset) {
            let value = scale * sum + offset;
            *output = if value > minimum { value } else { minimum };
        }
    }
}

/// Applies the derivative of the clamp at `minimum` to `gradient`, and returns the gradients of the gain and
/// the bias.
#[multiversion(targets("x86_64+avx2"))]
pub fn compute_parameter_gradients(
    shape: Shape,
    moments: &Moments,
    minimum: f32,
    (sums, output): (&[f32], &[f32]),
    gradient: &mut [f32],
) -> (Vec<f32>, Vec<f32>) {
    let row_length = shape.count_row_values();
    let (mut product_totals, mut totals) = (vec![0.0; row_length], vec![0.0; row_length]);
    let rows = sums.chunks_exact(row_length).zip(output.chunks_exact(row_length));
    for (gradient, (sums, output)) in gradient.chunks_exact_mut(row_length).zip(rows) {
        let columns = product_totals.iter_mut().zip(&mut totals).zip(sums.iter().zip(output));
        for (gradient, ((product_total, total), (sum, &output))) in gradient.iter_mut().zip(columns) {
            *gradient = f32::from_bits(gradient.to_bits() & if output > minimum { u32::MAX } else { 0 });
            *product_total += *gradient * sum;
            *total += *gradient;
        }
    }
    let bias_gradient = sum_rows(&totals, shape.channel_count);
    let mut gain_gradient = sum_rows(&product_totals, shape.channel_count);
    for (channel, value) in gain_gradient.iter_mut().enumerate() {
        *value = (*value - moments.mean[channel] * bias_gradient[channel])
            * moments.compute_inverse_deviation(channel);
    }
    (gain_gradient, bias_gradient)
}

/// Turns `gradient` from that of the normalised values into that of the weighted `sums`.
///
/// `parameter_gradients` (gain, bias) is present if `moments` were measured on this batch, and so depend on
/// `sums`.
#[multiversion(targets("x86_64+avx2"))]
pub fn propagate_gradient(
    shape: Shape,
    moments: &Moments,
    gain: &[f32],
    parameter_gradients: Option<(&[f32], &[f32])>,
    sums: &[f32],
    gradient: &mut [f32],
) {
    let pixel_count = (sums.len() / shape.channel_count) as f32;
    let compute_coefficients = |channel: usize| {
        let inverse_deviation = moments.compute_inverse_deviation(channel);
        let scale = gain[channel] * inverse_deviation;
        let (gain_gradient, bias_gradient) =
            parameter_gradients.map_or((0.0, 0.0), |(gain, bias)| (gain[channel], bias[channel]));
        let slope = -scale * gain_gradient * inverse_deviation / pixel_count;
        (scale, slope, -scale * bias_gradient / pixel_count - slope * moments.mean[channel])
    };
    let (scale, slope, offset): (Vec<_>, Vec<_>, Vec<_>) =
        (0..shape.channel_count).map(compute_coefficients).collect();
    let [scale, slope, offset] = [scale, slope, offset].map(|values| values.repeat(shape.width));
    for (gradient, sums) in gradient.chunks_exact_mut(scale.len()).zip(sums.chunks_exact(scale.len())) {
        for ((gradient, sum), ((scale, slope), offset)) in
            gradient.iter_mut().zip(sums).zip(scale.iter().zip(&slope).zip(&offset))
        {
            *gradient = scale * *gradient + slope * sum + offset;
        }
    }
}
