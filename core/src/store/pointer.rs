//! The RAM indexes' pointers to log entries.

use super::format::Header;

/// The maximum size of a region, which leaves an [`EntryPointer`] one spare bit.
pub const MAX_REGION_WORDS: usize = 1 << 15;

/// The offset of an entry in words from the start of the region. Word 0 is a label, so 0 means null.
#[derive(Clone, Copy)]
pub struct EntryPointer(u16);

impl EntryPointer {
    pub const NULL: Self = Self(0);
    const TAG_BIT: u16 = MAX_REGION_WORDS as u16;

    pub fn new(word_offset: usize) -> Self {
        Self(word_offset as u16)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Returns the offset in words, or `None` for a null pointer.
    pub fn get_word_offset(self) -> Option<usize> {
        (!self.is_null()).then_some(usize::from(self.0 & !Self::TAG_BIT))
    }

    /// Sets the spare bit of a non-null pointer. The index that owns the pointer defines its meaning.
    pub fn set_tag(&mut self) {
        self.0 |= Self::TAG_BIT;
    }

    pub fn is_tagged(self) -> bool {
        self.0 & Self::TAG_BIT != 0
    }
}

/// A table of pointers to live entries, which compaction relocates.
pub trait EntryIndex {
    fn get_pointers_mut(&mut self) -> &mut [EntryPointer];

    /// Returns the header for the copy of the entry at `pointer`, or `None` if the entry is obsolete.
    fn prepare_relocation(&self, _pointer: EntryPointer, header: &Header) -> Option<Header> {
        Some(*header)
    }
}
