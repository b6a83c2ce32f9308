//! The empty scene: a textured ground in perspective, and facades and clutter from a dead-leaves model.

use super::noise::compute_smooth_noise;
use super::random::Sampler;
use super::raster::{Canvas, Material, Outline, Point, blend_colours, scale_colour};
use super::viewpoint::Viewpoint;

/// Renders the ground, covers part of it with shapes, and varies the illumination slowly across the image.
pub fn render_backdrop(sampler: &mut Sampler, viewpoint: &Viewpoint) -> Canvas {
    let [width, height] = viewpoint.size.map(|length| length as f32);
    let mut canvas = render_ground(sampler, viewpoint);
    // Facades fill the image above this row. Some clutter lies anywhere.
    let facade_bottom = height * sampler.sample_uniform(0.1, 0.85);
    let shape_count = sampler.sample_log_uniform(25.0, 220.0) as usize;
    let (stray_probability, slant) = (sampler.sample_uniform(0.0, 0.4), sampler.sample_offset(0.6).powi(3));
    let (dominant_colour, uniformity) =
        (sampler.sample_colour(0.1, 0.8), sampler.sample_offset(0.6).max(0.0));
    for index in 0..shape_count {
        // Later shapes are smaller, so that they remain visible.
        let size = 60.0 / (1.0 + 0.35 * index as f32).sqrt() * sampler.sample_log_uniform(0.4, 1.3);
        let bottom = if index > 5 && sampler.sample_bool(stray_probability) { height } else { facade_bottom };
        let centre = [sampler.sample_uniform(0.0, width), sampler.sample_uniform(0.0, bottom) - 0.3 * size];
        let outline = sample_outline(sampler, centre, size, slant);
        let colour = blend_colours(sampler.sample_colour(0.04, 0.95), dominant_colour, uniformity);
        let material = Material::sample(sampler, colour, 2.5, 0.3);
        canvas.draw_outline(&outline, &material, sampler.sample_uniform(0.3, 2.0).min(1.0));
    }
    let (amplitude, phase) = (sampler.sample_uniform(0.0, 0.3), sampler.sample_uniform(0.0, 100.0));
    canvas.modify_pixels(|[x, y], pixel| {
        *pixel = scale_colour(*pixel, 1.0 + amplitude * compute_smooth_noise(phase + x / 50.0, y / 35.0))
    });
    canvas
}

/// Two surfaces, such as a path and a lawn, in bands that run in a random direction.
fn render_ground(sampler: &mut Sampler, viewpoint: &Viewpoint) -> Canvas {
    let [first, second, sky] = [0.25, 0.25, 30.0].map(|detail_size| {
        let colour = sampler.sample_colour(0.18, 0.85);
        Material::sample(sampler, colour, detail_size, 0.25)
    });
    let (sine, cosine) = libm::sincosf(sampler.sample_offset(3.2));
    let (band_frequency, band_level) = (sampler.sample_log_uniform(0.05, 0.5), sampler.sample_offset(0.7));
    Canvas::from_fn(viewpoint.size, |point| {
        let Some([x, y, _]) = viewpoint.unproject(point, 0.0) else { return sky.compute_colour(point) };
        let position = [x * cosine - y * sine, x * sine + y * cosine];
        let is_first = compute_smooth_noise(position[0] * band_frequency, 0.1 * position[1] * band_frequency)
            > band_level;
        if is_first { &first } else { &second }.compute_colour(position)
    })
}

/// Mostly upright rectangles, whose horizontal edges have the scene's `slant`; otherwise a capsule or a thin
/// line.
fn sample_outline(sampler: &mut Sampler, [x, y]: Point, size: f32, slant: f32) -> Outline {
    let aspect = sampler.sample_log_uniform(0.25, 3.0);
    let (half_width, half_height) = (0.5 * size * aspect, 0.5 * size / aspect);
    if sampler.sample_bool(0.7) {
        let corners = [[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]];
        return Outline::Quad(corners.map(|[across, down]| {
            [x + across * half_width, y + down * half_height + slant * across * half_width]
        }));
    }
    let radius = if sampler.sample_bool(0.4) {
        sampler.sample_uniform(0.2, 0.8)
    } else {
        size * sampler.sample_uniform(0.08, 0.35)
    };
    let end = [x + sampler.sample_offset(2.0 * half_width), y + sampler.sample_offset(2.0 * half_height)];
    Outline::Capsule([([x, y], radius), (end, radius * sampler.sample_uniform(0.5, 1.0))])
}
