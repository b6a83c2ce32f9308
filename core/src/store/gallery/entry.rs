//! A template in the gallery, borrowed from flash.

use zerocopy::FromBytes;

use crate::id::PersonId;
use crate::store::expiry::Enrolment;
use crate::store::flash::Flash;
use crate::store::format::{EntryFlags, Header, PersonPrefix};
use crate::store::log::Ring;
use crate::store::person::PersonRef;
use crate::store::pointer::EntryPointer;
use crate::store::time::Time;

/// One template of a person. Each accessor decodes only its own field.
#[derive(Clone, Copy)]
pub struct GalleryEntry<'f> {
    index: usize,
    pub(super) header: &'f Header,
    prefix: &'f PersonPrefix,
    record: &'f [u8],
    name: &'f [u8],
}

impl<'f> GalleryEntry<'f> {
    /// Borrows the entry at `pointer`, for the gallery index `index`. Returns `None` if it is null or malformed.
    #[inline]
    pub(super) fn read_from_flash(
        ring: &Ring,
        flash: &'f impl Flash,
        pointer: EntryPointer,
        index: usize,
    ) -> Option<Self> {
        let (header, payload) = ring.read_entry(flash, pointer)?;
        let (prefix, contents) = PersonPrefix::ref_from_prefix(payload).ok()?;
        let (record, name) = contents.split_at_checked(prefix.record_length.get().into())?;
        Some(Self { index, header, prefix, record, name })
    }

    /// Returns the gallery index. An iteration resumes from the following index.
    pub fn get_index(&self) -> usize {
        self.index
    }

    pub fn get_id(&self) -> PersonId {
        PersonId(self.header.id.get())
    }

    pub fn get_record(&self) -> &'f [u8] {
        self.record
    }

    pub fn is_named(&self) -> bool {
        self.header.flags.contains(EntryFlags::NAMED)
    }

    /// False for exactly one template of each person.
    pub fn is_extra_template(&self) -> bool {
        self.header.flags.contains(EntryFlags::EXTRA_TEMPLATE)
    }

    pub fn get_template_index(&self) -> u8 {
        self.prefix.template_index
    }

    pub fn get_track_count(&self) -> u8 {
        self.prefix.track_count.max(1)
    }

    /// Returns the time of enrolment.
    pub fn get_time(&self) -> Time {
        Time {
            ms: self.prefix.enrolment_ms.get(),
            is_clock_valid: self.header.flags.contains(EntryFlags::CLOCK_VALID),
        }
    }

    /// Returns the store time of enrolment, which orders the entries of one node.
    pub fn get_timestamp(&self) -> u64 {
        self.header.timestamp.get()
    }

    /// Decodes all fields.
    pub fn to_person(self) -> PersonRef<'f> {
        PersonRef {
            id: self.get_id(),
            name: self.get_name().map(|name| str::from_utf8(name).unwrap_or_default()),
            time: self.get_time(),
            is_replica: self.header.flags.contains(EntryFlags::REPLICA),
            record: self.record,
            track_count: self.get_track_count(),
            template_index: self.get_template_index(),
        }
    }

    pub(super) fn get_name(&self) -> Option<&'f [u8]> {
        self.is_named().then_some(self.name)
    }

    /// Returns `None` for a named person, who never expires.
    #[inline]
    pub(super) fn get_enrolment(&self) -> Option<Enrolment> {
        let (flags, timestamp) = (self.header.flags, self.get_timestamp());
        (!self.is_named()).then_some(Enrolment { flags, timestamp, time_ms: self.prefix.enrolment_ms.get() })
    }

    /// Whether the enrolment of `person` replaces this entry: it is the same template, or shares only one of the id
    /// and the name.
    pub(super) fn is_replaced_by(&self, person: &PersonRef) -> bool {
        let has_same_name = self.is_named() && self.get_name() == person.name.map(str::as_bytes);
        match (self.get_id() == person.id, has_same_name) {
            (true, true) => self.get_template_index() == person.template_index,
            (has_same_id, _) => has_same_id || has_same_name,
        }
    }
}
