//! The source of the node's pixels and time: the board, or a feed from the host.

use super::board::Board;
use crate::store::{Clock, FeedTime};

/// The active source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceMode {
    /// The board's camera and clock.
    Camera,
    /// The host, whose requests alone advance the footage's time.
    Feed,
    /// The feed has ended, and its pending work is being completed.
    Draining,
}

/// Selects the source, and gives the time according to it.
pub struct InputSource {
    mode: SourceMode,
    /// The footage's time, in every mode except [`SourceMode::Camera`].
    feed_time: FeedTime,
    /// The Unix time at boot, if it is known.
    boot_unix_ms: Option<u64>,
}

impl InputSource {
    /// Starts with the camera, at the time of `board`'s real-time clock.
    pub fn new(board: &mut impl Board) -> Self {
        let boot_unix_ms = board.calendar().map(|unix_ms| unix_ms.saturating_sub(board.uptime()));
        Self {
            mode: SourceMode::Camera,
            feed_time: FeedTime { unix_ms: 0, is_recorded: false },
            boot_unix_ms,
        }
    }

    pub fn get_mode(&self) -> SourceMode {
        self.mode
    }

    pub fn is_camera(&self) -> bool {
        self.mode == SourceMode::Camera
    }

    /// Reads `board`'s clocks, which also run during a feed.
    pub fn get_clock(&self, board: &mut impl Board) -> Clock {
        let uptime_ms = board.uptime();
        let unix_ms = self.boot_unix_ms.map(|boot_ms| boot_ms.saturating_add(uptime_ms));
        Clock { uptime_ms, unix_ms, feed: (!self.is_camera()).then_some(self.feed_time) }
    }

    /// Sets the camera's time and `board`'s real-time clock. A feed keeps its own time.
    pub fn set_board_time(&mut self, unix_ms: u64, board: &mut impl Board) {
        self.boot_unix_ms = Some(unix_ms.saturating_sub(board.uptime()));
        board.set_calendar(unix_ms);
    }

    /// Switches to the host, with the footage's time stopped at `feed_time`.
    pub fn start_feed(&mut self, feed_time: FeedTime) {
        (self.mode, self.feed_time) = (SourceMode::Feed, feed_time);
    }

    pub fn set_feed_time(&mut self, unix_ms: u64) {
        self.feed_time.unix_ms = unix_ms;
    }

    pub fn start_draining(&mut self) {
        self.mode = SourceMode::Draining;
    }

    pub fn resume_camera(&mut self) {
        self.mode = SourceMode::Camera;
    }
}
