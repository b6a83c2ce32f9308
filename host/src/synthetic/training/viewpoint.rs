//! A pinhole camera above a flat ground.

use super::random::Sampler;
use super::raster::Point;

/// Metres to the camera's right, ahead of it along the ground, and above the ground.
pub type Position = [f32; 3];

/// The height of a typical adult, in metres.
const ADULT_HEIGHT: f32 = 1.72;

/// A camera's pose and lens.
pub struct Viewpoint {
    /// The image's width and height, in pixels.
    pub size: [usize; 2],
    /// Above the ground, in metres.
    height: f32,
    /// The sine and cosine of the downward tilt.
    tilt: (f32, f32),
    /// A small rotation about the optical axis, in radians.
    roll: f32,
    /// In pixels.
    focal_length: f32,
}

impl Viewpoint {
    /// A camera at street level, or one that looks down on adults 13 to 42 pixels tall at the image's centre.
    pub fn sample(sampler: &mut Sampler, size: [usize; 2]) -> Self {
        let focal_length = size[0].max(size[1]) as f32 * sampler.sample_log_uniform(0.7, 2.6);
        let (height, tilt) = if sampler.sample_bool(0.45) {
            // At street level, the horizon is within the image.
            (
                sampler.sample_uniform(0.9, 2.3),
                sampler.sample_uniform(-0.1, 0.33) * size[1] as f32 / focal_length,
            )
        } else {
            let tilt = if sampler.sample_bool(0.15) {
                sampler.sample_uniform(0.6, 1.05)
            } else {
                sampler.sample_uniform(0.15, 0.6)
            };
            let distance = focal_length * ADULT_HEIGHT * libm::cosf(tilt).max(0.7)
                / sampler.sample_log_uniform(13.0, 42.0);
            ((distance * libm::sinf(tilt)).max(2.6), tilt)
        };
        Self { size, height, tilt: libm::sincosf(tilt), roll: sampler.sample_offset(0.05), focal_length }
    }

    /// The image point of `position`, and the pixels per metre there.
    pub fn project(&self, [x, y, z]: Position) -> (Point, f32) {
        let ((sine, cosine), drop) = (self.tilt, self.height - z);
        let scale = self.focal_length / (y * cosine + drop * sine).max(0.3);
        let (across, down) = (scale * x, scale * (drop * cosine - y * sine));
        let [centre_x, centre_y] = self.size.map(|length| length as f32 / 2.0);
        ([centre_x + across - self.roll * down, centre_y + down + self.roll * across], scale)
    }

    /// The position at `elevation` that appears at `point`, unless that is beyond the horizon.
    pub fn unproject(&self, point: Point, elevation: f32) -> Option<Position> {
        let normalise = |axis: usize| (point[axis] - self.size[axis] as f32 / 2.0) / self.focal_length;
        let (x, y) = (normalise(0), normalise(1));
        let ((sine, cosine), across, down) = (self.tilt, x + self.roll * y, y - self.roll * x);
        let depth = (self.height - elevation) / (sine + down * cosine);
        (0.0..300.0).contains(&depth).then_some([depth * across, depth * (cosine - down * sine), elevation])
    }

    /// A position on the ground where an adult would be at least partly in view, and `min_height` pixels
    /// tall.
    pub fn sample_ground_position(&self, sampler: &mut Sampler, min_height: f32) -> Option<Position> {
        let [width, height] = self.size.map(|length| length as f32);
        let sample_position = |_| {
            let column = sampler.sample_uniform(-0.04, 1.04) * width;
            let position = if self.height < 2.6 {
                let depth =
                    self.focal_length * ADULT_HEIGHT / sampler.sample_log_uniform(24.0, 1.15 * height);
                [(column - width / 2.0) * depth / self.focal_length, depth, 0.0]
            } else {
                self.unproject([column, sampler.sample_uniform(0.05, 1.15) * height], 0.0)?
            };
            let pixel_height = ADULT_HEIGHT * self.project(position).1 * self.tilt.1.max(0.7);
            (pixel_height >= min_height).then_some(position)
        };
        (0..8).find_map(sample_position)
    }
}
