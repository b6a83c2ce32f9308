//! The checksum of all stored and transmitted data.

/// CRC-32 as zlib computes it.
pub static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// Returns `bytes` without the last four, if those are the little-endian checksum of the rest.
pub fn strip_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (CRC.checksum(body).to_le_bytes() == *checksum).then_some(body)
}
