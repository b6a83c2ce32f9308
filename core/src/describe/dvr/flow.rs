//! Optical flow on the legs, by Lucas and Kanade's method, and its energy (Eq. 2).

use crate::crop::{Crop, HEIGHT};
use crate::math::kernel::{FLOW_WINDOW, compute_flow_moments, sum_2x2};

/// The width and height of the downsampled image in [`FlowEstimator`].
const IMAGE_SIZE: usize = 16;
/// Downsampled columns before the first window, which are mostly background.
const MARGIN: usize = 2;
const WINDOW_COLUMNS: usize = 3;
/// Windows in a flow field: 3 × 3, each of 8×10 crop pixels.
pub const WINDOW_COUNT: usize = WINDOW_COLUMNS * ((IMAGE_SIZE - 1) / FLOW_WINDOW.1);

/// The Tikhonov regularisation of every window: the sum of its squared derivatives for a gradient of one grey
/// level per pixel. It prevents sensor noise on a uniform surface from being estimated as motion.
const REGULARISATION: i32 = 16 * 16 * (FLOW_WINDOW.0 * FLOW_WINDOW.1) as i32;
/// The limit of the speed along either axis, in downsampled pixels per frame.
const MAX_SPEED: i32 = 4;

/// A velocity in 1/256 crop pixels per frame. Each component is within ±2,048.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Velocity {
    /// Positive to the right.
    pub x: i32,
    /// Positive downwards.
    pub y: i32,
}

/// Holds the lower half of the previous crop as sums of 2×2 pixels. Downsampling doubles the speed that the
/// linear model can estimate.
#[derive(Clone, Debug, Default)]
pub struct FlowEstimator([[u16; IMAGE_SIZE]; IMAGE_SIZE]);

impl FlowEstimator {
    /// Creates an estimator whose previous crop is black.
    pub const fn new() -> Self {
        Self([[0; IMAGE_SIZE]; IMAGE_SIZE])
    }

    /// Returns the velocity of each window from the previous crop to `crop`, in row-major order, and stores
    /// `crop`.
    pub fn estimate_flow(&mut self, crop: &Crop) -> [Velocity; WINDOW_COUNT] {
        let previous = self.0;
        for (sums, rows) in self.0.iter_mut().zip(crop.luma[HEIGHT / 2..].as_chunks().0) {
            sum_2x2(rows, sums);
        }
        core::array::from_fn(|window| {
            let (left, top) =
                (MARGIN + window % WINDOW_COLUMNS * FLOW_WINDOW.0, window / WINDOW_COLUMNS * FLOW_WINDOW.1);
            let [new, old] = [&self.0, &previous].map(|rows| rows[top..].first_chunk().expect("windows fit"));
            solve_velocity(compute_flow_moments(new, old, left))
        })
    }
}

/// The least-squares velocity, by Cramer's rule.
#[inline(never)]
fn solve_velocity([xx, xy, yy, xt, yt]: [i32; 5]) -> Velocity {
    let cross = |a: i32, b: i32, c: i32, d: i32| i64::from(a) * i64::from(b) - i64::from(c) * i64::from(d);
    let (xx, yy) = (xx + REGULARISATION, yy + REGULARISATION);
    let determinant = cross(xx, yy, xy, xy);
    // The regularisation leaves more than 16 bits in the determinant. Keeping 16 allows a 32-bit division.
    let shift = determinant.ilog2() - 15;
    let divisor = (determinant >> shift) as i32;
    let limit = i64::from(MAX_SPEED * divisor);
    let divide = |numerator: i64| (numerator >> shift).clamp(-limit, limit) as i32 * 2 * 256 / divisor;
    Velocity { x: divide(cross(xy, yt, yy, xt)), y: divide(cross(xy, xt, xx, yt)) }
}

/// Eq. 2: the sum of the windows' speeds, in the unit of [`Velocity`].
pub fn compute_energy(flow: &[Velocity; WINDOW_COUNT]) -> u16 {
    flow.iter().map(|Velocity { x, y }| ((x * x + y * y) as u32).isqrt() as u16).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::describe::dvr::test_images::{create_crop, sample_texture};

    fn compute_flow(previous: &Crop, current: &Crop) -> [Velocity; WINDOW_COUNT] {
        let mut estimator = FlowEstimator::new();
        estimator.estimate_flow(previous);
        estimator.estimate_flow(current)
    }

    #[test]
    fn known_sub_pixel_shifts_are_recovered() {
        let shifts =
            (-12..=12).flat_map(|x| (-12..=12).map(move |y| (f64::from(x) / 8.0, f64::from(y) / 8.0)));
        let errors = shifts.flat_map(|(dx, dy)| {
            compute_flow(&create_crop(sample_texture), &create_crop(|x, y| sample_texture(x - dx, y - dy)))
                .map(|Velocity { x, y }| (f64::from(x) / 256.0 - dx).hypot(f64::from(y) / 256.0 - dy))
        });
        let errors: Vec<_> = errors.collect();
        let max_error = errors.iter().copied().fold(0.0, f64::max);
        let rms = (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt();
        assert!(max_error < 0.08 && rms < 0.05, "worst {max_error}, RMS {rms} pixels");
    }

    #[test]
    fn energy_is_proportional_to_speed_at_any_contrast() {
        let measure_energy = |contrast: f64, dx: f64| {
            let render_at =
                |dx| create_crop(move |x, y| 125.0 + contrast * (sample_texture(x - dx, y) - 125.0));
            f64::from(compute_energy(&compute_flow(&render_at(0.0), &render_at(dx))))
                / (256 * WINDOW_COUNT) as f64
        };
        for (contrast, dx) in [(1.0, 0.5), (0.5, 0.5), (1.0, 1.0), (0.5, 1.0)] {
            assert!(
                (measure_energy(contrast, dx) / dx - 1.0).abs() < 0.1,
                "{}",
                measure_energy(contrast, dx)
            );
        }
    }

    #[test]
    fn motion_in_upper_half_is_ignored() {
        let upper_half_shifted = create_crop(|x, y| sample_texture(if y < 32.0 { x - 1.0 } else { x }, y));
        assert_eq!(compute_energy(&compute_flow(&create_crop(sample_texture), &upper_half_shifted)), 0);
    }

    #[test]
    fn brightness_step_is_clamped_to_max_speed() {
        let field = compute_flow(&create_crop(|x, _| x), &create_crop(|x, _| x + 220.0));
        assert_eq!(field, [Velocity { x: -2048, y: 0 }; WINDOW_COUNT]);
    }
}
