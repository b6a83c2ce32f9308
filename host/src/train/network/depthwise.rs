//! Depthwise convolution.
//!
//! Channels are processed in groups of one vector's width. Each group is copied into a zero-padded plane, so
//! that the inner loops have a constant length and no edge cases, and their sums stay in registers.

use std::ops::Range;

use multiversion::multiversion;

use super::graph::{Layer, Shape, Window};
use super::matrix::add_assign;

/// The largest supported [`Window::size`].
pub const MAX_WINDOW_SIZE: usize = 7;
const LANE_COUNT: usize = 8;

/// One pixel's values in a group of channels.
type Lanes = [f32; LANE_COUNT];

/// Writes the weighted sums of a batch.
pub fn run_forward(layer: &Layer, window: Window, weights: &[f32], input: &[f32], output: &mut [f32]) {
    let (input_shape, output_shape) = (layer.input_shape, layer.output_shape);
    let mut plane = Plane::new(input_shape, window);
    for (input, output) in input
        .chunks_exact(input_shape.count_values())
        .zip(output.chunks_exact_mut(output_shape.count_values()))
    {
        output.fill(0.0);
        for group in iter_groups(input_shape.channel_count) {
            let taps: Vec<_> = weights
                .chunks_exact(input_shape.channel_count)
                .map(|tap| load_lanes(&tap[group.clone()]))
                .collect();
            plane.load_group(input, input_shape, &group, 1);
            accumulate_filtered(&plane, window, &taps, &group, output, output_shape);
        }
    }
}

/// Adds a batch's contribution to `weight_gradient` and `input_gradient`.
pub fn run_backward(
    layer: &Layer,
    window: Window,
    (weights, weight_gradient): (&[f32], &mut [f32]),
    (input, input_gradient): (&[f32], &mut [f32]),
    output_gradient: &[f32],
) {
    let (input_shape, output_shape) = (layer.input_shape, layer.output_shape);
    let (mut input_plane, mut gradient_plane) =
        (Plane::new(input_shape, window), Plane::new(input_shape, window));
    let inputs = input
        .chunks_exact(input_shape.count_values())
        .zip(input_gradient.chunks_exact_mut(input_shape.count_values()));
    for ((input, input_gradient), output_gradient) in
        inputs.zip(output_gradient.chunks_exact(output_shape.count_values()))
    {
        for group in iter_groups(input_shape.channel_count) {
            input_plane.load_group(input, input_shape, &group, 1);
            // Each output's gradient lies at its window's centre, so the reversed taps carry it to the
            // inputs.
            gradient_plane.load_group(output_gradient, output_shape, &group, window.stride);
            let taps: Vec<_> = weights
                .rchunks_exact(input_shape.channel_count)
                .map(|tap| load_lanes(&tap[group.clone()]))
                .collect();
            accumulate_filtered(
                &gradient_plane,
                Window { stride: 1, ..window },
                &taps,
                &group,
                input_gradient,
                input_shape,
            );
            accumulate_tap_gradients(
                &input_plane,
                &gradient_plane,
                window,
                &group,
                weight_gradient,
                output_shape,
            );
        }
    }
}

/// The pixels of one image in one group of channels, with a border of zeros.
struct Plane {
    pixels: Vec<Lanes>,
    /// The number of pixels in a row, with the border.
    row_length: usize,
    /// The index of the first pixel inside the border.
    origin: usize,
}

impl Plane {
    fn new(shape: Shape, window: Window) -> Self {
        let [row_length, row_count] = [shape.width, shape.height].map(|length| length + window.size - 1);
        Self {
            pixels: vec![[0.0; LANE_COUNT]; row_length * row_count],
            row_length,
            origin: window.size / 2 * (row_length + 1),
        }
    }

    /// Copies the channels of `group` from `image` to every `stride`th pixel.
    fn load_group(&mut self, image: &[f32], shape: Shape, group: &Range<usize>, stride: usize) {
        for (y, values) in image.chunks_exact(shape.count_row_values()).enumerate() {
            let row = &mut self.pixels[self.origin + y * stride * self.row_length..];
            for (x, pixel) in values.chunks_exact(shape.channel_count).enumerate() {
                row[x * stride] = load_lanes(&pixel[group.clone()]);
            }
        }
    }
}

/// Adds `plane`, filtered by `taps`, to the channels of `group` in `image`.
#[multiversion(targets("x86_64+avx2"))]
fn accumulate_filtered(
    plane: &Plane,
    window: Window,
    taps: &[Lanes],
    group: &Range<usize>,
    image: &mut [f32],
    shape: Shape,
) {
    call_with_constant_size(
        window.size,
        #[inline(always)]
        |size| {
            let (taps, row_length) = (&taps[..size * size], plane.row_length);
            for (y, row) in image.chunks_exact_mut(shape.count_row_values()).enumerate() {
                for (x, pixel) in row.chunks_exact_mut(shape.channel_count).enumerate() {
                    let mut sum = [0.0; LANE_COUNT];
                    for tap_row in 0..size {
                        let inputs = &plane.pixels
                            [(y * window.stride + tap_row) * row_length + x * window.stride..][..size];
                        for (tap_column, input) in inputs.iter().enumerate() {
                            add_product(&mut sum, &taps[tap_row * size + tap_column], input);
                        }
                    }
                    add_lanes(&mut pixel[group.clone()], sum);
                }
            }
        },
    );
}

/// Adds one image's contribution to the channels of `group` in `weight_gradient`. `shape` is the output's.
#[multiversion(targets("x86_64+avx2"))]
fn accumulate_tap_gradients(
    input: &Plane,
    gradient: &Plane,
    window: Window,
    group: &Range<usize>,
    weight_gradient: &mut [f32],
    shape: Shape,
) {
    call_with_constant_size(
        window.size,
        #[inline(always)]
        |size| {
            for (tap_row, row_gradient) in
                weight_gradient.chunks_exact_mut(size * shape.channel_count).enumerate()
            {
                let mut sums = [[0.0; LANE_COUNT]; MAX_WINDOW_SIZE];
                for y in 0..shape.height {
                    for x in 0..shape.width {
                        let corner = (y * input.row_length + x) * window.stride;
                        let inputs = &input.pixels[corner + tap_row * input.row_length..][..size];
                        for (sum, input) in sums.iter_mut().zip(inputs) {
                            add_product(sum, &gradient.pixels[gradient.origin + corner], input);
                        }
                    }
                }
                for (tap_gradient, sum) in row_gradient.chunks_exact_mut(shape.channel_count).zip(sums) {
                    add_lanes(&mut tap_gradient[group.clone()], sum);
                }
            }
        },
    );
}

/// Passes a common `size` to `run` as a literal, so that the compiler unrolls the loops over a window.
#[inline(always)]
fn call_with_constant_size(size: usize, run: impl FnOnce(usize)) {
    match size {
        3 => run(3),
        5 => run(5),
        _ => run(size),
    }
}

/// The channels of each group. The last group may have fewer than `LANE_COUNT`.
fn iter_groups(channel_count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..channel_count).step_by(LANE_COUNT).map(move |start| start..channel_count.min(start + LANE_COUNT))
}

#[inline(always)]
fn load_lanes(values: &[f32]) -> Lanes {
    values.try_into().unwrap_or_else(|_| std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0)))
}

#[inline(always)]
fn add_lanes(sums: &mut [f32], lanes: Lanes) {
    match sums.as_mut_array::<LANE_COUNT>() {
        Some(sums) => add_product(sums, &lanes, &[1.0; LANE_COUNT]),
        None => add_assign(sums, &lanes),
    }
}

#[inline(always)]
fn add_product(sum: &mut Lanes, left: &Lanes, right: &Lanes) {
    *sum = std::array::from_fn(|lane| sum[lane] + left[lane] * right[lane]);
}
