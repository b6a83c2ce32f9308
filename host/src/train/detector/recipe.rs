//! Every setting of the detector's training but its length.

use passerby_core::detect::input::INPUT_CHANNEL_COUNT;

use super::architecture::{HEAD_CHANNEL_COUNT, build_graph};
use super::objective::DetectorObjective;
use crate::train::network::{Network, Shape, Trainer, TrainingSchedule};

/// The number of steps behind the built-in weights.
pub const DEFAULT_STEP_COUNT: usize = 28_000;

/// The network is fully convolutional, so it trains on crops that are smaller than a frame.
const CROP_SHAPE: Shape = Shape { height: 104, width: 144, channel_count: INPUT_CHANNEL_COUNT };
/// Each cell starts with a score of 0.02, and a box that is 2 strides wide and 5.3 tall.
const INITIAL_HEAD_BIAS: [f32; HEAD_CHANNEL_COUNT] = [-4.0, 0.0, 0.0, 1.0, 2.4];
/// With 16 images a step, each scene is used 8 times on average.
const SCENES_PER_STEP: usize = 2;

/// A trainer for a run of `step_count` steps, and the objective to pass to each [`Trainer::run_step`].
pub fn prepare_training(step_count: usize) -> (Trainer, DetectorObjective) {
    let (graph, heads) = build_graph(CROP_SHAPE);
    let mut network = Network::new(graph.clone(), 0);
    for head in heads {
        network.parameters[head.tensor.0 - 1].bias.copy_from_slice(&INITIAL_HEAD_BIAS);
    }
    let schedule = TrainingSchedule {
        step_count,
        shards_per_step: 2,
        images_per_shard: 8,
        peak_learning_rate: 0.008,
        weight_decay: 0.03,
    };
    (Trainer::new(network, schedule), DetectorObjective::new(graph, heads, SCENES_PER_STEP))
}
