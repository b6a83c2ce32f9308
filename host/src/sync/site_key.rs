//! The site key, which encrypts the replicated entries and hides their keys from the broker.
//!
//! An encrypted packet of `n` bytes has this layout:
//!
//! ```text
//! 0         1       25           n - 16
//! | version | nonce | ciphertext | tag |
//! ```
//!
//! The cipher is XChaCha20-Poly1305, whose nonce is long enough for many senders to choose it at random.

use std::path::Path;

use anyhow::Result;
use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
use hkdf::Hkdf;
use passerby_core::protocol::session::{Key, TAG_BYTES};
use sha2::Sha256;

use super::entry::EntryKey;
use super::tombstone::NameTag;
use crate::device::keys::{generate_random_bytes, read_key_file};

/// The version of the packet layout and of the entries' encoding. Packets of another version are rejected.
const PACKET_VERSION: u8 = 2;
const NONCE_BYTES: usize = 24;

/// A keyed hash of an [`EntryKey`], which ends the entry's topic.
pub type Slot = u128;

/// The secret that a site's bridges share.
#[derive(Clone)]
pub struct SiteKey {
    hkdf: Hkdf<Sha256>,
    cipher_key: Key,
    site_id: u32,
}

impl SiteKey {
    /// Derives the cipher key and the site id from `master_key`.
    pub fn new(master_key: &Key) -> Self {
        let hkdf = Hkdf::new(Some(b"passerby site"), master_key);
        let cipher_key = derive_bytes(&hkdf, b"seal", &[]);
        let site_id = u32::from_be_bytes(derive_bytes(&hkdf, b"site", &[]));
        Self { hkdf, cipher_key, site_id }
    }

    /// Reads the private key file at `path`.
    pub fn read_file(path: &Path) -> Result<Self> {
        read_key_file(path).map(|master_key| Self::new(&master_key))
    }

    /// Returns the site's public id.
    pub fn get_site_id(&self) -> u32 {
        self.site_id
    }

    /// Returns the common prefix of the site's topics, without a trailing slash.
    pub fn get_topic_prefix(&self) -> String {
        format!("passerby/{:08x}", self.site_id)
    }

    /// Computes the keyed hash by which a version-1 ledger refers to `name`.
    pub fn compute_version_1_name_tag(&self, name: &str) -> NameTag {
        derive_bytes(&self.hkdf, b"name", name.as_bytes())
    }

    /// Computes the slot of the entries with `entry_key`.
    pub fn compute_slot(&self, entry_key: &EntryKey) -> Slot {
        let encoded_key = postcard::to_vec(entry_key).expect("an entry key is always serialisable");
        Slot::from_be_bytes(derive_bytes(&self.hkdf, b"slot", &encoded_key))
    }

    /// Encrypts `plaintext` into a packet that authenticates only in `slot`.
    pub fn encrypt_packet(&self, slot: Slot, plaintext: Vec<u8>) -> Result<Vec<u8>> {
        let nonce: [u8; NONCE_BYTES] = generate_random_bytes()?;
        let mut buffer = plaintext;
        let tag = XChaCha20Poly1305::new(&self.cipher_key.into())
            .encrypt_inout_detached(&nonce.into(), &build_associated_data(slot), buffer.as_mut_slice().into())
            .expect("the cipher accepts up to 256 GiB");
        Ok([&[PACKET_VERSION][..], &nonce[..], &buffer[..], &tag[..]].concat())
    }

    /// Returns the plaintext of `packet`, or `None` unless it was encrypted with this key for `slot`.
    pub fn decrypt_packet(&self, slot: Slot, packet: &[u8]) -> Option<Vec<u8>> {
        let (nonce, body) = packet.strip_prefix(&[PACKET_VERSION])?.split_first_chunk::<NONCE_BYTES>()?;
        let (ciphertext, tag) = body.split_last_chunk::<TAG_BYTES>()?;
        let (nonce, mut buffer, tag) = ((*nonce).into(), ciphertext.to_vec(), (*tag).into());
        XChaCha20Poly1305::new(&self.cipher_key.into())
            .decrypt_inout_detached(&nonce, &build_associated_data(slot), buffer.as_mut_slice().into(), &tag)
            .ok()?;
        Some(buffer)
    }
}

/// Expands `N` bytes, with `label` and `input` as the HKDF info.
fn derive_bytes<const N: usize>(hkdf: &Hkdf<Sha256>, label: &[u8; 4], input: &[u8]) -> [u8; N] {
    let mut output = [0; N];
    hkdf.expand_multi_info(&[label, input], &mut output).expect("HKDF expands up to 8,160 bytes");
    output
}

fn build_associated_data(slot: Slot) -> Vec<u8> {
    [&[PACKET_VERSION][..], &slot.to_be_bytes()].concat()
}
