//! Synthetic crops for the unit tests.

use core::array;

use crate::crop::Crop;

/// Creates a crop whose luma at column `x` and row `y` is `get_luma(x, y)`.
pub fn create_crop(get_luma: impl Fn(f64, f64) -> f64) -> Crop {
    let luma = array::from_fn(|y| array::from_fn(|x| get_luma(x as f64, y as f64).round() as u8));
    Crop { luma, ..Crop::new() }
}

/// Samples a smooth texture that has gradients in every direction.
pub fn sample_texture(x: f64, y: f64) -> f64 {
    125.0 + 50.0 * (0.4 * x + 0.1 * y).sin() + 50.0 * (0.35 * y - 0.12 * x).cos()
}
