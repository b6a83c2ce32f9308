//! Crops stored in an anonymous temporary file, so that a video is decoded once and its crops use no memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use image::RgbImage;

use super::track::ImageSequence;
use crate::io::pending_file::create_anonymous_file;

const WRITE_ERROR: &str = "cannot store crops in the temporary directory; set TMPDIR to use another";

/// A shared handle to a temporary file of raw RGB888 images.
#[derive(Clone, Debug)]
pub(crate) struct Spool(Arc<Mutex<File>>);

/// The location of one image in a [`Spool`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpoolEntry {
    offset: u64,
    size: (u32, u32),
}

impl Spool {
    pub fn create() -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(create_anonymous_file().context(WRITE_ERROR)?))))
    }

    pub fn append_image(&self, image: &RgbImage) -> Result<SpoolEntry> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file.seek(SeekFrom::End(0)).context(WRITE_ERROR)?;
        file.write_all(image).context(WRITE_ERROR)?;
        Ok(SpoolEntry { offset, size: image.dimensions() })
    }
}

/// The images of one track, stored in `spool`.
#[derive(Debug)]
pub(crate) struct SpooledImages {
    pub spool: Spool,
    pub entries: Vec<SpoolEntry>,
}

impl ImageSequence for SpooledImages {
    fn get_image_count(&self) -> usize {
        self.entries.len()
    }

    fn read_image(&self, index: usize) -> Result<RgbImage> {
        let SpoolEntry { offset, size: (width, height) } = self.entries[index];
        let mut image = RgbImage::new(width, height);
        let mut file = self.spool.0.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut image)?;
        Ok(image)
    }
}
