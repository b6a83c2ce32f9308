//! The weights of one output channel, with batch normalisation folded in.

use passerby_core::nn::{Operation, Requantisation};

use super::scales::TensorEncoding;
use crate::train::network::Network;

const MULTIPLIER_ONE: f32 = (1 << Requantisation::MULTIPLIER_FRACTION_BITS) as f32;
const BIAS_ONE: f32 = (1 << Requantisation::BIAS_FRACTION_BITS) as f32;
const MAX_WEIGHT: f32 = i8::MAX as f32;

/// Computes `bias + Σ weight × input`.
pub struct Filter {
    /// Each weight with the input channel that it reads, in the order of the weights file.
    taps: Vec<(f32, usize)>,
    bias: f32,
}

impl Filter {
    /// The filter of each output channel of the layer at `index`. Empty for a layer without weights.
    pub fn fold_layer(network: &Network, index: usize) -> Vec<Self> {
        let (layer, parameters) = (&network.graph.get_layers()[index], &network.parameters[index]);
        let (gains, biases) = network.moments[index].compute_affine(&parameters.gain, &parameters.bias);
        let fold_channel = |channel: usize| {
            let get_input_channel = |tap| match layer.operation {
                Operation::Depthwise(_) => channel,
                _ => tap % layer.input_shape.channel_count,
            };
            let weights = parameters.weights[channel..].iter().step_by(gains.len()).enumerate();
            let taps =
                weights.map(|(tap, weight)| (weight * gains[channel], get_input_channel(tap))).collect();
            Self { taps, bias: biases[channel] }
        };
        (0..gains.len()).map(fold_channel).collect()
    }

    /// The least output scale at which the multiplier and the bias fit their 16 bits.
    pub fn compute_min_output_scale(&self, input: &TensorEncoding) -> f32 {
        /// Leaves room for the output's zero point, and for the rounding of the weights.
        const MAX_BIAS: f32 = 0.9 * i16::MAX as f32 / BIAS_ONE;
        const MAX_MULTIPLIER: f32 = i16::MAX as f32 / MULTIPLIER_ONE;
        let bias = self.bias - f32::from(input.zero_point) * self.iter_scaled_weights(input).sum::<f32>();
        (bias.abs() / MAX_BIAS).max(self.find_max_scaled_weight(input) / MAX_WEIGHT / MAX_MULTIPLIER)
    }

    /// Returns the integer parameters of `channel` of `output`.
    ///
    /// The multiplier is rounded first and determines the weights' step, so it adds no error. The bias cancels the
    /// mean error that rounding the weights causes on inputs with `input_means` (Nagel et al., ICCV 2019).
    pub fn quantise_weights(
        &self,
        input: &TensorEncoding,
        input_means: &[f32],
        output: &TensorEncoding,
        channel: usize,
    ) -> (Requantisation, Vec<i8>) {
        let output_scale = output.scales[channel];
        let min_step = self.find_max_scaled_weight(input) / MAX_WEIGHT;
        let multiplier = ((min_step / output_scale * MULTIPLIER_ONE).ceil() as i16).max(1);
        let step = f32::from(multiplier) / MULTIPLIER_ONE * output_scale;
        let weights: Vec<_> =
            self.iter_scaled_weights(input).map(|weight| (weight / step).round() as i8).collect();

        let compute_mean_error = |(&(weight, channel), &quantised): (&(f32, usize), &i8)| {
            let mean_code = input_means[channel] / input.scales[channel] + f32::from(input.zero_point);
            weight * input_means[channel] - step * f32::from(quantised) * mean_code
        };
        let bias = self.bias + self.taps.iter().zip(&weights).map(compute_mean_error).sum::<f32>();
        // Requantisation rounds down, so half an output step is added.
        let bias = (bias / output_scale + f32::from(output.zero_point) + 0.5) * BIAS_ONE;
        (Requantisation::new(multiplier, bias.round() as i16), weights)
    }

    /// The change of the output for one step of each input.
    fn iter_scaled_weights(&self, input: &TensorEncoding) -> impl Iterator<Item = f32> {
        self.taps.iter().map(|&(weight, channel)| weight * input.scales[channel])
    }

    fn find_max_scaled_weight(&self, input: &TensorEncoding) -> f32 {
        self.iter_scaled_weights(input).map(f32::abs).fold(0.0, f32::max)
    }
}
