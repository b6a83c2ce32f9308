//! Identifier types. Each is stored and sent as its plain integer.

use core::fmt::{self, Write};
use core::str::FromStr;

use serde::{Deserialize, Serialize};

/// Identifies a node. It is drawn at random at the first boot, and displayed as eight hexadecimal digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The id of every node while it uses scratch state, so that any two nodes assign the same person ids.
    pub const SCRATCH: Self = Self(0);
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_padded(formatter, format_args!("{:08x}", self.0))
    }
}

/// Identifies a camera. It is the CRC-32 of the camera's name, from `record::camera_id`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CameraId(pub u32);

impl From<u32> for CameraId {
    fn from(value: u32) -> Self {
        Self(value)
    }
}

/// Identifies a track within one scene of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrackId(pub u32);

impl fmt::Display for TrackId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Identifies a person across a site: the enrolling node in the high half, and its serial in the low half.
///
/// ```
/// use passerby_core::id::{NodeId, PersonId};
///
/// assert_eq!(PersonId::new(NodeId(0xc698_a984), 3).to_string(), "c698a984-3");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PersonId(pub u64);

impl PersonId {
    /// The id that `node` assigns with its `serial` number.
    pub const fn new(node: NodeId, serial: u32) -> Self {
        Self((node.0 as u64) << 32 | serial as u64)
    }

    /// The node that enrolled the person.
    pub const fn get_node(self) -> NodeId {
        NodeId((self.0 >> 32) as u32)
    }

    /// The serial number, which increases with each enrolment on one node.
    pub const fn get_serial(self) -> u32 {
        self.0 as u32
    }
}

impl fmt::Display for PersonId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_padded(formatter, format_args!("{}-{}", self.get_node(), self.get_serial()))
    }
}

/// The text is not a [`PersonId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a person id is 8 hexadecimal digits, a hyphen and a serial number, such as 5f3a09c1-17")]
pub struct ParsePersonIdError;

impl FromStr for PersonId {
    type Err = ParsePersonIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (node, serial) =
            text.split_once('-').filter(|(node, _)| node.len() == 8).ok_or(ParsePersonIdError)?;
        let node = u32::from_str_radix(node, 16).map_err(|_| ParsePersonIdError)?;
        Ok(Self::new(NodeId(node), serial.parse().map_err(|_| ParsePersonIdError)?))
    }
}

/// Writes `id` with the width and alignment of `formatter`.
fn write_padded(formatter: &mut fmt::Formatter, id: fmt::Arguments) -> fmt::Result {
    let mut text = heapless::String::<{ "ffffffff-4294967295".len() }>::new();
    text.write_fmt(id)?;
    formatter.pad(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn person_id_round_trips_through_text() {
        for (id, text) in [(0x0000_00a1_0000_0011, "000000a1-17"), (u64::MAX, "ffffffff-4294967295")] {
            assert_eq!(PersonId(id).to_string(), text);
            assert_eq!(text.parse(), Ok(PersonId(id)));
        }
    }

    #[test]
    fn malformed_person_id_is_rejected() {
        for text in ["", "17", "a1-17", "000000a1-", "0000000g-17", "000000a1-4294967296"] {
            assert_eq!(text.parse::<PersonId>(), Err(ParsePersonIdError), "{text}");
        }
    }

    #[test]
    fn display_applies_width_and_alignment() {
        assert_eq!(format!("{:>12}|{:<9}|", PersonId(1), NodeId(1)), "  00000000-1|00000001 |");
    }
}
