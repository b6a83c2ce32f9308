//! The `defmt` log, which the node sends to its paired host.
//!
//! `defmt-persist` keeps it in a ring buffer that survives a reset, so the cause of a crash reaches the host
//! after the reboot. The host's decoder skips a truncated frame.

use defmt_persist::{Consumer, Identifier};

/// Unread bytes beyond this count are discarded. The remainder of the ring buffer (see `memory/sections.x`)
/// then stays free for a crash report, since `defmt-persist` drops new bytes when it is full.
const MAX_BACKLOG_BYTES: usize = 1024;

/// The reading end of the log.
pub struct LogReader(Consumer<'static>);

impl LogReader {
    /// Recovers the log from before the reset, and starts logging. Call once.
    pub fn new() -> Self {
        let Ok(consumer) = defmt_persist::init(Identifier::default()) else { panic!() };
        let mut reader = Self(consumer);
        reader.trim_backlog();
        reader
    }

    /// Moves the oldest bytes into `buffer`, and returns their count.
    pub fn drain_into(&mut self, buffer: &mut [u8]) -> usize {
        let grant = self.0.read();
        let (head, tail) = grant.bufs();
        let byte_count = buffer.iter_mut().zip(head.iter().chain(tail)).map(|(to, from)| *to = *from).count();
        grant.release(byte_count);
        byte_count
    }

    /// Discards the oldest bytes beyond [`MAX_BACKLOG_BYTES`].
    pub fn trim_backlog(&mut self) {
        let grant = self.0.read();
        let (head, tail) = grant.bufs();
        let excess_bytes = (head.len() + tail.len()).saturating_sub(MAX_BACKLOG_BYTES);
        grant.release(excess_bytes);
    }
}
