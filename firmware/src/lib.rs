//! The parts of the firmware that access no microcontroller register, and so can be tested on a host.
#![cfg_attr(not(test), no_std)]

pub mod drivers;
