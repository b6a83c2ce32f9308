//! Device logic that is independent of the board.

pub mod button;
pub mod calendar;
pub mod exposure;
pub mod frame_buffers;
pub mod ov7725;
