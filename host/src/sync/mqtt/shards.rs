//! Divides the slots among 256 topic levels, so that a client can receive the retained messages in pages.
//!
//! A broker sends a subscription's retained messages in one burst, and by default Mosquitto drops all that exceed
//! a queue of 1,000.

use std::ops::Range;

use crate::sync::site_key::Slot;

/// The bits of a slot that follow its shard number.
pub const SHARD_SHIFT: u32 = Slot::BITS - 8;
const SHARD_COUNT: usize = 256;
const FIRST_PAGE_SHARD_COUNT: usize = 4;
/// The number of messages that a page is expected to have.
const PAGE_MESSAGE_COUNT: usize = 400;

/// Returns the topic of `slot`, without the site's prefix.
pub fn format_slot_subtopic(slot: Slot) -> String {
    format!("sealed/{:02x}/{:030x}", slot >> SHARD_SHIFT, slot % (1 << SHARD_SHIFT))
}

/// The inverse of [`format_slot_subtopic`].
pub fn parse_slot_subtopic(subtopic: &str) -> Option<Slot> {
    let slot = Slot::from_str_radix(&subtopic.strip_prefix("sealed/")?.replace('/', ""), 16).ok()?;
    (format_slot_subtopic(slot) == subtopic).then_some(slot)
}

/// The progress of one pass over all shards.
#[derive(Default)]
pub struct ShardScan {
    /// The shards of the current page.
    shards: Range<usize>,
    /// The messages that all pages have delivered.
    pub message_count: usize,
}

impl ShardScan {
    /// Advances to the next page, and returns its topic filters, or `None` after the last page.
    pub fn start_next_page(&mut self) -> Option<impl Iterator<Item = String> + use<>> {
        let scanned_count = self.shards.end;
        // Slots are uniformly distributed, so the earlier pages predict the number of messages in a shard.
        let shard_count = match scanned_count {
            0 => FIRST_PAGE_SHARD_COUNT,
            _ => (PAGE_MESSAGE_COUNT * scanned_count).div_ceil(self.message_count + scanned_count),
        };
        self.shards = scanned_count..(scanned_count + shard_count).min(SHARD_COUNT);
        (!self.shards.is_empty()).then(|| self.shards.clone().map(|shard| format!("sealed/{shard:02x}/+")))
    }
}
