//! Reassembles the images that a node sends in chunks.

use passerby_core::crop::{HEIGHT, WIDTH};
use passerby_core::frame::{CAMERA_BYTES, Rgb565};
use passerby_core::id::TrackId;
use passerby_core::protocol::Notice;

const CROP_BYTES: usize = WIDTH * HEIGHT * size_of::<Rgb565>();

/// One frame of one track.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackCrop {
    /// The track that the crop belongs to.
    pub track_id: TrackId,
    /// [`WIDTH`] × [`HEIGHT`] pixels in RGB565.
    pub pixels: Vec<u8>,
}

/// The complete images, and the partial one. An image with a missing chunk is discarded.
#[derive(Default)]
pub(super) struct ImageAssembler {
    pub crops: Vec<TrackCrop>,
    pub snapshot: Option<Vec<u8>>,
    /// The serial number of the crop in `buffer`, or `None` for a snapshot.
    current_serial: Option<u32>,
    buffer: Vec<u8>,
}

impl ImageAssembler {
    /// Adds the chunk in `notice`, if it has one.
    pub fn add_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Crop { track, serial, offset, bytes } => {
                let pixels = self.add_chunk(Some(serial), offset, bytes, CROP_BYTES);
                self.crops.extend(pixels.map(|pixels| TrackCrop { track_id: track, pixels }));
            }
            Notice::Snapshot { offset, bytes } => {
                self.snapshot = self.add_chunk(None, offset, bytes, CAMERA_BYTES).or(self.snapshot.take());
            }
            Notice::InProgress | Notice::Log(_) => {}
        }
    }

    /// Returns the image once it has `image_bytes` contiguous bytes.
    fn add_chunk(
        &mut self,
        serial: Option<u32>,
        offset: u32,
        chunk: &[u8],
        image_bytes: usize,
    ) -> Option<Vec<u8>> {
        if std::mem::replace(&mut self.current_serial, serial) != serial || offset == 0 {
            self.buffer.clear();
        }
        if offset as usize == self.buffer.len() {
            self.buffer.extend(chunk);
        }
        (self.buffer.len() == image_bytes).then(|| std::mem::take(&mut self.buffer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crop_with_missing_chunk_is_discarded() {
        let (mut assembler, track) = (ImageAssembler::default(), TrackId(9));
        for (serial, chunk_indices) in [(1, &[0, 1][..]), (2, &[2, 3]), (3, &[0, 1, 3]), (4, &[0, 1, 2, 3])] {
            for chunk_index in chunk_indices {
                let (offset, bytes) = (1024 * chunk_index, &[serial as u8; 1024]);
                assembler.add_notice(Notice::Crop { track, serial, offset, bytes });
            }
        }
        assert_eq!(assembler.crops, [TrackCrop { track_id: track, pixels: vec![4; CROP_BYTES] }]);
    }
}
