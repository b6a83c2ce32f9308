//! Packet framing in a byte stream.
//!
//! ```text
//! 0x00 | COBS( version: u8 | postcard(Packet) | CRC-32: u32 ) | 0x00
//! ```
//!
//! The leading zero terminates any preceding noise, so a damaged frame does not affect the next one.
//! The framing and the position of the version byte are the same in every release.

use serde::{Deserialize, Serialize};

use super::crypto_types::{Key, Nonce, TAG_BYTES, Tag};
use crate::id::NodeId;
use crate::math::checksum::{self, CRC};

/// The protocol version. It changes whenever the meaning of a packet or a message changes.
pub const VERSION: u8 = 2;
/// The maximum length of a message before encryption.
pub const MAX_MESSAGE_BYTES: usize = 1200;
const CRC_BYTES: usize = size_of::<u32>();
/// A message with its version, variant index, counter, length, tag and checksum.
const MAX_PACKET_BYTES: usize = MAX_MESSAGE_BYTES + 1 + 1 + 10 + 2 + TAG_BYTES + CRC_BYTES;
const MAX_FRAME_BYTES: usize = cobs::max_encoding_length(MAX_PACKET_BYTES);

/// The contents of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packet<'a> {
    /// From the host: starts a session.
    HandshakeRequest { host_nonce: Nonce },
    /// From the node: the response to the request that carried `host_nonce`. `key_proof` is `None` if
    /// the node is unpaired.
    HandshakeResponse { host_nonce: Nonce, node_nonce: Nonce, node: NodeId, key_proof: Option<Tag> },
    /// From the host: gives an unpaired node its key.
    Pair { key: Key },
    /// An encrypted message, in either direction.
    Encrypted { counter: u64, ciphertext: &'a [u8], tag: Tag },
    /// From the node: it has no session, because it has restarted or uses another protocol version.
    NoSession,
}

/// The reason why a frame was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// Noise, or a truncated frame.
    #[error("a frame was damaged")]
    Damaged,
    /// A frame with a valid checksum and this other version.
    #[error("the peer uses protocol version {0}, but this build uses version {VERSION}")]
    UnsupportedVersion(u8),
}

impl<'a> Packet<'a> {
    /// Frames the packet, and passes the frame to `send`.
    ///
    /// # Panics
    /// If a ciphertext is longer than [`MAX_MESSAGE_BYTES`].
    pub fn emit(&self, send: impl FnOnce(&[u8])) {
        let mut packet = [VERSION; MAX_PACKET_BYTES];
        let body = postcard::to_slice(self, &mut packet[1..MAX_PACKET_BYTES - CRC_BYTES]);
        let length = 1 + body.map_or(0, |body| body.len());
        assert!(length > 1, "the message exceeds MAX_MESSAGE_BYTES");
        let checksum = CRC.checksum(&packet[..length]);
        packet[length..][..CRC_BYTES].copy_from_slice(&checksum.to_le_bytes());

        let mut frame = [0; MAX_FRAME_BYTES + 2];
        let encoded_length = cobs::encode(&packet[..length + CRC_BYTES], &mut frame[1..]);
        // After a final run of exactly 254 bytes, the encoder writes a code byte here and excludes it
        // from `encoded_length`.
        frame[encoded_length + 1] = 0;
        send(&frame[..encoded_length + 2]);
    }

    fn parse(frame: &'a mut [u8]) -> Result<Self, FrameError> {
        let length = cobs::decode_in_place(frame).map_err(|_| FrameError::Damaged)?;
        match checksum::strip_checksum(&frame[..length]) {
            Some([VERSION, body @ ..]) => postcard::from_bytes(body).map_err(|_| FrameError::Damaged),
            Some(&[version, ..]) => Err(FrameError::UnsupportedVersion(version)),
            _ => Err(FrameError::Damaged),
        }
    }
}

/// Assembles received bytes into packets.
pub struct Deframer {
    buffer: [u8; MAX_FRAME_BYTES],
    /// Also counts the bytes that exceed `buffer`, so that an oversized frame is dropped entirely.
    frame_length: usize,
}

impl Deframer {
    /// Creates a deframer that is at a frame boundary.
    pub const fn new() -> Self {
        Self { buffer: [0; MAX_FRAME_BYTES], frame_length: 0 }
    }

    /// Consumes `byte`. If it terminates a frame, returns the result of parsing that frame.
    pub fn push(&mut self, byte: u8) -> Option<Result<Packet<'_>, FrameError>> {
        if byte != 0 {
            if let Some(destination) = self.buffer.get_mut(self.frame_length) {
                *destination = byte;
            }
            self.frame_length = self.frame_length.saturating_add(1);
            return None;
        }
        let length = core::mem::take(&mut self.frame_length);
        (length > 0).then(|| Packet::parse(self.buffer.get_mut(..length).ok_or(FrameError::Damaged)?))
    }
}

impl Default for Deframer {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_frame(packet: Packet) -> Vec<u8> {
        let mut bytes = Vec::new();
        packet.emit(|frame| bytes.extend(frame));
        bytes
    }

    /// Parses each frame of `bytes`, and encodes each valid packet again.
    fn reencode_frames(bytes: &[u8]) -> Vec<Result<Vec<u8>, FrameError>> {
        let mut deframer = Deframer::new();
        bytes.iter().filter_map(|&byte| Some(deframer.push(byte)?.map(encode_frame))).collect()
    }

    #[test]
    fn frames_match_literal_bytes() {
        let frame = [0, 7, 2, 4, 0x64, 0xB4, 0x82, 0x74, 0];
        assert_eq!(encode_frame(Packet::NoSession), frame);
        assert_eq!(reencode_frames(&frame), [Ok(frame.to_vec())]);
        let other_version = [0, 7, 9, 4, 0xAF, 0x6D, 0x76, 0x97, 0];
        assert_eq!(reencode_frames(&other_version), [Err(FrameError::UnsupportedVersion(9))]);
    }

    #[test]
    fn frame_is_terminated_for_every_message_length() {
        for ciphertext in (0..=MAX_MESSAGE_BYTES).map(|length| &[1; MAX_MESSAGE_BYTES][..length]) {
            let frame = encode_frame(Packet::Encrypted { counter: u64::MAX, ciphertext, tag: [1; 16] });
            assert_eq!(reencode_frames(&frame), [Ok(frame.clone())], "{} bytes", ciphertext.len());
        }
    }

    #[test]
    fn truncated_or_oversized_frame_does_not_affect_the_next() {
        let valid = encode_frame(Packet::HandshakeRequest { host_nonce: [5; 16] });
        let oversized = [7; 3 * MAX_FRAME_BYTES];
        for noise in (2..valid.len() - 1).map(|length| &valid[..length]).chain([&oversized[..]]) {
            let expected = [Err(FrameError::Damaged), Ok(valid.clone())];
            assert_eq!(reencode_frames(&[noise, &valid].concat()), expected);
        }
    }
}
