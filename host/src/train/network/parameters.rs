//! A network's learned values.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::batch_norm::Moments;
use super::graph::{Activation, Graph, Layer};

/// One layer's parameters, or values of the same shape such as their gradients. Empty for a layer without
/// weights.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerParameters {
    /// Indexed by window row, window column, input channel (unless depthwise) and output channel.
    pub weights: Vec<f32>,
    /// Multiplies each output channel after normalisation.
    pub gain: Vec<f32>,
    /// Is added to each output channel after the gain.
    pub bias: Vec<f32>,
}

impl LayerParameters {
    /// Zeros in the shape of the parameters of `layer`.
    pub fn new_zeroed(layer: &Layer) -> Self {
        let channel_count = layer.activation.map_or(0, |_| layer.output_shape.channel_count);
        let [weights, gain, bias] =
            [layer.count_fan_in(), 1, 1].map(|count| vec![0.0; count * channel_count]);
        Self { weights, gain, bias }
    }

    /// The weights, the gains and the biases.
    pub fn get_groups(&self) -> [&[f32]; 3] {
        [&self.weights, &self.gain, &self.bias]
    }

    /// The weights, the gains and the biases.
    pub fn get_groups_mut(&mut self) -> [&mut [f32]; 3] {
        [&mut self.weights, &mut self.gain, &mut self.bias]
    }
}

/// A graph, with the parameters and the running moments of each layer.
#[derive(Clone, Debug)]
pub struct Network {
    /// The layers.
    pub graph: Graph,
    /// One entry for each layer.
    pub parameters: Vec<LayerParameters>,
    /// One entry for each layer, averaged over the recent batches.
    pub moments: Vec<Moments>,
}

impl Network {
    /// Initialises the weights from `seed`. Layers without normalisation are outputs, and start near zero.
    pub fn new(graph: Graph, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let initialise_layer = |layer: &Layer| {
            let mut parameters = LayerParameters::new_zeroed(layer);
            let factor = if layer.activation == Some(Activation::Bias) { 0.1 } else { 1.0 };
            let limit = factor * (3.0 / layer.count_fan_in() as f32).sqrt();
            parameters.weights.fill_with(|| rng.random_range(-limit..limit));
            parameters.gain.fill(1.0);
            parameters
        };
        let parameters: Vec<_> = graph.get_layers().iter().map(initialise_layer).collect();
        let moments = parameters.iter().map(|layer| Moments::new_identity(layer.gain.len())).collect();
        Self { graph, parameters, moments }
    }
}
