//! The link errors that callers distinguish by type.

use std::time::Duration;

/// The maximum time without a packet from the node. It covers a bank erase, which stalls the node for up to 4 s.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// The node has no session, which implies that it has restarted.
#[derive(Debug, thiserror::Error)]
#[error("the node restarted")]
pub struct NodeRestarted;

/// The node has sent nothing for longer than any flash erase takes.
#[derive(Debug, thiserror::Error)]
#[error("the node has not responded for {} seconds", RESPONSE_TIMEOUT.as_secs())]
pub struct ResponseTimeout;

/// The reply cannot be decoded, or its type does not match the request.
#[derive(Debug, thiserror::Error)]
#[error("the node's reply is malformed or does not match the request")]
pub(super) struct UnexpectedReply;
