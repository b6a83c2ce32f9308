//! Anti-aliased drawing of textured shapes.

use std::ops::Range;

use super::noise::{get_fractal_noise, round_to_bits};
use super::random::Sampler;

/// Red, green and blue, from 0 to 1.
pub type Colour = [f32; 3];
/// A column and a row, in pixels.
pub type Point = [f32; 2];

/// Interpolates linearly: a `fraction` of 0 gives `from`, and 1 gives `to`.
#[inline]
pub fn blend_colours(from: Colour, to: Colour, fraction: f32) -> Colour {
    let blend = |channel: usize| from[channel] + fraction * (to[channel] - from[channel]);
    [blend(0), blend(1), blend(2)]
}

/// Multiplies each channel by `factor`.
#[inline]
pub fn scale_colour([red, green, blue]: Colour, factor: f32) -> Colour {
    [red * factor, green * factor, blue * factor]
}

/// A surface's colour, as a function of texture coordinates.
#[derive(Clone, Copy, Default)]
pub struct Material {
    colour: Colour,
    pattern_colour: Colour,
    /// Stripes per unit along each axis; zero for none.
    pattern_frequency: [f32; 2],
    /// The fraction of each period that a stripe covers.
    pattern_duty: f32,
    /// Noise above this value has the pattern's colour.
    blotch_threshold: f32,
    noise_amplitude: f32,
    noise_frequency: [f32; 2],
    noise_phase: f32,
}

impl Material {
    /// A material of one `colour`, without texture.
    pub fn new_flat(colour: Colour) -> Self {
        Self { colour, pattern_colour: colour, ..Self::default() }
    }

    /// `detail_size` is the typical size of the texture's features, in texture coordinates.
    pub fn sample(sampler: &mut Sampler, colour: Colour, detail_size: f32, pattern_probability: f32) -> Self {
        let has_pattern = sampler.sample_bool(pattern_probability);
        let pattern_colour =
            blend_colours(colour, sampler.sample_colour(0.0, 1.0), sampler.sample_uniform(0.15, 1.0));
        let pattern_frequency = [(); 2].map(|()| {
            if has_pattern && sampler.sample_bool(0.65) {
                sampler.sample_log_uniform(0.15, 0.9) / detail_size
            } else {
                0.0
            }
        });
        let frequency = sampler.sample_log_uniform(0.25, 1.6) / detail_size;
        Self {
            colour,
            pattern_colour,
            pattern_frequency,
            pattern_duty: sampler.sample_uniform(0.1, 0.6),
            blotch_threshold: if sampler.sample_bool(pattern_probability) {
                sampler.sample_uniform(0.0, 0.6)
            } else {
                1.0
            },
            noise_amplitude: sampler.sample_log_uniform(0.04, 0.5),
            noise_frequency: [(); 2].map(|()| frequency * sampler.sample_log_uniform(0.5, 2.0)),
            noise_phase: sampler.sample_uniform(0.0, 64.0),
        }
    }

    /// The colour at texture coordinates `u` and `v`.
    #[inline(always)]
    pub fn compute_colour(&self, [u, v]: [f32; 2]) -> Colour {
        let is_on_stripe = |position: f32, frequency: f32| {
            frequency != 0.0
                && f32::from(round_to_bits(position * frequency * 256.0) as u8) < 256.0 * self.pattern_duty
        };
        let noise = get_fractal_noise(
            u * self.noise_frequency[0] + self.noise_phase,
            v * self.noise_frequency[1] + 7.0 * self.noise_phase,
        );
        let is_pattern = is_on_stripe(u, self.pattern_frequency[0])
            || is_on_stripe(v, self.pattern_frequency[1])
            || noise > self.blotch_threshold;
        scale_colour(
            if is_pattern { self.pattern_colour } else { self.colour },
            1.0 + self.noise_amplitude * noise,
        )
    }
}

/// A region of the image.
#[derive(Clone, Copy)]
pub enum Outline {
    /// A segment with a radius at each end.
    Capsule([(Point, f32); 2]),
    /// A convex quadrilateral, in either winding order.
    Quad([Point; 4]),
}

/// A pixel that an [`Outline`] touches.
pub struct Fragment {
    /// The pixel's index in [`Canvas::pixels`].
    pub index: usize,
    /// The fraction of the pixel that the outline covers.
    pub coverage: f32,
    /// The pixel's position across and along the outline, in pixels.
    pub position: [f32; 2],
    /// The part of a capsule's surface normal that lies in the image plane; zero in a quadrilateral.
    pub normal: [f32; 2],
}

impl Outline {
    /// The top left and bottom right corners of the bounding box.
    pub fn compute_bounds(&self) -> [Point; 2] {
        let discs = match *self {
            Self::Capsule([start, end]) => [start, end, start, end],
            Self::Quad(corners) => corners.map(|corner| (corner, 0.0)),
        };
        let disc_bounds = discs.map(|([x, y], radius)| [[x - radius, y - radius], [x + radius, y + radius]]);
        disc_bounds.into_iter().fold(disc_bounds[0], merge_bounds)
    }

    /// Calls `visit` for each pixel of an image of `size` that the outline touches.
    pub fn rasterise(&self, size: [usize; 2], mut visit: impl FnMut(Fragment)) {
        let [low, high] = self.compute_bounds();
        let [columns, rows] =
            [0, 1].map(|axis| (low[axis] - 0.5) as usize..size[axis].min((high[axis] + 1.5) as usize));
        match *self {
            Self::Capsule([(start, start_radius), (end, end_radius)]) => {
                let (direction, length) = normalise(subtract(end, start));
                let taper = (end_radius - start_radius) / length;
                for_each_pixel(size[0], &columns, &rows, |index, pixel| {
                    let offset = subtract(pixel, start);
                    let position = [cross(offset, direction), dot(offset, direction)];
                    let along = position[1].clamp(0.0, length);
                    let radius = start_radius + taper * along;
                    let radial = [offset[0] - along * direction[0], offset[1] - along * direction[1]];
                    let coverage = (radius + 0.5 - dot(radial, radial).sqrt()).min(2.0 * radius).min(1.0);
                    if coverage > 0.0 {
                        visit(Fragment {
                            index,
                            coverage,
                            position,
                            normal: [radial[0] / (radius + 0.5), radial[1] / (radius + 0.5)],
                        });
                    }
                });
            }
            Self::Quad(corners) => {
                let edges =
                    [0, 1, 2, 3].map(|index| normalise(subtract(corners[(index + 1) % 4], corners[index])).0);
                let winding =
                    cross(subtract(corners[2], corners[0]), subtract(corners[3], corners[1])).signum();
                for_each_pixel(size[0], &columns, &rows, |index, pixel| {
                    let compute_depth =
                        |edge: usize| winding * cross(edges[edge], subtract(pixel, corners[edge]));
                    let compute_coverage = |edge: usize| (compute_depth(edge) + 0.5).clamp(0.0, 1.0);
                    let coverage = (compute_coverage(0) + compute_coverage(2) - 1.0).max(0.0)
                        * (compute_coverage(1) + compute_coverage(3) - 1.0);
                    if coverage > 0.0 {
                        visit(Fragment {
                            index,
                            coverage,
                            position: [compute_depth(3), compute_depth(0)],
                            normal: [0.0; 2],
                        });
                    }
                });
            }
        }
    }
}

/// Calls `visit` with the index and the centre of each pixel in `columns` and `rows` of an image `width`
/// pixels wide.
#[inline(always)]
fn for_each_pixel(
    width: usize,
    columns: &Range<usize>,
    rows: &Range<usize>,
    mut visit: impl FnMut(usize, Point),
) {
    for y in rows.clone() {
        let mut centre = [columns.start as f32 + 0.5, y as f32 + 0.5];
        for x in columns.clone() {
            visit(y * width + x, centre);
            centre[0] += 1.0;
        }
    }
}

/// The bounding box of two bounding boxes.
pub fn merge_bounds([low, high]: [Point; 2], [other_low, other_high]: [Point; 2]) -> [Point; 2] {
    [[0, 1].map(|axis| low[axis].min(other_low[axis])), [0, 1].map(|axis| high[axis].max(other_high[axis]))]
}

fn subtract(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1]]
}

/// The scalar product.
pub fn dot(a: Point, b: Point) -> f32 {
    a[0] * b[0] + a[1] * b[1]
}

fn cross(a: Point, b: Point) -> f32 {
    a[0] * b[1] - a[1] * b[0]
}

/// A unit vector and a positive length, for a zero `vector` too.
fn normalise(vector: Point) -> (Point, f32) {
    let length = dot(vector, vector).sqrt();
    if length < 1e-3 { ([0.0, 1.0], 1e-3) } else { (vector.map(|value| value / length), length) }
}

/// An image under construction.
#[derive(Clone)]
pub struct Canvas {
    /// The width and the height.
    pub size: [usize; 2],
    /// In rows from the top.
    pub pixels: Vec<Colour>,
}

impl Canvas {
    /// Fills an image of `size` with the colour at each pixel's centre.
    pub fn from_fn(size: [usize; 2], mut compute_colour: impl FnMut(Point) -> Colour) -> Self {
        let mut pixels = Vec::with_capacity(size[0] * size[1]);
        for y in 0..size[1] {
            pixels.extend((0..size[0]).map(|x| compute_colour([x as i32 as f32 + 0.5, y as f32 + 0.5])));
        }
        Self { size, pixels }
    }

    /// Draws `outline`, with texture coordinates in pixels.
    pub fn draw_outline(&mut self, outline: &Outline, material: &Material, opacity: f32) {
        outline.rasterise(self.size, |fragment| {
            let pixel = &mut self.pixels[fragment.index];
            *pixel = blend_colours(
                *pixel,
                material.compute_colour(fragment.position),
                opacity * fragment.coverage,
            );
        });
    }

    /// Calls `modify` with each pixel's position and colour.
    pub fn modify_pixels(&mut self, mut modify: impl FnMut(Point, &mut Colour)) {
        for (y, row) in self.pixels.chunks_exact_mut(self.size[0]).enumerate() {
            row.iter_mut().enumerate().for_each(|(x, pixel)| modify([x as f32, y as f32], pixel));
        }
    }
}
