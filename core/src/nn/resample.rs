//! Upsampling and pooling. Both keep the scale and the zero point of their input.

use super::tensor::Tensor;
use crate::math::kernel::network::copy_values;

/// Writes the `output` row at index `y`, which repeats each input pixel twice.
#[inline(never)]
pub fn upsample_row(input: &Tensor, y: usize, output: &mut [i8]) {
    let channel_count = input.shape.channel_count;
    let row = input.get_row(y / 2).expect("the plan checks the output's height");
    for (x, pixel) in output.chunks_exact_mut(channel_count).enumerate() {
        copy_values(&row[x / 2 * channel_count..][..channel_count], pixel);
    }
}

/// Writes the mean of each channel of the pixels in `strip` to `output`. Halves round up.
#[inline(never)]
pub fn pool_strip(strip: &[i8], output: &mut [i8]) {
    let channel_count = output.len();
    let pixel_count = (strip.len() / channel_count) as i32;
    for (channel, mean) in output.iter_mut().enumerate() {
        let sum: i32 = strip[channel..].iter().step_by(channel_count).map(|&value| i32::from(value)).sum();
        *mean = (sum + pixel_count / 2).div_euclid(pixel_count) as i8;
    }
}
