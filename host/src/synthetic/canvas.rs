//! A rasteriser for anti-aliased shapes.
//!
//! It uses only arithmetic and square roots, whose results IEEE 754 specifies exactly.

use std::ops::Range;

/// Red, green and blue, from 0 to 255.
pub(super) type Colour = [f32; 3];
/// `[x, y]`, with y increasing downwards.
pub(super) type Point = [f32; 2];
/// A centre and a radius.
pub(super) type Circle = (Point, f32);

/// Interpolates linearly: `fraction` 0 gives `start`, and 1 gives `end`.
pub(super) fn blend_colours(start: Colour, end: Colour, fraction: f32) -> Colour {
    std::array::from_fn(|channel| start[channel] + (end[channel] - start[channel]) * fraction)
}

pub(super) fn scale_colour(colour: Colour, gain: f32) -> Colour {
    colour.map(|value| value * gain)
}

/// Converts `0xRRGGBB` to a colour.
pub(super) fn unpack_colour(code: u32) -> Colour {
    [16, 8, 0].map(|shift| f32::from((code >> shift) as u8))
}

/// A rectangular region of a scene. Shapes are given in scene coordinates, and clipped to the region.
#[derive(Clone, Debug)]
pub(super) struct Canvas {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    pub pixels: Vec<Colour>,
}

impl Canvas {
    /// Creates a canvas, with `shader` evaluated at the centre of each pixel.
    pub fn new(columns: Range<usize>, rows: Range<usize>, shader: impl Fn(Point) -> Colour) -> Self {
        let points = rows.clone().flat_map(|y| columns.clone().map(move |x| to_pixel_centre(x, y)));
        Self { pixels: points.map(shader).collect(), columns, rows }
    }

    /// Copies `columns` and `rows`, which must be inside the canvas.
    pub fn copy_region(&self, columns: Range<usize>, rows: Range<usize>) -> Self {
        let pixels =
            rows.clone().flat_map(|y| &self.pixels[self.to_index(columns.start, y)..][..columns.len()]);
        Self { pixels: pixels.copied().collect(), columns, rows }
    }

    fn to_index(&self, x: usize, y: usize) -> usize {
        (y - self.rows.start) * self.columns.len() + x - self.columns.start
    }

    /// Calls `update_pixel` for each pixel between the corners `min` and `max`.
    fn for_each_pixel(&mut self, min: Point, max: Point, mut update_pixel: impl FnMut(Point, &mut Colour)) {
        let clip_axis = |axis: usize, bounds: &Range<usize>| {
            bounds.start.max(min[axis] as usize)..bounds.end.min((max[axis] + 1.0) as usize)
        };
        for y in clip_axis(1, &self.rows) {
            for x in clip_axis(0, &self.columns) {
                let index = self.to_index(x, y);
                update_pixel(to_pixel_centre(x, y), &mut self.pixels[index]);
            }
        }
    }

    pub fn fill_rectangle(&mut self, min: Point, max: Point, colour: Colour) {
        self.for_each_pixel(min, max, |point, pixel| {
            let compute_coverage =
                |axis: usize| ((point[axis] - min[axis]).min(max[axis] - point[axis]) + 0.5).clamp(0.0, 1.0);
            *pixel = blend_colours(*pixel, colour, compute_coverage(0) * compute_coverage(1));
        });
    }

    /// Fills a tapered capsule between two circles with the colours of `shader`, lit from the left.
    pub fn fill_capsule(
        &mut self,
        (start, start_radius): Circle,
        (end, end_radius): Circle,
        shader: impl Fn(Point) -> Colour,
    ) {
        let margin = start_radius.max(end_radius) + 0.5;
        let min = [0, 1].map(|axis| start[axis].min(end[axis]) - margin);
        let max = [0, 1].map(|axis| start[axis].max(end[axis]) + margin);
        let segment = [end[0] - start[0], end[1] - start[1]];
        let inverse_length_squared = 1.0 / (segment[0] * segment[0] + segment[1] * segment[1]).max(1e-6);
        self.for_each_pixel(min, max, |point, pixel| {
            let offset = [point[0] - start[0], point[1] - start[1]];
            let projection =
                ((offset[0] * segment[0] + offset[1] * segment[1]) * inverse_length_squared).clamp(0.0, 1.0);
            let [x, y] = [offset[0] - projection * segment[0], offset[1] - projection * segment[1]];
            let radius = start_radius + (end_radius - start_radius) * projection;
            let distance = (x * x + y * y).sqrt();
            let coverage = (radius - distance + 0.5).min(1.0);
            if coverage > 0.0 {
                let (relative_x, relative_distance) = (x / (radius + 0.5), distance / (radius + 0.5));
                let gain = 1.02 - 0.12 * relative_x - 0.14 * relative_distance * relative_distance;
                *pixel = blend_colours(*pixel, scale_colour(shader(point), gain), coverage);
            }
        });
    }

    /// Darkens an ellipse by the fraction `opacity` at its `centre`, falling to 0 at its edge.
    pub fn draw_shadow(&mut self, centre: Point, radii: Point, opacity: f32) {
        let get_corner = |sign: f32| [0, 1].map(|axis| centre[axis] + sign * radii[axis]);
        self.for_each_pixel(get_corner(-1.0), get_corner(1.0), |point, pixel| {
            let [x, y] = [0, 1].map(|axis| (point[axis] - centre[axis]) / radii[axis]);
            *pixel = scale_colour(*pixel, 1.0 - opacity * (1.5 * (1.0 - x * x - y * y)).clamp(0.0, 1.0));
        });
    }
}

fn to_pixel_centre(x: usize, y: usize) -> Point {
    [x as f32 + 0.5, y as f32 + 0.5]
}
