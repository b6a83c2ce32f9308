//! The framing of files whose payload is serialised with `postcard`.
//!
//! ```text
//! | magic: 4 bytes | version: u16 | postcard(payload) | CRC-32 of all preceding bytes |
//! ```

use anyhow::{Context, Result, ensure};
use passerby_core::math::checksum::{self, CRC};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The header of one file format.
pub(crate) struct Envelope {
    /// The name of the format in error messages.
    pub kind: &'static str,
    pub magic: &'static [u8; 4],
    pub version: u16,
}

impl Envelope {
    /// Serialises `payload` between the header and the checksum.
    pub fn emit(&self, payload: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = [&self.magic[..], &self.version.to_le_bytes()].concat();
        postcard::to_extend(payload, &mut bytes)?;
        bytes.extend(CRC.checksum(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// Validates the header and the checksum of `bytes`, and deserialises the payload.
    pub fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let kind = self.kind;
        let describe_corruption = || format!("the {kind} is damaged or cut off");
        let after_magic =
            bytes.strip_prefix(self.magic).with_context(|| format!("this is not a Passerby {kind}"))?;
        let version = u16::from_le_bytes(*after_magic.first_chunk().with_context(describe_corruption)?);
        ensure!(
            version == self.version,
            "the {kind} has format version {version}, which this release does not read"
        );
        let header_size = self.magic.len() + size_of_val(&version);
        let payload = checksum::strip_checksum(bytes).and_then(|verified| verified.get(header_size..));
        payload.and_then(|payload| postcard::from_bytes(payload).ok()).with_context(describe_corruption)
    }
}
