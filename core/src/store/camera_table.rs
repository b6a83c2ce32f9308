//! One opaque value for each camera: its calibration, or its name. The last write wins.

use super::error::Error;
use super::flash::Flash;
use super::format::{EntryFlags, EntryKind, Header, MAX_CAMERAS};
use super::log::Ring;
use super::pointer::{EntryIndex, EntryPointer};
use crate::id::CameraId;

/// Points to the current entries. The camera ids are read from their headers.
#[cfg_attr(test, derive(Clone))]
pub struct CameraTable {
    pointers: [EntryPointer; MAX_CAMERAS],
    /// The [`Header::index`] of the first pointer.
    first_index: usize,
    capacity: usize,
}

impl CameraTable {
    pub const fn new(first_index: usize, capacity: usize) -> Self {
        Self { pointers: [EntryPointer::NULL; _], first_index, capacity }
    }

    pub fn remove_all(&mut self) {
        self.pointers.fill(EntryPointer::NULL);
    }

    pub fn iter_values<'f>(
        &self,
        ring: &Ring,
        flash: &'f impl Flash,
    ) -> impl Iterator<Item = (CameraId, &'f [u8])> {
        self.get_usable_pointers().iter().filter_map(move |&pointer| {
            let (header, value) = ring.read_entry(flash, pointer)?;
            Some((CameraId(header.id.get() as u32), value))
        })
    }

    /// Returns the pointer to the value of `camera`, which is null if it has none.
    pub fn find_pointer(&self, ring: &Ring, flash: &impl Flash, camera: CameraId) -> EntryPointer {
        self.find_index(ring, flash, camera).map_or(EntryPointer::NULL, |index| self.pointers[index])
    }

    /// Returns the header of an entry that sets the value of `camera`, at its current index or a free one.
    pub fn prepare_header(
        &self,
        ring: &Ring,
        flash: &impl Flash,
        camera: CameraId,
        is_replica: bool,
    ) -> Result<Header, Error> {
        let find_free_index = || self.get_usable_pointers().iter().position(|pointer| pointer.is_null());
        let index = self
            .find_index(ring, flash, camera)
            .or_else(find_free_index)
            .ok_or(Error::CalibrationTableFull)?;
        Ok(Header {
            flags: EntryFlags::REPLICA.keep_if(is_replica),
            index: ((self.first_index + index) as u16).into(),
            ..Header::new(EntryKind::Value, camera.0.into())
        })
    }

    /// Sets the index in `header` to `pointer`. Ignores a `header` whose index is outside this table.
    pub fn apply_value(&mut self, pointer: EntryPointer, header: &Header) {
        if let Some(index) = usize::from(header.index.get()).checked_sub(self.first_index)
            && index < self.capacity
        {
            self.pointers[index] = pointer;
        }
    }

    /// Moves `camera` to the end of [`Self::iter_eviction_order`], until its entry is relocated or a boot.
    pub fn mark_recently_used(&mut self, ring: &Ring, flash: &impl Flash, camera: CameraId) {
        if let Some(index) = self.find_index(ring, flash, camera) {
            self.pointers[index].set_tag();
        }
    }

    /// Iterates over the cameras that have a value, with the recently used ones last.
    pub fn iter_eviction_order(&self, ring: &Ring, flash: &impl Flash) -> impl Iterator<Item = CameraId> {
        (0..2 * self.capacity).filter_map(move |position| {
            let pointer = self.pointers[position % self.capacity];
            let header = ring
                .read_header(flash, pointer)
                .filter(|_| pointer.is_tagged() == (position >= self.capacity))?;
            Some(CameraId(header.id.get() as u32))
        })
    }

    fn get_usable_pointers(&self) -> &[EntryPointer] {
        &self.pointers[..self.capacity]
    }

    fn find_index(&self, ring: &Ring, flash: &impl Flash, camera: CameraId) -> Option<usize> {
        self.get_usable_pointers().iter().position(|&pointer| {
            ring.read_header(flash, pointer).is_some_and(|header| header.id.get() as u32 == camera.0)
        })
    }
}

impl EntryIndex for CameraTable {
    fn get_pointers_mut(&mut self) -> &mut [EntryPointer] {
        &mut self.pointers
    }
}
