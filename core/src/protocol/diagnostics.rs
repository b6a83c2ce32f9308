//! The parameters and results of the requests behind `verify`, `profile` and `selftest`.

use serde::{Deserialize, Serialize};

use crate::stage::Stage;

/// The quantity that the node measures at each stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    /// The CRC-32 of all the stage's output.
    Digest,
    /// Instructions under an emulator, and cycles on a board.
    Cost,
}

/// A [`Measure`] over one request, for each of [`Stage::ALL`].
pub type Readings = [u32; Stage::ALL.len()];

/// A firmware failure that the host can inject, to test the recovery from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// A Rust panic.
    Panic,
    /// Unbounded recursion.
    StackOverflow,
    /// An infinite loop.
    Hang,
}
