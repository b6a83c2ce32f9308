//! The real board's flash rules, over memory that is mirrored to a file on the emulator's host.
//!
//! The file is separate from the shared memory, so that a node's stored state never holds a pixel.
#![allow(unsafe_code)]

use passerby_core::protocol::shared_memory::{self, FLASH_BYTES, FLASH_GEOMETRY};
use passerby_core::store::{FlashImage, SimulatedFlash};
use semihosting::fs::File;
use semihosting::io::{Seek, SeekFrom, Write};

/// The emulated board's flash.
pub type Flash = SimulatedFlash<MirroredImage>;

/// Memory whose every write reaches the file, if there is one, before it returns.
pub struct MirroredImage {
    bytes: &'static mut [u8; FLASH_BYTES],
    file: Option<File>,
}

/// Call once.
pub fn open_flash() -> Flash {
    // SAFETY: these parts of the shared memory are mapped, and the host does not write them after boot.
    let (bytes, mirror_flag) = unsafe {
        (
            &mut *((shared_memory::BASE_ADDRESS + shared_memory::FLASH_OFFSET) as *mut _),
            *((shared_memory::BASE_ADDRESS + shared_memory::MIRROR_FLAG_OFFSET) as *const u32),
        )
    };
    let open_file = || File::options().read(true).write(true).open(shared_memory::FLASH_FILE_NAME);
    let Ok(file) = (mirror_flag != 0).then(open_file).transpose() else {
        defmt::panic!("cannot open the flash file")
    };
    SimulatedFlash::new(MirroredImage { bytes, file }, FLASH_GEOMETRY)
}

impl FlashImage for MirroredImage {
    #[inline]
    fn as_bytes(&self) -> &[u8] {
        self.bytes
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        if let Some(file) = &mut self.file {
            let result = file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.write_all(bytes));
            defmt::assert!(result.is_ok(), "cannot write the flash file");
        }
    }
}
