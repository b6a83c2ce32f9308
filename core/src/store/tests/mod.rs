//! Tests of the store through its interface, on a flash with injected faults.

mod budget;
mod corruption;
mod expiry;
mod faulty_flash;
mod fixture;
mod forget;
mod gallery;
mod layout;
mod model_slots;
mod oracle;
mod power_cuts;
mod sample;
mod simulation;
mod wear;

use super::*;
use crate::id::TrackId;
use faulty_flash::{FaultyFlash, Tear};
use fixture::*;
