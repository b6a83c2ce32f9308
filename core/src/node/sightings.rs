//! The last sighting of each gallery entry. It is in RAM only, so a sighting costs no flash write.

use crate::id::CameraId;
use crate::link::Sighting;
use crate::store::MAX_PEOPLE;

/// A [`Sighting`] without padding.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct PackedSighting {
    camera: CameraId,
    time_ms: u64,
}

/// Indexed by gallery index. The value at a free index has no meaning.
pub struct SightingTable([PackedSighting; MAX_PEOPLE]);

impl SightingTable {
    /// All bytes of the value are zero.
    pub const fn new() -> Self {
        Self([PackedSighting { camera: CameraId(0), time_ms: 0 }; _])
    }

    pub fn get_sighting(&self, index: usize) -> Sighting {
        let PackedSighting { camera, time_ms } = self.0[index];
        Sighting { camera, time_ms }
    }

    pub fn set_sighting(&mut self, index: usize, Sighting { camera, time_ms }: Sighting) {
        self.0[index] = PackedSighting { camera, time_ms };
    }
}
