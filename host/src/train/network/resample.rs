//! Upsampling and pooling. Both are sums over a fixed list of pixel pairs, which the backward pass reverses.

use super::graph::{Layer, Operation};

/// Writes the resampled `input` of one image to `output`.
pub fn run_forward(layer: &Layer, input: &[f32], output: &mut [f32]) {
    output.fill(0.0);
    for_each_pixel_pair(layer, |input_start, output_start, weight| {
        add_scaled(
            &mut output[output_start..][..layer.output_shape.channel_count],
            &input[input_start..],
            weight,
        );
    });
}

/// Adds one image's contribution to `input_gradient`.
pub fn run_backward(layer: &Layer, output_gradient: &[f32], input_gradient: &mut [f32]) {
    for_each_pixel_pair(layer, |input_start, output_start, weight| {
        let sums = &mut input_gradient[input_start..][..layer.input_shape.channel_count];
        add_scaled(sums, &output_gradient[output_start..], weight);
    });
}

fn add_scaled(sums: &mut [f32], values: &[f32], weight: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
}

/// Calls `visit` with the first index of an input pixel and of an output pixel, and the weight between them.
fn for_each_pixel_pair(layer: &Layer, mut visit: impl FnMut(usize, usize, f32)) {
    let (input, output) = (layer.input_shape, layer.output_shape);
    if matches!(layer.operation, Operation::Upsample(_)) {
        for (y, x) in (0..output.height).flat_map(|y| (0..output.width).map(move |x| (y, x))) {
            visit(
                (y / 2 * input.width + x / 2) * input.channel_count,
                (y * output.width + x) * output.channel_count,
                1.0,
            );
        }
    } else {
        let strip_pixel_count = input.count_pixels() / output.height;
        for pixel in 0..input.count_pixels() {
            let weight = 1.0 / strip_pixel_count as f32;
            visit(pixel * input.channel_count, pixel / strip_pixel_count * output.channel_count, weight);
        }
    }
}
