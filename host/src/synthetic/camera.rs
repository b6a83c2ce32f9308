//! A fixed camera: its background of shop fronts and pavement, its perspective, illumination and noise.

use image::RgbImage;
use passerby_core::frame::{CAMERA_HEIGHT, CAMERA_WIDTH};
use rand::{Rng, RngExt};

use super::canvas::{Canvas, Colour, Point, blend_colours, scale_colour, unpack_colour};

pub(super) const FRAME_WIDTH: f32 = CAMERA_WIDTH as f32;
/// The row at which the wall meets the pavement.
const WALL_BASE_Y: f32 = 104.0;
/// The row of the vanishing point. The camera is tilted down, so it is above the frame.
const HORIZON_Y: f32 = -40.0;
/// The rows of the feet in the farthest and the nearest lane.
const LANE_LIMITS_Y: [f32; 2] = [128.0, 228.0];
/// An average person's height, divided by the distance from the horizon to the feet.
const HEIGHT_PER_ROW: f32 = 0.42;
/// The maximum sensor noise, in 8-bit levels.
const NOISE_AMPLITUDE: f32 = 3.0;

/// The colours of the wall, the awnings and the pavement, and the illumination gain of each channel.
const STYLES: [([u32; 3], Colour); 4] = [
    ([0xE6D2B5, 0x3F8279, 0xC4BDB1], [1.05, 1.0, 0.9]),
    ([0xC98F76, 0x3B4F6E, 0xBDBDBA], [0.86, 0.93, 1.04]),
    ([0xC3D3CB, 0xB8563F, 0xCBC0AE], [0.94, 0.98, 0.92]),
    ([0xD9D6DE, 0xC79A3A, 0xB7B4B4], [0.98, 0.87, 0.84]),
];

/// Returns the row of the feet in `lane`, and an average person's height in pixels at that row.
pub(super) fn project_lane(lane: f32) -> (f32, f32) {
    let y = LANE_LIMITS_Y[0] + (LANE_LIMITS_Y[1] - LANE_LIMITS_Y[0]) * lane.clamp(0.0, 1.0);
    (y, HEIGHT_PER_ROW * (y - HORIZON_Y))
}

#[derive(Debug)]
pub(super) struct Camera {
    pub background: Canvas,
    channel_gains: Colour,
}

impl Camera {
    pub fn new(camera_index: usize, rng: &mut impl Rng) -> Self {
        let (colour_codes, channel_gains) = STYLES[camera_index % STYLES.len()];
        let [wall_colour, awning_colour, pavement_colour] = colour_codes.map(unpack_colour);
        let channel_gains = channel_gains.map(|gain| gain * rng.random_range(0.97..1.03));
        let tile_gains: [f32; 61] = std::array::from_fn(|_| rng.random_range(0.965..1.035));
        let vanishing_x = FRAME_WIDTH * rng.random_range(0.3..0.7);
        let mut background = Canvas::new(0..CAMERA_WIDTH.into(), 0..CAMERA_HEIGHT.into(), |point| {
            if point[1] < WALL_BASE_Y {
                shade_wall(point, wall_colour, &tile_gains)
            } else {
                shade_pavement(point, pavement_colour, vanishing_x, &tile_gains)
            }
        });
        let plinth_colour = scale_colour(blend_colours(wall_colour, pavement_colour, 0.6), 0.8);
        background.fill_rectangle([0.0, WALL_BASE_Y - 7.0], [FRAME_WIDTH, WALL_BASE_Y], plinth_colour);

        let (shop_spacing, door_index) = (rng.random_range(84.0..100.0), rng.random_range(1..3));
        let first_shop_x = rng.random_range(5.0..40.0);
        for shop_index in 0..5 {
            let x = first_shop_x + shop_spacing * shop_index as f32;
            draw_shop_front(&mut background, x, awning_colour, shop_index == door_index);
            if shop_index != door_index + 1 {
                draw_shrub(&mut background, x - shop_spacing / 2.0, rng);
            }
        }
        Self { background, channel_gains }
    }

    /// Applies the illumination and the sensor noise to `canvas`, and quantises it to RGB888.
    pub fn capture_image(&self, canvas: &Canvas, rng: &mut impl Rng) -> RgbImage {
        let mut image = RgbImage::new(canvas.columns.len() as u32, canvas.rows.len() as u32);
        rng.fill_bytes(&mut image);
        for (pixel, colour) in image.pixels_mut().zip(&canvas.pixels) {
            for ((value, intensity), gain) in pixel.0.iter_mut().zip(colour).zip(self.channel_gains) {
                // The difference of two uniform nibbles has a triangular distribution around zero.
                let noise = (f32::from(*value >> 4) - f32::from(*value & 15)) * (NOISE_AMPLITUDE / 15.0);
                *value = (intensity * gain + noise + 0.5) as u8;
            }
        }
        image
    }
}

/// Returns the brightness at `grid_position`, in tiles of `tile_size` pixels with joints about one pixel wide.
fn compute_tile_gain(grid_position: Point, tile_size: Point, tile_gains: &[f32]) -> f32 {
    let [column, row] = grid_position.map(|coordinate| coordinate + 64.0);
    let compute_coverage =
        |coordinate: f32, size: f32| (1.0 - (0.5 - (coordinate.fract() - 0.5).abs()) * size).max(0.0);
    let joint_coverage = compute_coverage(column, tile_size[0]).max(compute_coverage(row, tile_size[1]));
    tile_gains[(column as usize * 7 + row as usize * 23) % tile_gains.len()] * (1.0 - 0.11 * joint_coverage)
}

fn shade_wall([x, y]: Point, colour: Colour, tile_gains: &[f32]) -> Colour {
    let row = y / 8.0;
    scale_colour(colour, compute_tile_gain([x / 20.0 + 0.5 * row.floor(), row], [20.0, 8.0], tile_gains))
}

fn shade_pavement([x, y]: Point, colour: Colour, vanishing_x: f32, tile_gains: &[f32]) -> Colour {
    const TILE_WIDTH_PER_ROW: f32 = 0.17;
    const DEPTH_SCALE: f32 = 2600.0;
    let horizon_distance = y - HORIZON_Y;
    let tile_size =
        [TILE_WIDTH_PER_ROW * horizon_distance, horizon_distance * horizon_distance / DEPTH_SCALE];
    let grid_position = [(x - vanishing_x) / tile_size[0], DEPTH_SCALE / horizon_distance];
    let wall_shadow = 0.16 * (1.0 - (y - WALL_BASE_Y) / 14.0).max(0.0);
    scale_colour(colour, compute_tile_gain(grid_position, tile_size, tile_gains) - wall_shadow)
}

fn draw_shop_front(canvas: &mut Canvas, x: f32, awning_colour: Colour, is_door: bool) {
    let (frame_colour, half_width) = (unpack_colour(0xF3EFE6), if is_door { 18.0 } else { 26.0 });
    let (top, bottom) = (24.0, if is_door { WALL_BASE_Y } else { 78.0 });
    canvas.fill_rectangle([x - half_width - 2.0, top], [x + half_width + 2.0, bottom], frame_colour);
    for row in top as u32..bottom as u32 - 3 {
        let y = row as f32;
        let glass_colour =
            blend_colours(unpack_colour(0x587487), unpack_colour(0xA9C4CF), (y - top) / (bottom - top));
        for (left, right) in [(-half_width, -1.0), (1.0, half_width)] {
            canvas.fill_rectangle([x + left, y], [x + right, y + 1.0], glass_colour);
        }
    }
    canvas.fill_rectangle([x - half_width, 42.0], [x + half_width, 43.5], frame_colour);
    let sill_colour = scale_colour(frame_colour, 0.78);
    canvas.fill_rectangle(
        [x - half_width - 4.0, bottom - 1.0],
        [x + half_width + 4.0, bottom + 2.0],
        sill_colour,
    );

    canvas.draw_shadow([x + 2.0, 30.0], [half_width + 10.0, 8.0], 0.25);
    let stripe_width = (2.0 * half_width + 10.0) / 9.0;
    for stripe_index in 0..9 {
        let left = x - half_width - 5.0 + stripe_width * stripe_index as f32;
        let colour = if stripe_index % 2 == 0 { awning_colour } else { frame_colour };
        let stripe_end = ([left + stripe_width / 2.0, 26.0], stripe_width / 2.0);
        canvas.fill_capsule(stripe_end, stripe_end, |_| scale_colour(colour, 0.92));
        canvas.fill_rectangle([left, 12.0], [left + stripe_width + 0.5, 26.0], colour);
    }
}

fn draw_shrub(canvas: &mut Canvas, x: f32, rng: &mut impl Rng) {
    canvas.draw_shadow([x + 4.0, WALL_BASE_Y + 5.0], [15.0, 4.0], 0.25);
    for leaf_index in 0..28 {
        let relative_height = rng.random_range(0.0..1.0);
        let offset_x = 7.0 * (1.0 - 0.7 * relative_height) * rng.random_range(-1.0..1.0);
        let leaf = ([x + offset_x, WALL_BASE_Y - 12.0 - 22.0 * relative_height], rng.random_range(3.0..5.0));
        let colour =
            blend_colours(unpack_colour(0x3E6B3F), unpack_colour(0x79A659), leaf_index as f32 / 28.0);
        canvas.fill_capsule(leaf, leaf, |_| colour);
    }
    let pot_colour = unpack_colour(0x9A6A4E);
    let rim_colour = scale_colour(pot_colour, 1.12);
    canvas.fill_rectangle([x - 7.0, WALL_BASE_Y - 7.0], [x + 7.0, WALL_BASE_Y + 6.0], pot_colour);
    canvas.fill_rectangle([x - 8.5, WALL_BASE_Y - 9.0], [x + 8.5, WALL_BASE_Y - 6.0], rim_colour);
}
