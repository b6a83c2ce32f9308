//! Writes results as self-contained HTML pages, CSV files and NumPy files.

pub mod eval;
pub mod journeys;
pub mod npy;
mod plot;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::RgbImage;
use image::codecs::jpeg::JpegEncoder;

/// Encodes `image` as a Base64 JPEG, for a `data:` URL.
fn encode_jpeg_base64(image: &RgbImage) -> Result<String> {
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, 85).encode_image(image)?;
    Ok(BASE64_STANDARD.encode(jpeg))
}
