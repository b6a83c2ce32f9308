//! The states that a node's background model can be in.

use super::random::Sampler;
use super::raster::Canvas;

/// Renders a background model at time zero, with its typical errors.
///
/// `render_at` draws the scene at a time in seconds, with or without its moving actors. `previous` is the
/// frame of the previous inference.
pub fn render_background_model(
    sampler: &mut Sampler,
    previous: &Canvas,
    render_at: impl Fn(f32, bool) -> Canvas,
) -> Canvas {
    /// A time before any actor has arrived.
    const DISTANT_TIME: f32 = -20.0;
    let mut model = if sampler.sample_bool(0.55) {
        render_at(DISTANT_TIME, false)
    } else {
        // The model starts as a copy of one frame, with the people who were in it.
        render_at(-sampler.sample_log_uniform(0.15, 4.0), true)
    };
    // Later frames leave faded copies of people, and trails behind them.
    if sampler.sample_bool(0.35) {
        let ghosts = render_at(-sampler.sample_log_uniform(0.25, 2.0), true);
        move_towards(&mut model, &ghosts, sampler.sample_log_uniform(0.03, 0.3));
    }
    if sampler.sample_bool(0.3) {
        move_towards(&mut model, previous, sampler.sample_log_uniform(0.02, 0.2));
    }
    model
}

/// Moves each value of `model` towards that of `frame` by at most `max_step`, as a running median does.
fn move_towards(model: &mut Canvas, frame: &Canvas, max_step: f32) {
    for (value, target) in model.pixels.as_flattened_mut().iter_mut().zip(frame.pixels.as_flattened()) {
        *value += (target - *value).clamp(-max_step, max_step);
    }
}
