//! Generated scenes that train the detector. No real image is involved.
//!
//! A scene is a backdrop, and people and props in three dimensions in front of a pinhole camera. It is drawn
//! at several times, for the current frame, the previous frame and the background model, and each drawing
//! passes through a simulated sensor. The built-in weights depend on every random value here, and on their
//! order.

mod annotation;
mod backdrop;
mod background;
mod figure;
mod noise;
mod props;
mod random;
mod raster;
mod sensor;
mod solid;
mod viewpoint;
mod world;

pub use self::annotation::Annotation;
pub use self::random::Sampler;
use self::raster::Canvas;
use self::sensor::{Disturbance, Sensor};
use self::world::World;

/// The fraction of the scenes whose people are two flat rectangles, as in test patterns.
const SCHEMATIC_PROBABILITY: f32 = 0.02;
/// The fraction of the scenes with a moving shadow, a moving light or foliage.
const DISTURBANCE_PROBABILITY: f32 = 0.35;
/// The fraction of the scenes that are a node's first frame.
const FIRST_FRAME_PROBABILITY: f32 = 0.03;

/// Pixels in rows from the top.
pub type RgbImage = Vec<[u8; 3]>;

/// What the detector sees at one instant, and the people in it.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingScene {
    /// The frame that the annotations describe.
    pub current: RgbImage,
    /// The frame of the previous inference.
    pub previous: RgbImage,
    /// The background model, with the errors that it has on a node.
    pub background: RgbImage,
    /// Every person in front of the camera, including those who are occluded or outside the image.
    pub annotations: Vec<Annotation>,
}

impl TrainingScene {
    /// The scene with this `seed`, `size[0]` pixels wide and `size[1]` tall.
    ///
    /// # Panics
    /// Unless both sides are from 1 to 383 pixels.
    pub fn render(seed: u64, size: [usize; 2]) -> Self {
        let sampler = &mut Sampler::new(seed);
        let is_schematic = sampler.sample_bool(SCHEMATIC_PROBABILITY);
        let (world, sensor) = (World::sample(sampler, size, is_schematic), Sensor::sample(sampler));
        let is_backdrop_flat = sampler.sample_bool(if is_schematic { 0.6 } else { 0.01 });
        let backdrop = if is_backdrop_flat {
            let colour = sampler.sample_colour(0.2, 0.9);
            Canvas::from_fn(size, |_| colour)
        } else {
            backdrop::render_backdrop(sampler, &world.viewpoint)
        };
        let disturbance =
            sampler.sample_bool(DISTURBANCE_PROBABILITY).then(|| Disturbance::sample(sampler, size));
        let render_at = |time: f32, has_moving_actors: bool| {
            let mut canvas = backdrop.clone();
            let annotations = world.render(&mut canvas, time, has_moving_actors);
            disturbance.iter().for_each(|disturbance| disturbance.apply_to(&mut canvas, time));
            (canvas, annotations)
        };

        let (current, annotations) = render_at(0.0, true);
        // In the first frame, the previous frame and the background are that frame.
        if sampler.sample_bool(FIRST_FRAME_PROBABILITY) {
            let current = sensor.capture_image(sampler, &current, 1.0, false);
            return Self { previous: current.clone(), background: current.clone(), current, annotations };
        }
        let previous = render_at(-sampler.sample_uniform(0.1, 0.29), true).0;
        let background =
            background::render_background_model(sampler, &previous, |time, has_moving_actors| {
                render_at(time, has_moving_actors).0
            });
        // The exposure differs slightly between frames, and sometimes greatly from that of the background.
        let gain_limits = [0.01, if sampler.sample_bool(0.1) { 0.3 } else { 0.05 }];
        let [previous_gain, background_gain] = gain_limits.map(|limit| 1.0 + sampler.sample_offset(limit));
        Self {
            current: sensor.capture_image(sampler, &current, 1.0, false),
            previous: sensor.capture_image(sampler, &previous, previous_gain, true),
            background: sensor.capture_image(sampler, &background, background_gain, true),
            annotations,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: [usize; 2] = [160, 120];

    #[test]
    fn seed_determines_the_scene() {
        let scene = TrainingScene::render(1, SIZE);
        assert!(scene == TrainingScene::render(1, SIZE));
        assert!(scene.current != TrainingScene::render(2, SIZE).current);
    }

    #[test]
    fn scenes_cover_empty_views_crowds_and_all_sizes() {
        let list_visible_heights = |seed| -> Vec<f32> {
            let annotations = TrainingScene::render(seed, SIZE).annotations.into_iter();
            annotations
                .filter(|person| person.compute_visibility(SIZE) > 0.25)
                .map(|person| person.size[1])
                .collect()
        };
        let scenes: Vec<_> = (0..40).map(list_visible_heights).collect();
        assert!(scenes.iter().any(Vec::is_empty));
        assert!(scenes.iter().any(|heights| heights.len() >= 12));
        assert!(scenes.iter().flatten().any(|&height| height < 12.0));
        assert!(scenes.iter().flatten().any(|&height| height > SIZE[1] as f32));
    }
}
