//! Pixels from the memory that the emulator shares with its host, as a camera's DMA would leave them.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU32, Ordering};

use passerby_core::frame::CAMERA_BYTES;
use passerby_core::protocol::shared_memory;

fn get_shared_counter(offset: usize) -> &'static AtomicU32 {
    // SAFETY: the word is mapped and aligned, and only ever read and written whole.
    unsafe { AtomicU32::from_ptr((shared_memory::BASE_ADDRESS + offset) as *mut u32) }
}

/// The emulated sensor is present once the host has written a frame. Its id is 0.
pub fn get_sensor_id() -> Option<u16> {
    (get_shared_counter(shared_memory::FRAMES_WRITTEN_OFFSET).load(Ordering::Relaxed) != 0).then_some(0)
}

/// The shared frame buffers.
pub struct Camera {
    captured_count: u32,
}

impl Camera {
    pub(super) fn new() -> Self {
        Self {
            captured_count: get_shared_counter(shared_memory::FRAMES_PROCESSED_OFFSET)
                .load(Ordering::Relaxed),
        }
    }

    /// The sensor's frame, if it is new.
    pub fn capture_frame(&mut self) -> Option<&[u8; CAMERA_BYTES]> {
        // The last frame's borrow has ended, so the host may replace it.
        get_shared_counter(shared_memory::FRAMES_PROCESSED_OFFSET)
            .store(self.captured_count, Ordering::Release);
        let written_count = get_shared_counter(shared_memory::FRAMES_WRITTEN_OFFSET).load(Ordering::Acquire);
        // SAFETY: the host does not write the frame until it is counted as processed.
        (core::mem::replace(&mut self.captured_count, written_count) != written_count).then(|| unsafe {
            &*((shared_memory::BASE_ADDRESS + shared_memory::SENSOR_FRAME_OFFSET) as *const _)
        })
    }

    /// The buffer for pixels that come with a request.
    pub fn borrow_window(&mut self) -> &mut [u8; CAMERA_BYTES] {
        // SAFETY: the host writes here only between requests, and there is one `Camera`.
        unsafe { &mut *((shared_memory::BASE_ADDRESS + shared_memory::WINDOW_OFFSET) as *mut _) }
    }
}
