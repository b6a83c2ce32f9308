//! Periodic value noise, for textures and for the sensor.

use std::sync::LazyLock;

use super::random::Sampler;

const LATTICE_PERIOD: usize = 64;
/// Texels of [`TEXTURE`] in one lattice spacing.
const TEXEL_DENSITY: usize = 4;
const TEXTURE_PERIOD: usize = TEXEL_DENSITY * LATTICE_PERIOD;

/// Independent values from -1 to 1.
static LATTICE: LazyLock<[[f32; LATTICE_PERIOD]; LATTICE_PERIOD]> = LazyLock::new(|| {
    let mut sampler = Sampler::new(0);
    std::array::from_fn(|_| std::array::from_fn(|_| sampler.sample_offset(1.0)))
});

/// Three octaves of noise, from -127 to 127.
static TEXTURE: LazyLock<Vec<i8>> = LazyLock::new(|| {
    let compute_texel = |index: usize| {
        let [x, y] =
            [index % TEXTURE_PERIOD, index / TEXTURE_PERIOD].map(|texel| texel as f32 / TEXEL_DENSITY as f32);
        let octaves = [(0.25, 60.0), (1.0, 80.0), (2.0, 40.0)];
        octaves
            .map(|(frequency, amplitude)| amplitude * compute_smooth_noise(frequency * x, frequency * y))
            .iter()
            .sum::<f32>() as i8
    };
    (0..TEXTURE_PERIOD * TEXTURE_PERIOD).map(compute_texel).collect()
});

/// Bilinear noise from -1 to 1, with a lattice spacing of 1.
#[inline]
pub fn compute_smooth_noise(x: f32, y: f32) -> f32 {
    let (x, y) = (round_to_bits(256.0 * x) as usize, round_to_bits(256.0 * y) as usize);
    let (left, right, across) =
        ((x >> 8) % LATTICE_PERIOD, ((x >> 8) + 1) % LATTICE_PERIOD, f32::from(x as u8) / 256.0);
    let interpolate_row = |index: usize| {
        let row = &LATTICE[index % LATTICE_PERIOD];
        row[left] + across * (row[right] - row[left])
    };
    let (top, bottom) = (interpolate_row(y >> 8), interpolate_row((y >> 8) + 1));
    top + f32::from(y as u8) / 256.0 * (bottom - top)
}

/// Fractal noise from -1 to 1, whose strongest octave has a lattice spacing of 1. It is not interpolated.
#[inline]
pub fn get_fractal_noise(x: f32, y: f32) -> f32 {
    let get_texel_index =
        |position: f32| round_to_bits(TEXEL_DENSITY as f32 * position) as usize % TEXTURE_PERIOD;
    f32::from(TEXTURE[get_texel_index(y) * TEXTURE_PERIOD + get_texel_index(x)]) * (1.0 / 127.0)
}

/// An integer whose low 22 bits are `value`, rounded, in two's complement. `value` must be within ±2²².
///
/// Unlike a cast, which saturates, this compiles to one addition and vectorises.
#[inline]
pub fn round_to_bits(value: f32) -> u32 {
    (value + (3 << 22) as f32).to_bits()
}
