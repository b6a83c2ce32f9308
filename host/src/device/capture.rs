//! Converts a node's snapshots, and the crops that it shares for training, to images.

use anyhow::{Context, Result};
use image::RgbImage;
use passerby_core::crop::{HEIGHT, WIDTH};
use passerby_core::frame::Rgb565;

use super::client::TrackCrop;

/// Converts `width` × `height` RGB565 `pixels` to RGB888.
pub fn decode_rgb565(pixels: &[u8], width: u32, height: u32) -> Result<RgbImage> {
    let rgb = pixels.as_chunks().0.iter().flat_map(|&bytes| Rgb565(u16::from_le_bytes(bytes)).to_rgb());
    RgbImage::from_vec(width, height, rgb.collect())
        .with_context(|| format!("{} bytes are too few for a {width}x{height} RGB565 image", pixels.len()))
}

impl TrackCrop {
    /// Converts the pixels to RGB888. Cropping the whole image reproduces them.
    pub(crate) fn to_image(&self) -> Result<RgbImage> {
        decode_rgb565(&self.pixels, WIDTH as u32, HEIGHT as u32)
    }
}
