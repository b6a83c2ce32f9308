//! Choosing the gallery index of an enrolment, and the identities to evict for it.

use super::{Gallery, GalleryEntry};
use crate::store::clock::MonotonicClock;
use crate::store::error::Error;
use crate::store::expiry::Enrolment;
use crate::store::flash::Flash;
use crate::store::format::{EntryFlags, EntryKind, Header, PersonPrefix, compute_quota_words};
use crate::store::log::Ring;
use crate::store::person::PersonRef;

/// The entry that enrols a template.
pub struct Placement {
    pub header: Header,
    pub prefix: PersonPrefix,
    /// The index of an identity that must be evicted first, after which the placement is computed again.
    pub blocking_index: Option<usize>,
}

impl Gallery {
    /// Returns the entry that enrols `person` at the present time of `clock`.
    pub fn place_person(
        &self,
        ring: &Ring,
        flash: &impl Flash,
        person: &PersonRef,
        clock: &MonotonicClock,
    ) -> Result<Placement, Error> {
        let (mut replaced, mut second_index, mut freed_words, mut is_extra) = (None, None, 0, false);
        for entry in self.iter_related(ring, flash, person) {
            if entry.is_replaced_by(person) {
                freed_words += self.get_quota_words(entry.get_index());
                second_index = replaced.map(|_| entry.get_index());
                replaced.get_or_insert(entry);
            } else {
                // If the person's first template stays, this one is an extra.
                is_extra |= entry.get_id() == person.id && !entry.is_extra_template();
            }
        }
        let enrolment = match replaced.and_then(|entry| get_updated_enrolment(&entry, person)) {
            Some(enrolment) => enrolment,
            None => self.create_enrolment(person, is_extra, clock)?,
        };

        let required_words = self.used_words - freed_words + compute_quota_words(person.record.len());
        let excess_words = required_words.saturating_sub(self.quota_words);
        let available_index = replaced.map(|entry| entry.get_index()).or_else(|| self.find_free_index());
        let (index, is_evicting) = match available_index {
            Some(index) if excess_words == 0 => (index, false),
            _ => (self.find_oldest_anonymous(ring, flash, person, excess_words)?, true),
        };
        let is_blocked = is_evicting && (replaced.is_some() || self.get_quota_words(index) < excess_words);
        Ok(Placement {
            header: Header {
                flags: enrolment.flags | EntryFlags::EVICTS.keep_if(is_evicting),
                index: (index as u16).into(),
                replaced_index: (second_index.unwrap_or(index) as u16).into(),
                timestamp: enrolment.timestamp.into(),
                ..Header::new(EntryKind::Person, person.id.0)
            },
            prefix: PersonPrefix {
                enrolment_ms: enrolment.time_ms.into(),
                record_length: (person.record.len() as u16).into(),
                track_count: person.track_count,
                template_index: person.template_index,
            },
            blocking_index: is_blocked.then_some(index),
        })
    }

    fn create_enrolment(
        &self,
        person: &PersonRef,
        is_extra: bool,
        clock: &MonotonicClock,
    ) -> Result<Enrolment, Error> {
        let is_recorded = person.name.is_none() && self.expiry.is_feed_recorded();
        let enrolment = Enrolment {
            flags: EntryFlags::CLOCK_VALID.keep_if(person.time.is_clock_valid)
                | EntryFlags::NAMED.keep_if(person.name.is_some())
                | EntryFlags::REPLICA.keep_if(person.is_replica)
                | EntryFlags::EXTRA_TEMPLATE.keep_if(is_extra)
                | EntryFlags::RECORDED.keep_if(is_recorded),
            timestamp: if is_recorded { clock.get_now_ms() } else { clock.compute_timestamp(person.time) },
            time_ms: person.time.ms,
        };
        let has_expired = person.name.is_none() && self.expiry.has_expired(enrolment, clock.get_now_ms());
        if has_expired { Err(Error::Expired) } else { Ok(enrolment) }
    }

    fn find_free_index(&self) -> Option<usize> {
        self.pointers[..self.capacity].iter().position(|pointer| pointer.is_null())
    }

    /// Returns the index of the oldest anonymous identity other than `person`. Fails unless evicting all of them
    /// would free `excess_words`. It reads only their headers.
    fn find_oldest_anonymous(
        &self,
        ring: &Ring,
        flash: &impl Flash,
        person: &PersonRef,
        excess_words: usize,
    ) -> Result<usize, Error> {
        let (mut oldest, mut evictable_words) = (None, 0);
        for (index, &pointer) in self.pointers.iter().enumerate() {
            if let Some(header) = ring.read_header(flash, pointer)
                && !header.flags.contains(EntryFlags::NAMED)
                && header.id != person.id.0
            {
                evictable_words += self.get_quota_words(index);
                // A node's ids increase, so they order its enrolments within one millisecond.
                let key = (header.timestamp.get(), header.id.get());
                if oldest.is_none_or(|(oldest_key, _)| key < oldest_key) {
                    oldest = Some((key, index));
                }
            }
        }
        oldest.filter(|_| evictable_words >= excess_words).map(|(_, index)| index).ok_or(Error::GalleryFull)
    }
}

/// If `person` is the anonymous identity of `entry` with more tracks, returns the enrolment that it keeps.
fn get_updated_enrolment(entry: &GalleryEntry, person: &PersonRef) -> Option<Enrolment> {
    let is_update = person.name.is_none() && person.track_count > entry.get_track_count();
    let enrolment = entry.get_enrolment().filter(|_| is_update)?;
    let kept_flags = EntryFlags::CLOCK_VALID | EntryFlags::REPLICA | EntryFlags::RECORDED;
    Some(Enrolment { flags: enrolment.flags & kept_flags | EntryFlags::UPDATE, ..enrolment })
}
