//! Converts a trained [`Network`] to the int8 weights file that [`passerby_core::nn`] runs.
//!
//! Every channel of every tensor has its own scale, which is folded into the weights that read it. Tensors that
//! are added, upsampled or pooled share their scales, so those layers need no requantisation.

mod calibration;
mod filter;
mod scales;
#[cfg(test)]
mod tests;

use passerby_core::nn::{self, Operation};

pub use self::calibration::Calibration;
use self::filter::Filter;
pub use self::scales::FixedScales;
use self::scales::TensorEncoding;
use super::parameters::Network;

/// Returns the weights file of `network`.
pub fn quantise_network(network: &Network, calibration: &Calibration, fixed_scales: FixedScales) -> Vec<u8> {
    let layers = network.graph.get_layers();
    let filters: Vec<_> = (0..layers.len()).map(|index| Filter::fold_layer(network, index)).collect();
    let encodings = TensorEncoding::choose_encodings(&network.graph, &filters, calibration, fixed_scales);

    let mut quantised_layers = Vec::new();
    let mut parameters = vec![(Vec::new(), Vec::new()); layers.len()];
    for (index, (layer, (requantisations, weights))) in layers.iter().zip(&mut parameters).enumerate() {
        let (input, output) = (&encodings[layer.input.0], &encodings[index + 1]);
        let zero_point = match layer.operation {
            Operation::Add(addend) => input.zero_point.min(encodings[addend.0].zero_point),
            _ => input.zero_point,
        };
        let header = nn::Layer::new(layer.operation, layer.input, layer.output_shape.channel_count);
        let header = nn::Layer { zero_point, fan_in: layer.count_fan_in(), ..header };
        let (row_count, padded_row_len) = header.get_filter_layout();
        for (channel, filter) in filters[index].iter().enumerate() {
            let input_means = &calibration.get_statistics(layer.input).means;
            let (requantisation, values) = filter.quantise_weights(input, input_means, output, channel);
            requantisations.push(requantisation);
            for row in values.chunks_exact(values.len() / row_count) {
                weights.extend(row.iter().copied().chain(std::iter::repeat(0)).take(padded_row_len));
            }
        }
        quantised_layers.push(nn::Layer { requantisations, weights, ..header });
    }
    let mut file = Vec::new();
    nn::emit_weights(encodings[0].scales.len(), &quantised_layers, &mut file);
    file
}
