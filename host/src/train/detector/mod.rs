//! Trains the built-in person detector on generated scenes.

mod architecture;
mod export;
mod loss;
mod objective;
mod recipe;

use std::num::NonZeroUsize;

pub use self::recipe::DEFAULT_STEP_COUNT;
use crate::io::progress;

/// The reported loss is the mean over this many last steps.
const LOSS_WINDOW_STEPS: usize = 100;

/// Trains for `step_count` steps. Returns the weights file, and the final training loss.
pub fn train_detector(step_count: NonZeroUsize) -> (Vec<u8>, f32) {
    let (mut trainer, mut objective) = recipe::prepare_training(step_count.get());
    let steps = std::iter::from_fn(|| trainer.run_step(&mut objective));
    let losses: Vec<_> = progress::create_bar("training", step_count.get()).wrap_iter(steps).collect();
    let last_losses = &losses[losses.len().saturating_sub(LOSS_WINDOW_STEPS)..];
    (
        export::export_weights(trainer.get_network()),
        last_losses.iter().sum::<f32>() / last_losses.len() as f32,
    )
}
