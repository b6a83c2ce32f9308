//! Cortex-M services that every board uses: fault handling, logging, and memory protection and usage.

pub mod fault;
pub mod known_loop;
pub mod log;
pub mod memory;
pub mod mpu;
