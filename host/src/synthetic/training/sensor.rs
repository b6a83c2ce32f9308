//! Changes of light between frames, and what a camera and a video codec do to an image.

use std::sync::LazyLock;

use super::RgbImage;
use super::noise::{compute_smooth_noise, round_to_bits};
use super::random::Sampler;
use super::raster::{Canvas, Point, dot, scale_colour};

/// A soft-edged disc in which the image changes with time.
pub struct Disturbance {
    centre: Point,
    /// In pixels per second.
    velocity: Point,
    radius: f32,
    /// The relative change in brightness: negative for a cloud's shadow, and positive for headlights.
    gain: f32,
    /// The amplitude of a fine texture that changes in every frame, like foliage or a screen.
    flicker: f32,
}

impl Disturbance {
    /// A disturbance centred within an image of `size`.
    pub fn sample(sampler: &mut Sampler, size: [usize; 2]) -> Self {
        let is_foliage = sampler.sample_bool(0.4);
        Self {
            centre: size.map(|length| sampler.sample_uniform(0.0, length as f32)),
            velocity: [(); 2].map(|()| if is_foliage { 0.0 } else { sampler.sample_offset(30.0) }),
            radius: sampler.sample_log_uniform(6.0, if is_foliage { 35.0 } else { 80.0 }),
            gain: if is_foliage { 0.0 } else { sampler.sample_uniform(-0.55, 0.45) },
            flicker: if is_foliage { sampler.sample_uniform(0.1, 0.6) } else { 0.0 },
        }
    }

    /// Changes `canvas` as the disturbance does at `time` seconds.
    pub fn apply_to(&self, canvas: &mut Canvas, time: f32) {
        let centre = [0, 1].map(|axis| self.centre[axis] + time * self.velocity[axis]);
        canvas.modify_pixels(|point, pixel| {
            let offset = [(point[0] - centre[0]) / self.radius, (point[1] - centre[1]) / self.radius];
            let weight = (2.0 - 2.0 * dot(offset, offset)).min(1.0);
            if weight > 0.0 {
                let noise = compute_smooth_noise(0.6 * point[0] + 13.0 * time, 0.6 * point[1] + 7.0 * time);
                *pixel = scale_colour(*pixel, 1.0 + weight * (self.gain + self.flicker * noise));
            }
        });
    }
}

/// The side of [`SENSOR_NOISE`], in pixels. Each captured image takes a crop of it, and so must be smaller.
const NOISE_SIDE: usize = 384;
/// Images of white noise and of noise that is correlated over a few pixels, with mostly equal colour
/// channels.
static SENSOR_NOISE: LazyLock<[Canvas; 2]> = LazyLock::new(|| {
    [1.0, 0.35].map(|frequency| {
        Canvas::from_fn([NOISE_SIDE; 2], |[x, y]| {
            let compute_layer = |layer: f32| {
                compute_smooth_noise(
                    frequency * (x - 0.5) + 13.0 * layer,
                    frequency * (y - 0.5) + 29.0 * layer,
                )
            };
            [1.0, 2.0, 3.0].map(|layer| compute_layer(0.0) + 0.4 * compute_layer(layer))
        })
    })
});

/// One camera's optics and noise.
pub struct Sensor {
    /// The weight of each neighbouring pixel; negative values sharpen.
    blur: f32,
    black_level: f32,
    contrast: f32,
    noise_amplitude: f32,
    /// The amplitude of noise that is correlated over a few pixels, as compression leaves it.
    block_noise_amplitude: f32,
    /// The greatest displacement of a frame, in pixels.
    shake: f32,
}

impl Sensor {
    /// A camera of any quality, which sometimes shakes.
    pub fn sample(sampler: &mut Sampler) -> Self {
        Self {
            blur: sampler.sample_uniform(-0.1, 0.14),
            black_level: sampler.sample_uniform(-0.04, 0.15),
            contrast: sampler.sample_uniform(0.6, 1.2),
            noise_amplitude: sampler.sample_log_uniform(0.002, 0.025),
            block_noise_amplitude: sampler.sample_log_uniform(0.002, 0.025),
            shake: if sampler.sample_bool(0.18) { sampler.sample_log_uniform(0.3, 3.5) } else { 0.05 },
        }
    }

    /// Captures `canvas` with `gain`. If `is_displaced`, camera shake moves it relative to the annotations.
    pub fn capture_image(
        &self,
        sampler: &mut Sampler,
        canvas: &Canvas,
        gain: f32,
        is_displaced: bool,
    ) -> RgbImage {
        let [width, height] = canvas.size;
        let shift = [(); 2].map(|()| if is_displaced { sampler.sample_offset(self.shake) } else { 0.0 });
        let [whole_x, whole_y] = shift.map(|pixels| libm::roundf(pixels) as isize);
        let [fraction_x, fraction_y] = shift.map(|pixels| pixels - libm::roundf(pixels));
        let [noise_x, noise_y] = canvas.size.map(|length| sampler.sample_index(NOISE_SIDE - length));
        // The weights of the left, right, upper and lower neighbours blur the image and shift it by the
        // fractions.
        let weights =
            [-fraction_x, fraction_x, -fraction_y, fraction_y].map(|fraction| self.blur + fraction.max(0.0));
        let (centre_weight, gain) = (1.0 - weights.iter().sum::<f32>(), gain * self.contrast);
        // The displaced image has a border of one pixel, so that every pixel has four neighbours.
        let columns: Vec<_> =
            (0..width + 2).map(|x| x.saturating_add_signed(whole_x - 1).min(width - 1)).collect();
        let mut displaced = Vec::with_capacity((width + 2) * (height + 2));
        for y in 0..height + 2 {
            let row = &canvas.pixels[y.saturating_add_signed(whole_y - 1).min(height - 1) * width..][..width];
            displaced.extend(columns.iter().map(|&x| row[x]));
        }
        let mut image = vec![[0; 3]; width * height];
        for (y, row) in image.chunks_exact_mut(width).enumerate() {
            let get_row =
                |(dx, dy): (usize, usize)| displaced[(y + dy) * (width + 2) + dx..][..width].as_flattened();
            let [centre, left, right, above, below] = [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)].map(get_row);
            let [white, block] = SENSOR_NOISE
                .each_ref()
                .map(|noise| noise.pixels[(y + noise_y) * NOISE_SIDE + noise_x..][..width].as_flattened());
            for (index, level) in row.as_flattened_mut().iter_mut().enumerate() {
                let neighbours = weights[0] * left[index]
                    + weights[1] * right[index]
                    + weights[2] * above[index]
                    + weights[3] * below[index];
                let noise = self.noise_amplitude * white[index] + self.block_noise_amplitude * block[index];
                let value = gain * (centre_weight * centre[index] + neighbours) + self.black_level + noise;
                *level = round_to_bits(255.0 * value.clamp(0.0, 1.0)) as u8;
            }
        }
        image
    }
}
