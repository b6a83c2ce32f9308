//! Deletion tombstones, and their causal order.
//!
//! A deletion wins over every enrolment that was not made after the enrolling node had applied it. A node or a
//! bridge that first learns a tombstone therefore removes all that it holds in the tombstone's [`Scope`]. What it
//! holds afterwards is later than the tombstone, and it proves that to others by sending the tombstone with it.

use std::collections::BTreeMap;

use passerby_core::id::PersonId;
use passerby_core::math::checksum::CRC;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::site_key::SiteKey;
use crate::device::OwnedPerson;
use crate::io::names::normalise_name;

/// A hash of a name. It leaves a host only in encrypted form.
pub type NameTag = [u8; 16];

/// Computes the tag of `name`, which is the same for all its Unicode normalisation forms.
pub fn compute_name_tag(site_id: u32, name: &str) -> NameTag {
    let digest =
        Sha256::new().chain_update(site_id.to_le_bytes()).chain_update(normalise_name(name)).finalize();
    std::array::from_fn(|index| digest[index])
}

/// What a tombstone deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The person with this id, whenever they were stored: no later enrolment reuses an id.
    Id(PersonId),
    /// The people with this name.
    Name(NameTag),
    /// All people and calibrations.
    All,
    /// The people whom a tombstone of a version-1 ledger deletes.
    Version1 {
        /// The result of [`SiteKey::compute_version_1_name_tag`], or `None` for all people.
        name_tag: Option<NameTag>,
        /// The latest enrolment time that is deleted, in Unix milliseconds.
        time_ms: u64,
    },
}

impl Scope {
    /// Whether `person` is in this scope.
    pub(crate) fn contains_person(&self, person: &OwnedPerson, key: &SiteKey) -> bool {
        let name = person.name.as_deref();
        match *self {
            Self::Id(id) => person.id == id,
            Self::Name(tag) => name.is_some_and(|name| compute_name_tag(key.get_site_id(), name) == tag),
            Self::All => true,
            Self::Version1 { name_tag, time_ms } => {
                let has_tag = |tag| name.is_some_and(|name| key.compute_version_1_name_tag(name) == tag);
                person.time.ms <= time_ms && name_tag.is_none_or(has_tag)
            }
        }
    }
}

/// One deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tombstone {
    /// A Lamport timestamp: it exceeds that of every tombstone that `origin` knew.
    pub counter: u64,
    /// The id of the node that made the deletion, or the random id of a client without a node.
    pub origin: u32,
    /// What is deleted.
    pub scope: Scope,
}

/// A version vector for each scope: the latest tombstone of each origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TombstoneSet {
    /// The tombstones with counters up to this are retired: every node has applied them.
    horizon: u64,
    counters: BTreeMap<(Scope, u32), u64>,
}

impl TombstoneSet {
    pub fn get_horizon(&self) -> u64 {
        self.horizon
    }

    /// Returns the highest counter of any tombstone, including the retired ones.
    pub fn get_max_counter(&self) -> u64 {
        self.counters.values().copied().max().unwrap_or(self.horizon)
    }

    /// Creates one tombstone for each of `scopes`, ordered after all in this set. They are not inserted.
    pub fn create_tombstones(&self, origin: u32, scopes: impl IntoIterator<Item = Scope>) -> Vec<Tombstone> {
        let counter = self.get_max_counter().saturating_add(1);
        scopes.into_iter().map(|scope| Tombstone { counter, origin, scope }).collect()
    }

    /// Whether this set has `tombstone` or a later one of its scope and origin, or has retired it.
    pub fn has_observed(&self, tombstone: Tombstone) -> bool {
        tombstone.counter <= *self.counters.get(&(tombstone.scope, tombstone.origin)).unwrap_or(&self.horizon)
    }

    /// Inserts `tombstone`, and returns whether it is new.
    pub fn insert_tombstone(&mut self, tombstone: Tombstone) -> bool {
        let is_new = !self.has_observed(tombstone);
        if is_new {
            self.counters.insert((tombstone.scope, tombstone.origin), tombstone.counter);
        }
        is_new
    }

    /// Raises the horizon to `horizon`, and returns the tombstones that this retires.
    pub fn retire_tombstones(&mut self, horizon: u64) -> Vec<Tombstone> {
        self.horizon = self.horizon.max(horizon);
        let retired = self.counters.extract_if(.., |_, counter| *counter <= horizon);
        retired.map(|((scope, origin), counter)| Tombstone { counter, origin, scope }).collect()
    }

    pub fn iter_tombstones(&self) -> impl Iterator<Item = Tombstone> {
        self.iter_from_scope(Scope::Id(PersonId(0)))
    }

    /// Iterates over the tombstones whose scope is exactly `scope`.
    pub fn iter_scope(&self, scope: Scope) -> impl Iterator<Item = Tombstone> {
        self.iter_from_scope(scope).take_while(move |tombstone| tombstone.scope == scope)
    }

    /// Returns the tombstones whose scope contains `person`.
    pub fn find_tombstones(&self, person: &OwnedPerson, key: &SiteKey) -> Vec<Tombstone> {
        let name_scope =
            person.name.as_ref().map(|name| Scope::Name(compute_name_tag(key.get_site_id(), name)));
        let exact_scopes = name_scope.into_iter().chain([Scope::Id(person.id)]);
        let others =
            self.iter_from_scope(Scope::All).filter(|tombstone| tombstone.scope.contains_person(person, key));
        exact_scopes.flat_map(|scope| self.iter_scope(scope)).chain(others).collect()
    }

    fn iter_from_scope(&self, first_scope: Scope) -> impl Iterator<Item = Tombstone> {
        let counters = self.counters.range((first_scope, 0)..);
        counters.map(|(&(scope, origin), &counter)| Tombstone { counter, origin, scope })
    }

    /// Computes a CRC of the horizon, and of the tombstones with counters up to `max_counter`.
    pub fn compute_digest(&self, max_counter: u64) -> u32 {
        let tombstones =
            Vec::from_iter(self.iter_tombstones().filter(|tombstone| tombstone.counter <= max_counter));
        CRC.checksum(
            &postcard::to_vec(&(self.horizon, tombstones)).expect("tombstones are always serialisable"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_retirement_or_the_same_origin_supersedes_a_tombstone() {
        let create_tombstone = |counter, origin| Tombstone { counter, origin, scope: Scope::All };
        let mut set = TombstoneSet::default();
        let insertions = [(2, 1), (1, 1), (1, 2), (3, 1)]
            .map(|(counter, origin)| set.insert_tombstone(create_tombstone(counter, origin)));
        assert_eq!(insertions, [true, false, true, true]);
        assert_eq!(set.retire_tombstones(2), [create_tombstone(1, 2)]);
        assert!(!set.insert_tombstone(create_tombstone(1, 2)));
        set.retire_tombstones(3);
        assert_eq!(set.create_tombstones(5, [Scope::All]), [create_tombstone(4, 5)]);
    }
}
