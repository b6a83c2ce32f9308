//! One bridge's copy of the replicated entries, and the schedule on which it publishes them. It does no I/O.
//!
//! The broker is only a cache. If a retained message is missing or older than the local entry, because the broker
//! restarted or a client replayed or cleared the message, the bridge publishes the entry again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use anyhow::Result;
use passerby_core::id::PersonId;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::entry::{DAY_MS, Enrolment, Entry, EntryKey, Member, Message};
use super::site_key::{SiteKey, Slot};
use super::tombstone::{Scope, Tombstone, TombstoneSet};
use crate::device::keys::generate_random_bytes;

/// The random delay before publishing an entry that other bridges also have. The first publication cancels the rest.
const BACKOFF_RANGE_MS: Range<i64> = 500..3000;
/// How long the id of an expired identity is remembered, so that a replayed message cannot restore it.
const EXPIRED_ID_RETENTION_MS: i64 = 7 * DAY_MS;

/// The local state of one slot.
struct SlotState {
    slot: Slot,
    /// `None` from the removal of the entry until its retained message is cleared.
    entry: Option<Entry>,
    /// The time at which the age of `entry` was zero.
    creation_ms: i64,
    /// The scheduled publication time, or `None` if the broker is known to retain `entry`.
    publish_time_ms: Option<i64>,
}

/// A message for the broker to retain.
#[derive(Clone, Debug)]
pub struct Publication {
    /// The slot, which determines the topic.
    pub slot: Slot,
    /// An encrypted [`Message`], or empty to clear the retained message.
    pub payload: Vec<u8>,
    /// The MQTT message expiry interval. A broker subtracts from it the time for which it has held the message.
    pub expiry_interval_s: Option<u32>,
}

/// The current entry for each key. Every person and calibration in it is later than every tombstone in it.
///
/// Times are monotonic milliseconds.
pub struct SiteState {
    key: SiteKey,
    /// The origin of this bridge's tombstones.
    origin: u32,
    slots: BTreeMap<EntryKey, SlotState>,
    entry_keys: HashMap<Slot, EntryKey>,
    tombstones: TombstoneSet,
    tombstone_revision: u64,
    /// The highest tombstone counter that this bridge has reported to the site as applied.
    confirmed_counter: u64,
    /// Set when tombstones are retired that this bridge has not confirmed.
    pub(crate) has_missed_tombstones: bool,
    expiry_times_ms: BTreeMap<PersonId, i64>,
    /// Whether a sighting may refer to a person who has no entry.
    may_have_orphans: bool,
    updated_keys: BTreeSet<EntryKey>,
    rejected_count: u64,
    rng: ChaCha8Rng,
}

impl SiteState {
    /// Creates a state with no entries, whose own tombstones have `origin`.
    pub fn new(key: SiteKey, origin: u32) -> Result<Self> {
        Ok(Self {
            key,
            origin,
            slots: BTreeMap::new(),
            entry_keys: HashMap::new(),
            tombstones: TombstoneSet::default(),
            tombstone_revision: 0,
            confirmed_counter: 0,
            has_missed_tombstones: false,
            expiry_times_ms: BTreeMap::new(),
            may_have_orphans: false,
            updated_keys: BTreeSet::new(),
            rejected_count: 0,
            rng: ChaCha8Rng::from_seed(generate_random_bytes()?),
        })
    }

    pub(crate) fn get_key(&self) -> &SiteKey {
        &self.key
    }

    // Merging.

    /// Merges the untrusted message that the broker now retains, as it arrived at `now_ms`.
    pub fn handle_message(&mut self, publication: &Publication, now_ms: i64) {
        let Publication { slot, payload, expiry_interval_s } = publication;
        let received = self.decode_message(*slot, payload);
        self.rejected_count += u64::from(received.is_none() && !payload.is_empty());
        let is_broker_current = match received {
            Some((entry_key, message)) => self.merge_message(entry_key, &message, *expiry_interval_s, now_ms),
            None => self.entry_keys.get(slot).is_some_and(|entry_key| self.get_entry(entry_key).is_none()),
        };
        let retry_time_ms = self.add_backoff(now_ms);
        if let Some(state) = self.entry_keys.get(slot).and_then(|entry_key| self.slots.get_mut(entry_key)) {
            state.publish_time_ms =
                (!is_broker_current).then(|| state.publish_time_ms.unwrap_or(retry_time_ms));
        }
    }

    fn decode_message(&self, slot: Slot, payload: &[u8]) -> Option<(EntryKey, Message)> {
        let message: Message = postcard::from_bytes(&self.key.decrypt_packet(slot, payload)?).ok()?;
        let entry_key = message.entry.compute_key(self.key.get_site_id())?;
        (self.key.compute_slot(&entry_key) == slot).then_some((entry_key, message))
    }

    /// Returns whether `message` is what this bridge would publish in its slot.
    fn merge_message(
        &mut self,
        entry_key: EntryKey,
        message: &Message,
        expiry_interval_s: Option<u32>,
        now_ms: i64,
    ) -> bool {
        let Message { horizon, preceding_tombstones, entry, .. } = message;
        self.raise_horizon(*horizon, now_ms);
        for &tombstone in preceding_tombstones {
            let publish_time_ms = self.add_backoff(now_ms);
            self.merge_tombstone(tombstone, publish_time_ms);
        }
        self.get_slot_mut(entry_key);
        if let Entry::Tombstone(tombstone) = *entry {
            let publish_time_ms = self.add_backoff(now_ms);
            self.merge_tombstone(tombstone, publish_time_ms);
        } else if entry.is_deletable() && !self.is_after_all_tombstones(message) {
            return false;
        } else if self.merge_entry(entry_key, entry, now_ms - message.compute_age_ms(expiry_interval_s)) {
            self.updated_keys.insert(entry_key);
        }
        self.get_entry(&entry_key) == Some(entry)
    }

    /// A sender with a lower horizon may have lacked a tombstone that is now retired.
    fn is_after_all_tombstones(&self, message: &Message) -> bool {
        let is_preceding = |tombstone: &Tombstone| {
            !matches!(tombstone.scope, Scope::Id(_)) && message.preceding_tombstones.contains(tombstone)
        };
        message.horizon == self.tombstones.get_horizon()
            && self.find_tombstones(&message.entry).iter().all(is_preceding)
    }

    /// Returns the tombstones whose scope contains `entry`.
    fn find_tombstones(&self, entry: &Entry) -> Vec<Tombstone> {
        match entry {
            Entry::Person(enrolment) => self.tombstones.find_tombstones(&enrolment.person, &self.key),
            Entry::Calibration { .. } | Entry::Sighting { .. } => {
                self.tombstones.iter_scope(Scope::All).collect()
            }
            Entry::Tombstone(_) | Entry::Member(_) => Vec::new(),
        }
    }

    /// Merges an `entry` that originates at this bridge, and schedules its immediate publication.
    ///
    /// A person or calibration must come from a node that has applied every tombstone of this state.
    pub(crate) fn insert_local_entry(&mut self, entry: &Entry, creation_ms: i64) {
        self.insert_entry(entry, creation_ms, i64::MIN);
    }

    /// Like [`Self::insert_local_entry`], but with a backoff if `is_replica`: other bridges may have the entry too.
    pub(crate) fn insert_exported_entry(
        &mut self,
        entry: &Entry,
        is_replica: bool,
        creation_ms: i64,
        now_ms: i64,
    ) {
        let publish_time_ms = if is_replica { self.add_backoff(now_ms) } else { i64::MIN };
        self.insert_entry(entry, creation_ms, publish_time_ms);
    }

    fn insert_entry(&mut self, entry: &Entry, creation_ms: i64, publish_time_ms: i64) {
        if let Some(entry_key) = entry.compute_key(self.key.get_site_id())
            && self.merge_entry(entry_key, entry, creation_ms)
        {
            self.get_slot_mut(entry_key).publish_time_ms = Some(publish_time_ms);
        }
    }

    /// Stores `entry` if its key is vacant or it supersedes the current entry. Returns whether it was stored.
    fn merge_entry(&mut self, entry_key: EntryKey, entry: &Entry, creation_ms: i64) -> bool {
        let has_expired =
            matches!(entry_key, EntryKey::AnonymousPerson(id) if self.expiry_times_ms.contains_key(&id));
        let is_stored = !has_expired
            && !entry.is_small_calibration()
            && self.get_entry(&entry_key).is_none_or(|current| entry.supersedes(current));
        if is_stored {
            let state = self.get_slot_mut(entry_key);
            (state.entry, state.creation_ms) = (Some(entry.clone()), creation_ms);
            self.may_have_orphans |= match entry_key {
                EntryKey::Sighting(id, _) => self.get_entry(&EntryKey::AnonymousPerson(id)).is_none(),
                // The entry may have replaced another id.
                _ => matches!(entry_key, EntryKey::NamedPerson { .. }),
            };
        }
        is_stored
    }

    fn get_slot_mut(&mut self, entry_key: EntryKey) -> &mut SlotState {
        self.slots.entry(entry_key).or_insert_with(|| {
            let slot = self.key.compute_slot(&entry_key);
            self.entry_keys.insert(slot, entry_key);
            SlotState { slot, entry: None, creation_ms: 0, publish_time_ms: None }
        })
    }

    // Tombstones.

    /// Restores what a ledger has persisted into a new state.
    pub(crate) fn restore_tombstones(&mut self, tombstones: &TombstoneSet, confirmed_counter: u64) {
        self.tombstones.retire_tombstones(tombstones.get_horizon());
        tombstones.iter_tombstones().for_each(|tombstone| self.merge_tombstone(tombstone, i64::MIN));
        self.confirmed_counter = confirmed_counter;
    }

    /// Deletes the entries in `scopes`, and schedules the immediate publication of the tombstones.
    pub(crate) fn delete_scopes(&mut self, scopes: impl IntoIterator<Item = Scope>) {
        for tombstone in self.tombstones.create_tombstones(self.origin, scopes) {
            self.merge_tombstone(tombstone, i64::MIN);
        }
    }

    /// If `tombstone` is new, removes the entries in its scope. It and the removals are due at `publish_time_ms`.
    fn merge_tombstone(&mut self, tombstone: Tombstone, publish_time_ms: i64) {
        if !self.tombstones.insert_tombstone(tombstone) {
            return;
        }
        self.tombstone_revision += 1;
        self.insert_entry(&Entry::Tombstone(tombstone), 0, publish_time_ms);

        // The anonymous identities are the bulk of the entries, and are searched only if necessary.
        let first_key = EntryKey::NamedPerson { model_id: 0, tag: [0; _] };
        let first_anonymous_key = EntryKey::AnonymousPerson(PersonId(0));
        let anonymous_slots = match tombstone.scope {
            Scope::Id(id) => self.slots.range(EntryKey::AnonymousPerson(id)..=EntryKey::AnonymousPerson(id)),
            Scope::Name(_) => self.slots.range(first_anonymous_key..first_anonymous_key),
            Scope::All | Scope::Version1 { .. } => self.slots.range(first_anonymous_key..),
        };
        let is_deleted = |entry: &Entry| match entry {
            Entry::Person(enrolment) => tombstone.scope.contains_person(&enrolment.person, &self.key),
            entry => entry.is_deletable() && tombstone.scope == Scope::All,
        };
        let deleted_keys = (self.slots.range(first_key..first_anonymous_key).chain(anonymous_slots))
            .filter(|(_, state)| state.entry.as_ref().is_some_and(is_deleted))
            .map(|(entry_key, _)| *entry_key);
        self.remove_entries(deleted_keys.collect(), publish_time_ms);
    }

    /// Retires the tombstones with counters up to `horizon`. Every person and calibration is published again,
    /// because the messages with the previous horizon are void.
    pub(crate) fn raise_horizon(&mut self, horizon: u64, now_ms: i64) {
        if horizon <= self.tombstones.get_horizon() {
            return;
        }
        self.tombstone_revision += 1;
        let (retired, publish_time_ms) =
            (self.tombstones.retire_tombstones(horizon), self.add_backoff(now_ms));
        let retired_keys =
            retired.iter().map(|tombstone| EntryKey::Tombstone(tombstone.scope, tombstone.origin));
        self.remove_entries(retired_keys.collect(), publish_time_ms);

        let deletable_entries = self.iter_entries().filter(|(_, entry)| entry.is_deletable());
        let deletable_keys: Vec<_> = deletable_entries.map(|(entry_key, _)| entry_key).collect();
        if horizon <= self.confirmed_counter {
            for entry_key in deletable_keys {
                self.get_slot_mut(entry_key).publish_time_ms.get_or_insert(publish_time_ms);
            }
            return;
        }
        // The site did not wait for this bridge, so the site may have deleted any entry, and lacks the
        // bridge's unconfirmed tombstones.
        self.remove_entries(deletable_keys, publish_time_ms);
        self.has_missed_tombstones = true;
        let (origin, confirmed_counter) = (self.origin, self.confirmed_counter);
        let unconfirmed = retired
            .iter()
            .filter(|tombstone| tombstone.origin == origin && tombstone.counter > confirmed_counter);
        self.delete_scopes(unconfirmed.map(|tombstone| tombstone.scope));
    }

    pub(crate) fn get_tombstones(&self) -> &TombstoneSet {
        &self.tombstones
    }

    /// Returns a counter that increases whenever the tombstones or the horizon change.
    pub(crate) fn get_tombstone_revision(&self) -> u64 {
        self.tombstone_revision
    }

    pub(crate) fn set_confirmed_counter(&mut self, counter: u64) {
        self.confirmed_counter = counter;
    }

    // Expiry and eviction.

    /// Removes the expired entries, and the sightings of people who have no entry.
    ///
    /// Call it before using newly received entries, but not while retained messages are missing.
    pub fn remove_expired(&mut self, now_ms: i64) {
        let has_expired = |state: &SlotState| {
            let lifetime_ms = state.entry.as_ref().and_then(Entry::get_lifetime_ms);
            lifetime_ms.is_some_and(|lifetime_ms| now_ms - state.creation_ms >= lifetime_ms)
        };
        let expired_keys: Vec<_> = self
            .slots
            .iter()
            .filter(|(_, state)| has_expired(state))
            .map(|(entry_key, _)| *entry_key)
            .collect();
        if !expired_keys.is_empty() {
            self.expiry_times_ms.retain(|_, expiry_ms| now_ms - *expiry_ms < EXPIRED_ID_RETENTION_MS);
        }
        for entry_key in &expired_keys {
            if let EntryKey::AnonymousPerson(id) = *entry_key {
                self.expiry_times_ms.insert(id, now_ms);
            }
        }
        let publish_time_ms = self.add_backoff(now_ms);
        self.remove_entries(expired_keys, publish_time_ms);
        if self.may_have_orphans {
            let ids = BTreeSet::from_iter(self.iter_people().map(|enrolment| enrolment.person.id));
            let orphans = self
                .iter_entries()
                .map(|(entry_key, _)| entry_key)
                .filter(|entry_key| matches!(entry_key, EntryKey::Sighting(id, _) if !ids.contains(id)));
            self.remove_entries(orphans.collect(), publish_time_ms);
            self.may_have_orphans = false;
        }
        self.slots.retain(|_, state| {
            let is_in_use = state.entry.is_some() || state.publish_time_ms.is_some();
            is_in_use || self.entry_keys.remove(&state.slot).is_none()
        });
    }

    /// Limits the anonymous identities of `model_id` to the newest that fit in a node's `capacity`.
    ///
    /// Bridges estimate ages slightly differently, so the limit has hysteresis: an identity beyond `capacity` is
    /// neither imported nor published, and it is cleared from the broker only beyond 1.5 times `capacity`.
    pub(crate) fn evict_excess_people(&mut self, model_id: u32, capacity: usize, now_ms: i64) {
        let mut people: Vec<_> = (self.slots.iter())
            .filter_map(|(entry_key, state)| match &state.entry {
                Some(Entry::Person(enrolment)) if enrolment.get_model_id() == Some(model_id) => {
                    Some((enrolment.person.name.is_none(), Reverse((state.creation_ms, *entry_key))))
                }
                _ => None,
            })
            .collect();
        if people.len() <= capacity {
            return;
        }
        people.sort_unstable();
        for (rank, (is_anonymous, Reverse((_, entry_key)))) in people.into_iter().enumerate().skip(capacity) {
            self.updated_keys.remove(&entry_key);
            if is_anonymous && rank >= capacity + capacity / 2 {
                let publish_time_ms = self.add_backoff(now_ms);
                self.remove_entries(vec![entry_key], publish_time_ms);
            } else if is_anonymous && self.get_slot_mut(entry_key).publish_time_ms.is_some() {
                self.remove_entries(vec![entry_key], i64::MIN);
            }
        }
    }

    /// Removes the entries, and schedules the clearing of their retained messages for `publish_time_ms`.
    fn remove_entries(&mut self, entry_keys: Vec<EntryKey>, publish_time_ms: i64) {
        self.may_have_orphans |= !entry_keys.is_empty();
        for entry_key in entry_keys {
            self.updated_keys.remove(&entry_key);
            let state = self.get_slot_mut(entry_key);
            (state.entry, state.publish_time_ms) = (None, Some(publish_time_ms));
        }
    }

    // Publication.

    fn add_backoff(&mut self, now_ms: i64) -> i64 {
        now_ms + self.rng.random_range(BACKOFF_RANGE_MS)
    }

    /// Schedules every slot for publication, tombstones with no backoff. A matching retained message cancels that.
    pub(crate) fn schedule_republication(&mut self, now_ms: i64) {
        let publish_time_ms = self.add_backoff(now_ms);
        for (entry_key, state) in &mut self.slots {
            let is_tombstone = matches!(entry_key, EntryKey::Tombstone(..));
            state.publish_time_ms.get_or_insert(if is_tombstone { i64::MIN } else { publish_time_ms });
        }
    }

    /// Returns the publications that are due at `now_ms`, tombstones first, and unschedules them.
    pub fn take_due_publications(&mut self, now_ms: i64) -> Result<Vec<Publication>> {
        let due_keys: Vec<_> = (self.slots.iter_mut())
            .filter_map(|(entry_key, state)| {
                state.publish_time_ms.take_if(|time_ms| *time_ms <= now_ms).map(|_| *entry_key)
            })
            .collect();
        due_keys.iter().map(|entry_key| self.build_publication(&self.slots[entry_key], now_ms)).collect()
    }

    fn build_publication(&self, state: &SlotState, now_ms: i64) -> Result<Publication> {
        let Some(entry) = state.entry.clone() else {
            return Ok(Publication { slot: state.slot, payload: Vec::new(), expiry_interval_s: None });
        };
        let age_ms = entry.get_lifetime_ms().map_or(0, |_| (now_ms - state.creation_ms).max(0) as u64);
        let (horizon, preceding_tombstones) = (self.tombstones.get_horizon(), self.find_tombstones(&entry));
        let message = Message { horizon, preceding_tombstones, age_ms, entry };
        let payload = self.key.encrypt_packet(state.slot, postcard::to_vec(&message)?)?;
        Ok(Publication { slot: state.slot, payload, expiry_interval_s: message.compute_expiry_interval_s() })
    }

    /// Whether any publication is scheduled.
    pub(crate) fn has_pending_publications(&self) -> bool {
        self.slots.values().any(|state| state.publish_time_ms.is_some())
    }

    // Queries.

    /// Returns the keys whose entries were updated from the broker since the previous call.
    pub(crate) fn take_updated_keys(&mut self) -> BTreeSet<EntryKey> {
        std::mem::take(&mut self.updated_keys)
    }

    /// Makes the next [`Self::take_updated_keys`] return every key that satisfies `predicate`.
    pub(crate) fn mark_updated(&mut self, predicate: impl Fn(&EntryKey) -> bool) {
        self.updated_keys.extend(self.slots.keys().copied().filter(predicate));
    }

    /// Returns the current entry for `entry_key`.
    pub fn get_entry(&self, entry_key: &EntryKey) -> Option<&Entry> {
        self.slots.get(entry_key)?.entry.as_ref()
    }

    /// Returns the time at which the age of the entry for `entry_key` was zero.
    pub(crate) fn get_creation_ms(&self, entry_key: &EntryKey) -> Option<i64> {
        self.slots.get(entry_key).filter(|state| state.entry.is_some()).map(|state| state.creation_ms)
    }

    /// Iterates over all entries, in key order.
    pub fn iter_entries(&self) -> impl Iterator<Item = (EntryKey, &Entry)> {
        self.slots.iter().filter_map(|(entry_key, state)| Some((*entry_key, state.entry.as_ref()?)))
    }

    /// Iterates over the people of all models.
    pub fn iter_people(&self) -> impl Iterator<Item = &Enrolment> {
        self.iter_entries().filter_map(|(_, entry)| match entry {
            Entry::Person(enrolment) => Some(enrolment),
            _ => None,
        })
    }

    /// Iterates over the site's nodes, each with the time of its last renewal.
    pub(crate) fn iter_members(&self) -> impl Iterator<Item = (Member, i64)> {
        let member_slots = self.slots.range(EntryKey::Member(Default::default())..);
        member_slots.filter_map(|(_, state)| match state.entry {
            Some(Entry::Member(member)) => Some((member, state.creation_ms)),
            _ => None,
        })
    }

    /// Returns the number of messages that failed authentication or validation.
    pub fn get_rejected_count(&self) -> u64 {
        self.rejected_count
    }
}
