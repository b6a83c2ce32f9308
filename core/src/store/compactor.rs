//! Copying the live entries out of the log's tail sector, in bounded steps.

use super::error::Error;
use super::flash::Flash;
use super::log::Log;
use super::pointer::{EntryIndex, EntryPointer};

/// A step starts no further copy after it has programmed this many words.
const WORDS_PER_STEP: usize = 128;

/// The progress of one compaction through the RAM indexes.
#[cfg_attr(test, derive(Clone))]
pub struct Compactor {
    is_active: bool,
    /// The next pointer to examine is at `pointer_index` in table `table_index`.
    table_index: usize,
    pointer_index: usize,
}

impl Compactor {
    pub const IDLE: Self = Self { is_active: false, table_index: 0, pointer_index: 0 };

    pub fn begin_compaction(log: &mut Log) -> Self {
        log.begin_compaction();
        Self { is_active: true, ..Self::IDLE }
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Runs one step, and returns whether `tables` no longer point into the tail sector.
    pub fn relocate_entries(
        &mut self,
        log: &mut Log,
        flash: &mut impl Flash,
        tables: &mut [&mut dyn EntryIndex],
    ) -> Result<bool, Error> {
        let ring = *log.get_ring();
        let tail_start = ring.get_sector_index(log.get_tail()) * ring.get_sector_words();
        let tail_offsets = tail_start..tail_start + ring.get_sector_words();
        let mut written_words = 0;
        while let Some(table) = tables.get_mut(self.table_index) {
            let pointers = table.get_pointers_mut();
            if self.pointer_index < pointers.len() && written_words >= WORDS_PER_STEP {
                return Ok(false);
            }
            let next_entry = (self.pointer_index..pointers.len()).find_map(|index| {
                let word_offset = pointers[index].get_word_offset()?;
                tail_offsets.contains(&word_offset).then_some((index, pointers[index], word_offset))
            });
            let Some((index, pointer, word_offset)) = next_entry else {
                (self.table_index, self.pointer_index) = (self.table_index + 1, 0);
                continue;
            };
            self.pointer_index = index;
            let header =
                ring.read_header(flash, pointer).and_then(|header| table.prepare_relocation(pointer, header));
            table.get_pointers_mut()[index] = match header {
                Some(header) => {
                    written_words += header.get_word_count();
                    log.relocate_entry(flash, header, word_offset)?
                }
                None => EntryPointer::NULL,
            };
            self.pointer_index += 1;
        }
        Ok(true)
    }
}
