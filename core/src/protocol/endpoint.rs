//! The node's end of the link: it authenticates the host, and executes each request at most once.

use heapless::Vec;

use super::crypto_types::{Key, Nonce, Tag};
use super::message::{HostMessage, NodeMessage, Notice};
use super::packet::{Deframer, FrameError, MAX_MESSAGE_BYTES, Packet};
use super::session::{DecryptError, Session, Side};
use super::status::LinkErrorCounters;
use crate::id::NodeId;

/// The services that the link needs from a board.
pub trait Wire {
    /// Sends one complete frame to the host. Delivery is not guaranteed.
    fn send(&mut self, frame: &[u8]);
    /// Returns unpredictable bytes, which must not repeat after a reset.
    fn entropy(&mut self) -> Nonce;
}

/// The id of a node whose store failed to mount, and whose own id or key is unreadable.
pub const RECOVERY_NODE: NodeId = NodeId(0);
/// The key of [`RECOVERY_NODE`]. Like an unpaired node, it accepts any host, but only for recovery.
pub const RECOVERY_KEY: Key = [0; _];

/// The credentials with which a node responds to a handshake.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub node: NodeId,
    /// The pairing key, or `None` while the node is unpaired.
    pub key: Option<Key>,
}

/// The effect of a received packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// A host has sent this key to the unpaired node.
    PairingRequested(Key),
    /// A new session is authenticated, and its first request is pending.
    Connected,
    /// The current session has received a message. A request may be pending.
    MessageReceived,
}

/// The progress of the latest request, with its id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestState {
    Idle,
    Pending(u32),
    Completed(u32),
}

/// One plaintext message.
pub type MessageBuffer = Vec<u8, MAX_MESSAGE_BYTES>;

/// Decodes the paired host's requests from bytes, and encodes responses and notices.
pub struct Endpoint {
    deframer: Deframer,
    session: Option<Session>,
    /// The result of the latest handshake. A handshake request is not authenticated, so this replaces
    /// `session` only after it has decrypted a message.
    unconfirmed_session: Option<Session>,
    request_state: RequestState,
    /// The pending request, or the response to the completed one, which is kept for retransmission.
    last_message: MessageBuffer,
    errors: LinkErrorCounters,
}

impl Endpoint {
    pub fn new() -> Self {
        Self {
            deframer: Deframer::new(),
            session: None,
            unconfirmed_session: None,
            request_state: RequestState::Idle,
            last_message: MessageBuffer::new(),
            errors: LinkErrorCounters::default(),
        }
    }

    pub fn get_error_counters(&self) -> LinkErrorCounters {
        self.errors
    }

    /// Whether an authenticated session exists.
    pub fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    /// Ends the session, and discards its pending request or stored response.
    pub fn disconnect(&mut self) {
        (self.session, self.unconfirmed_session, self.request_state) = (None, None, RequestState::Idle);
    }

    /// Consumes one `byte` from the link.
    pub fn receive_byte(&mut self, byte: u8, identity: &Identity, wire: &mut dyn Wire) -> Option<LinkEvent> {
        match self.deframer.push(byte)? {
            Ok(Packet::HandshakeRequest { host_nonce }) => {
                let node_nonce = wire.entropy();
                self.unconfirmed_session =
                    identity.key.map(|key| Session::new(Side::Node, &key, &host_nonce, &node_nonce));
                let key_proof = self.unconfirmed_session.as_ref().map(Session::get_key_proof);
                Packet::HandshakeResponse { host_nonce, node_nonce, node: identity.node, key_proof }
                    .emit(|frame| wire.send(frame));
            }
            Ok(Packet::Pair { key }) if identity.key.is_none() => {
                return Some(LinkEvent::PairingRequested(key));
            }
            Ok(Packet::Pair { .. }) => increment_counter(&mut self.errors.unpaired_count),
            Ok(Packet::Encrypted { counter, ciphertext, tag }) => match MessageBuffer::from_slice(ciphertext)
            {
                Ok(message) => return self.handle_ciphertext(counter, message, tag, wire),
                Err(_) => increment_counter(&mut self.errors.damaged_count),
            },
            Err(FrameError::UnsupportedVersion(_)) => Packet::NoSession.emit(|frame| wire.send(frame)),
            Ok(Packet::HandshakeResponse { .. } | Packet::NoSession) | Err(FrameError::Damaged) => {
                increment_counter(&mut self.errors.damaged_count)
            }
        }
        None
    }

    fn handle_ciphertext(
        &mut self,
        counter: u64,
        mut message: MessageBuffer,
        tag: Tag,
        wire: &mut dyn Wire,
    ) -> Option<LinkEvent> {
        // Failed authentication leaves `message` unchanged, so the current session can try it next.
        if let Some(session) =
            self.unconfirmed_session.take_if(|session| session.decrypt(counter, &mut message, tag).is_ok())
        {
            (self.session, self.request_state) = (Some(session), RequestState::Idle);
            self.handle_plaintext(&message, wire);
            return Some(LinkEvent::Connected);
        }
        match self.session.as_mut().map(|session| session.decrypt(counter, &mut message, tag)) {
            Some(Ok(())) => {
                self.handle_plaintext(&message, wire);
                return Some(LinkEvent::MessageReceived);
            }
            Some(Err(DecryptError::Forged)) => increment_counter(&mut self.errors.forged_count),
            Some(Err(DecryptError::Stale)) => increment_counter(&mut self.errors.stale_count),
            None => {
                increment_counter(&mut self.errors.unpaired_count);
                Packet::NoSession.emit(|frame| wire.send(frame));
            }
        }
        None
    }

    fn handle_plaintext(&mut self, message: &MessageBuffer, wire: &mut dyn Wire) {
        let Ok(HostMessage { id, .. }) = postcard::from_bytes(message) else {
            return increment_counter(&mut self.errors.damaged_count);
        };
        match self.request_state {
            RequestState::Pending(_) => self.send_notice(Notice::InProgress, wire),
            RequestState::Completed(last_id) if id == last_id => {
                self.send_message(self.last_message.clone(), wire)
            }
            RequestState::Completed(last_id) if id < last_id => {
                increment_counter(&mut self.errors.stale_count)
            }
            RequestState::Completed(_) | RequestState::Idle => {
                self.last_message.clone_from(message);
                self.request_state = RequestState::Pending(id);
            }
        }
    }

    /// Copies the request that awaits [`Self::send_response`] into `buffer`, and decodes it.
    pub fn get_pending_request<'a>(&self, buffer: &'a mut MessageBuffer) -> Option<HostMessage<'a>> {
        let RequestState::Pending(_) = self.request_state else { return None };
        buffer.clone_from(&self.last_message);
        postcard::from_bytes(buffer).ok()
    }

    /// Completes the pending request with `response`.
    // Not inlined, so that its message buffers are not on the stack while a request executes.
    #[inline(never)]
    pub fn send_response(&mut self, response: &NodeMessage, wire: &mut dyn Wire) {
        let RequestState::Pending(id) = self.request_state else { return };
        self.last_message = encode_message(response);
        self.request_state = RequestState::Completed(id);
        self.send_message(self.last_message.clone(), wire);
    }

    /// Sends `notice` once, if a host is connected.
    pub fn send_notice(&mut self, notice: Notice, wire: &mut dyn Wire) {
        self.send_message(encode_message(&NodeMessage::Notice(notice)), wire);
    }

    fn send_message(&mut self, mut message: MessageBuffer, wire: &mut dyn Wire) {
        if let Some(session) = &mut self.session {
            session.encrypt(&mut message).emit(|frame| wire.send(frame));
        }
    }
}

/// Every message fits the buffer, which a test in [`super::message`] checks.
fn encode_message(message: &NodeMessage) -> MessageBuffer {
    let mut bytes = MessageBuffer::from_array([0; MAX_MESSAGE_BYTES]);
    let length = postcard::to_slice(message, &mut bytes).map_or(0, |encoded| encoded.len());
    bytes.truncate(length);
    bytes
}

fn increment_counter(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}
