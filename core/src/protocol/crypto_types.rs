//! The byte arrays that packets carry and sessions use.

/// The secret that a node shares with its paired host.
pub type Key = [u8; 32];
/// Random bytes that one end contributes to a handshake.
pub type Nonce = [u8; 16];
/// The length of a [`Tag`].
pub const TAG_BYTES: usize = 16;
/// An authentication tag: it shows that a message is unmodified, and comes from a holder of the key.
pub type Tag = [u8; TAG_BYTES];
