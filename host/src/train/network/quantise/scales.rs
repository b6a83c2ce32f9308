//! Chooses how each tensor's bytes encode its values.

use passerby_core::nn::{Operation, TensorId};

use super::calibration::Calibration;
use super::filter::Filter;
use crate::train::network::graph::{Activation, Graph, Layer};

/// Keeps a channel that is always zero from dividing by zero.
const MIN_SCALE: f32 = 1e-9;

/// The scales that the caller of the network relies on. Both zero points are 0.
#[derive(Clone, Copy, Debug)]
pub struct FixedScales {
    /// The value of one step of the input, which only layers with weights may read.
    pub input: f32,
    /// The value of one step of each output, which must come from a layer with weights and no ReLU.
    pub output: f32,
}

/// A byte `code` of one tensor stands for `scales[channel] × (code − zero_point)`.
pub struct TensorEncoding {
    pub scales: Vec<f32>,
    pub zero_point: i8,
}

impl TensorEncoding {
    /// The encoding of each tensor: the least scales that cover the calibrated ranges, agree across layers without
    /// weights, and let the parameters of `filters` fit.
    ///
    /// # Panics
    /// If `graph` breaks a condition of [`FixedScales`].
    pub fn choose_encodings(
        graph: &Graph,
        filters: &[Vec<Filter>],
        calibration: &Calibration,
        fixed: FixedScales,
    ) -> Vec<Self> {
        let layers = graph.get_layers();
        let is_output = |tensor| !layers.iter().flat_map(iter_inputs).any(|input| input.0 == tensor);
        let input_channel_count = graph.get_shape(TensorId::INPUT).channel_count;
        let mut encodings = vec![Self { scales: vec![fixed.input; input_channel_count], zero_point: 0 }];
        for (layer, tensor) in layers.iter().zip(1..) {
            let is_non_negative = match layer.activation {
                Some(activation) => activation == Activation::BatchNormRelu,
                None => iter_inputs(layer).all(|input| encodings[input.0].zero_point < 0),
            };
            let zero_point = if is_non_negative { i8::MIN } else { 0 };
            let step_count = f32::from(i8::MAX) - f32::from(zero_point);
            let magnitudes = &calibration.get_statistics(TensorId(tensor)).max_magnitudes;
            let mut scales: Vec<_> =
                magnitudes.iter().map(|magnitude| (magnitude / step_count).max(MIN_SCALE)).collect();
            if is_output(tensor) {
                assert!(
                    layer.activation.is_some() && !is_non_negative,
                    "output tensor {tensor} needs weights and no ReLU"
                );
                scales.fill(fixed.output);
            }
            encodings.push(Self { scales, zero_point });
        }

        // Each sweep carries a larger scale at least one layer back along a chain of shared scales.
        for _ in layers {
            for ((layer, filters), tensor) in
                layers.iter().zip(filters).zip(1..).filter(|&(_, tensor)| !is_output(tensor))
            {
                let (earlier, later) = encodings.split_at_mut(tensor);
                for (scale, filter) in later[0].scales.iter_mut().zip(filters) {
                    *scale = scale.max(filter.compute_min_output_scale(&earlier[layer.input.0]));
                }
                for input in iter_inputs(layer).filter(|_| filters.is_empty()) {
                    assert_ne!(
                        input,
                        TensorId::INPUT,
                        "layer {} reads the input, so it needs weights",
                        tensor - 1
                    );
                    for (scale, input_scale) in later[0].scales.iter_mut().zip(&mut earlier[input.0].scales) {
                        *scale = scale.max(*input_scale);
                        *input_scale = *scale;
                    }
                }
            }
        }
        encodings
    }
}

fn iter_inputs(layer: &Layer) -> impl Iterator<Item = TensorId> {
    let addend = if let Operation::Add(addend) = layer.operation { Some(addend) } else { None };
    std::iter::once(layer.input).chain(addend)
}
