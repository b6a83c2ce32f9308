//! The files that release 0.1.0 wrote.

use std::path::PathBuf;

use passerby_core::protocol::shared_memory::FLASH_BYTES;
use passerby_core::store::{ERASED_BYTE, WORD_BYTES};

/// Returns the path of the sample `name`.
pub fn get_version_1_path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("samples/version-1").join(name)
}

/// Returns the flash image. `flash.words` lists each word that is not erased: a four-byte address, then the word.
pub fn read_version_1_flash() -> Vec<u8> {
    let mut flash = vec![ERASED_BYTE; FLASH_BYTES];
    for entry in std::fs::read(get_version_1_path("flash.words")).unwrap().chunks(4 + WORD_BYTES) {
        let (address, word) = entry.split_first_chunk().unwrap();
        flash[u32::from_le_bytes(*address) as usize..][..WORD_BYTES].copy_from_slice(word);
    }
    flash
}
