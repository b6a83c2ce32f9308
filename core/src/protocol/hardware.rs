//! What a board reports about itself. The serialised names are the keys of `passerby info --json`.

use serde::{Deserialize, Serialize};

/// The platform of a node, and the state of its sensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// The machine that runs the node.
    pub platform: Platform,
    /// The image sensor's id, or `None` if no sensor responds.
    #[serde(rename = "sensor")]
    pub sensor_id: Option<u16>,
    /// Captures that timed out or overran.
    #[serde(rename = "capture_errors")]
    pub capture_error_count: u32,
    /// The firmware's memory usage.
    pub footprint: Footprint,
}

/// The machine that runs a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    /// A process on the host.
    #[default]
    Host,
    /// The MPS2 board that QEMU emulates.
    Mps2,
    /// The WeAct STM32H743 board.
    WeactH743,
}

/// The memory usage of a firmware image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// The CRC-32 of the image, which identifies it.
    #[serde(rename = "image")]
    pub image_crc: u32,
    /// The length of the image.
    pub code_bytes: u32,
    /// The size of the statics, without the two frame buffers.
    pub static_bytes: u32,
    /// The peak stack usage since boot.
    pub stack_bytes: u32,
}
