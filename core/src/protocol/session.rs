//! Encryption for one connection: HKDF-SHA-256 and ChaCha20-Poly1305.
//!
//! Each direction has its own key, derived from the pairing key and a random nonce from each end. A
//! message's counter is its cipher nonce. So no nonce repeats under one key, even across resets, and a
//! message recorded in one session cannot be decrypted in another.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use hkdf::Hkdf;
use sha2::Sha256;

pub use super::crypto_types::Nonce;
#[doc(hidden)]
pub use super::crypto_types::{Key, TAG_BYTES, Tag};
use super::packet::Packet;

/// One end of the link.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Host,
    Node,
}

/// The reason why an encrypted message was rejected.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecryptError {
    /// It was modified, or encrypted under another key.
    Forged,
    /// It is authentic, but was replayed or reordered.
    Stale,
}

/// The keys and counters of one connection.
#[doc(hidden)]
pub struct Session {
    send_key: Key,
    receive_key: Key,
    key_proof: Tag,
    send_counter: u64,
    receive_counter: u64,
}

impl Session {
    /// Derives the keys of `side` from `pairing_key` and the two handshake nonces.
    pub fn new(side: Side, pairing_key: &Key, host_nonce: &Nonce, node_nonce: &Nonce) -> Self {
        let mut keys = [[0; 32]; 3];
        let hkdf = Hkdf::<Sha256>::new(Some([*host_nonce, *node_nonce].as_flattened()), pairing_key);
        assert!(
            hkdf.expand(b"passerby link", keys.as_flattened_mut()).is_ok(),
            "HKDF outputs up to 8,160 bytes"
        );
        let [host_key, node_key, proof_bytes] = keys;
        let (send_key, receive_key) = match side {
            Side::Host => (host_key, node_key),
            Side::Node => (node_key, host_key),
        };
        let key_proof = core::array::from_fn(|index| proof_bytes[index]);
        Self { send_key, receive_key, key_proof, send_counter: 0, receive_counter: 0 }
    }

    /// Returns a value that is equal at both ends only if their pairing keys are equal, so that a host
    /// detects a wrong key during the handshake.
    pub fn get_key_proof(&self) -> Tag {
        self.key_proof
    }

    /// Encrypts `message` in place.
    pub fn encrypt<'a>(&mut self, message: &'a mut [u8]) -> Packet<'a> {
        self.send_counter += 1;
        let cipher = ChaCha20Poly1305::new(&self.send_key.into());
        let nonce = to_cipher_nonce(self.send_counter);
        let Ok(tag) = cipher.encrypt_inout_detached(&nonce, &[], message.into()) else {
            unreachable!("the cipher accepts up to 256 GiB");
        };
        Packet::Encrypted { counter: self.send_counter, ciphertext: message, tag: tag.into() }
    }

    /// Decrypts `message` in place. `counter` must increase, but may skip the values of lost frames.
    pub fn decrypt(&mut self, counter: u64, message: &mut [u8], tag: Tag) -> Result<(), DecryptError> {
        ChaCha20Poly1305::new(&self.receive_key.into())
            .decrypt_inout_detached(&to_cipher_nonce(counter), &[], message.into(), &tag.into())
            .map_err(|_| DecryptError::Forged)?;
        if counter <= self.receive_counter {
            return Err(DecryptError::Stale);
        }
        self.receive_counter = counter;
        Ok(())
    }
}

fn to_cipher_nonce(counter: u64) -> chacha20poly1305::Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_le_bytes());
    nonce.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A counter, a ciphertext and a tag.
    type EncryptedMessage = (u64, [u8; 5], Tag);

    fn create_session(side: Side) -> Session {
        Session::new(side, &[1; 32], &[2; 16], &[3; 16])
    }

    fn encrypt_message(session: &mut Session, mut message: [u8; 5]) -> EncryptedMessage {
        let Packet::Encrypted { counter, tag, .. } = session.encrypt(&mut message) else { unreachable!() };
        (counter, message, tag)
    }

    fn decrypt_message(session: &mut Session, encrypted: EncryptedMessage) -> Result<[u8; 5], DecryptError> {
        let (counter, mut message, tag) = encrypted;
        session.decrypt(counter, &mut message, tag).map(|()| message)
    }

    /// The expected bytes come from OpenSSL's HKDF and ChaCha20-Poly1305.
    #[test]
    fn ciphertext_matches_openssl() {
        let expected = (1, [65, 233, 162, 203, 207], 0xC7843218168ED11FA0B155D4CA2A8EC9_u128.to_be_bytes());
        assert_eq!(encrypt_message(&mut create_session(Side::Host), *b"hello"), expected);
        assert_eq!(decrypt_message(&mut create_session(Side::Node), expected), Ok(*b"hello"));
    }

    #[test]
    fn replayed_and_reordered_messages_are_stale() {
        let (mut host, mut node) = (create_session(Side::Host), create_session(Side::Node));
        let first = encrypt_message(&mut host, *b"first");
        let second = encrypt_message(&mut host, *b"later");
        assert_eq!(decrypt_message(&mut node, second), Ok(*b"later"));
        assert_eq!(decrypt_message(&mut node, second), Err(DecryptError::Stale));
        assert_eq!(decrypt_message(&mut node, first), Err(DecryptError::Stale));
    }

    #[test]
    fn modified_reflected_and_cross_session_messages_are_forged() {
        let (counter, message, tag) = encrypt_message(&mut create_session(Side::Host), *b"hello");
        let other_session = Session::new(Side::Node, &[1; 32], &[2; 16], &[4; 16]);
        for (mut session, encrypted) in [
            (create_session(Side::Node), (counter + 1, message, tag)),
            (create_session(Side::Node), (counter, message.map(|byte| byte ^ 1), tag)),
            (create_session(Side::Host), (counter, message, tag)),
            (other_session, (counter, message, tag)),
        ] {
            assert_eq!(decrypt_message(&mut session, encrypted), Err(DecryptError::Forged));
        }
    }
}
