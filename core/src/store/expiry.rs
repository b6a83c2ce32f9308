//! When an anonymous identity expires.
//!
//! It ages on one clock at a time:
//!
//! | The identity is from | Outside a feed, or in the other kind of feed | In its own kind of feed |
//! | --- | --- | --- |
//! | The camera, or live footage | Store time | The footage's time |
//! | Recorded footage | It does not age | The footage's time |
//!
//! Footage may stop, or be older than the identity, so store time always limits an identity to the longer of its
//! lifetime and one day.

use super::format::EntryFlags;
use super::time::{Clock, DAY_MS, MAX_TIME_MS};

/// The source of the node's present time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TimeSource {
    Board,
    LiveFeed,
    RecordedFeed,
}

/// The fields of an anonymous identity that determine its age.
#[derive(Clone, Copy)]
pub struct Enrolment {
    pub flags: EntryFlags,
    /// In store time.
    pub timestamp: u64,
    /// In Unix time, if `flags` has [`EntryFlags::CLOCK_VALID`].
    pub time_ms: u64,
}

/// An identity expires when either clock reaches its deadline.
#[derive(Clone, Copy)]
struct Deadlines {
    store_ms: u64,
    feed_ms: u64,
}

impl Deadlines {
    const IMMEDIATE: Self = Self { store_ms: 0, feed_ms: 0 };
    const NEVER: Self = Self { store_ms: u64::MAX, feed_ms: u64::MAX };
}

#[cfg_attr(test, derive(Clone))]
pub struct Expiry {
    lifetime_s: u32,
    source: TimeSource,
    /// The present Unix time according to `source`, or 0 if it is unknown.
    present_ms: u64,
    /// Lower bounds on the deadlines of all identities, under the current `lifetime_s` and `source`.
    earliest: Deadlines,
    /// The time was lost, so the next scan removes every identity.
    are_ages_unknown: bool,
}

impl Expiry {
    pub const fn new(lifetime_s: u32) -> Self {
        Self {
            lifetime_s,
            source: TimeSource::Board,
            present_ms: 0,
            earliest: Deadlines::IMMEDIATE,
            are_ages_unknown: false,
        }
    }

    pub fn get_lifetime_s(&self) -> u32 {
        self.lifetime_s
    }

    pub fn set_lifetime_s(&mut self, lifetime_s: u32) {
        (self.lifetime_s, self.earliest) = (lifetime_s, Deadlines::IMMEDIATE);
    }

    /// Takes the present time and its source from `clock`.
    pub fn apply_reading(&mut self, clock: Clock) {
        let (source, present_ms) = match clock.feed {
            None => (TimeSource::Board, clock.unix_ms.unwrap_or(0)),
            Some(feed) if feed.is_recorded => (TimeSource::RecordedFeed, feed.unix_ms),
            Some(feed) => (TimeSource::LiveFeed, feed.unix_ms),
        };
        if source != self.source {
            self.earliest = Deadlines::IMMEDIATE;
        }
        (self.source, self.present_ms) = (source, present_ms.min(MAX_TIME_MS));
    }

    /// Whether an identity that is enrolled now is from recorded footage.
    pub fn is_feed_recorded(&self) -> bool {
        self.source == TimeSource::RecordedFeed
    }

    /// Makes every identity expire at the next scan.
    pub fn invalidate_ages(&mut self) {
        (self.are_ages_unknown, self.earliest) = (true, Deadlines::IMMEDIATE);
    }

    /// Whether `enrolment` has expired at the store time `now_ms`.
    pub fn has_expired(&self, enrolment: Enrolment, now_ms: u64) -> bool {
        self.are_ages_unknown || self.is_due(self.compute_deadlines(enrolment), now_ms)
    }

    /// Returns the store time at which `enrolment` expires unless footage makes it expire earlier.
    pub fn compute_store_deadline(&self, enrolment: Enrolment) -> u64 {
        if self.are_ages_unknown { 0 } else { self.compute_deadlines(enrolment).store_ms }
    }

    /// Whether `enrolment` is less than a lifetime from the present. Footage of another day is not, although the
    /// identity may not have expired.
    #[inline]
    pub fn is_contemporary(&self, Enrolment { flags, time_ms, .. }: Enrolment) -> bool {
        (self.source == TimeSource::Board && !flags.contains(EntryFlags::RECORDED))
            || !flags.contains(EntryFlags::CLOCK_VALID)
            || self.present_ms.abs_diff(time_ms) < self.get_lifetime_ms()
    }

    /// Returns whether any identity may have expired at `now_ms`. If so, the caller must pass each remaining one to
    /// [`Self::add_identity`], and then call [`Self::end_scan`].
    pub fn begin_scan(&mut self, now_ms: u64) -> bool {
        let is_due = self.is_due(self.earliest, now_ms);
        if is_due {
            self.earliest = Deadlines::NEVER;
        }
        is_due
    }

    pub fn end_scan(&mut self) {
        self.are_ages_unknown = false;
    }

    /// Makes a scan due no later than the expiry of `enrolment`.
    pub fn add_identity(&mut self, enrolment: Enrolment) {
        let (Deadlines { store_ms, feed_ms }, earliest) = (self.compute_deadlines(enrolment), self.earliest);
        self.earliest =
            Deadlines { store_ms: store_ms.min(earliest.store_ms), feed_ms: feed_ms.min(earliest.feed_ms) };
    }

    fn get_lifetime_ms(&self) -> u64 {
        u64::from(self.lifetime_s) * 1000
    }

    fn is_due(&self, deadlines: Deadlines, now_ms: u64) -> bool {
        now_ms >= deadlines.store_ms || self.present_ms >= deadlines.feed_ms
    }

    fn compute_deadlines(&self, Enrolment { flags, timestamp, time_ms }: Enrolment) -> Deadlines {
        let (lifetime_ms, is_recorded) = (self.get_lifetime_ms(), flags.contains(EntryFlags::RECORDED));
        let own_source = if is_recorded { TimeSource::RecordedFeed } else { TimeSource::LiveFeed };
        let follows_feed = self.source == own_source && flags.contains(EntryFlags::CLOCK_VALID);
        let store_lifetime_ms =
            if follows_feed || is_recorded { lifetime_ms.max(DAY_MS) } else { lifetime_ms };
        Deadlines {
            store_ms: timestamp.saturating_add(store_lifetime_ms),
            feed_ms: if follows_feed { time_ms.saturating_add(lifetime_ms) } else { u64::MAX },
        }
    }
}
