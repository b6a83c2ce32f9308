//! Checksums, fixed-point arithmetic and the inner-loop kernels.

pub mod checksum;
pub mod fixed;
pub mod kernel;
pub mod log_odds;
