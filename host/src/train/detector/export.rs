//! Quantises the trained detector.

use passerby_core::detect::input::INPUT_ONE;

use super::architecture::build_graph;
use super::objective::DetectorObjective;
use crate::train::network::{Calibration, FixedScales, Network, Objective, TensorId, quantise_network};

/// Generated scenes that are rendered for calibration, and augmented images that are drawn from them.
const CALIBRATION_IMAGE_COUNT: usize = 128;
/// The value of one step of every head's output, which the node's decoder assumes.
const HEAD_SCALE: f32 = 1.0 / 16.0;

/// Returns the weights file of `network`.
pub fn export_weights(network: &Network) -> Vec<u8> {
    let (graph, heads) = build_graph(network.graph.get_shape(TensorId::INPUT));
    let mut objective = DetectorObjective::new(graph, heads, CALIBRATION_IMAGE_COUNT);
    objective.prepare_step(0);
    let calibration = Calibration::measure_tensors(network, CALIBRATION_IMAGE_COUNT, |index, input| {
        objective.load_shard(index, input);
    });
    quantise_network(network, &calibration, FixedScales { input: 1.0 / INPUT_ONE as f32, output: HEAD_SCALE })
}
