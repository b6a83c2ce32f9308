//! The entries that bridges replicate.
//!
//! Each entry has one key, and every bridge selects the same one of two entries with equal keys: that with the
//! higher version. Entries may therefore arrive late, twice or in any order.
//!
//! They are encoded with `postcard`, so any change here requires a new version of the encrypted packet. Ledger
//! files also contain [`Member`] values.

use passerby_core::id::{CameraId, NodeId, PersonId};
use passerby_core::node::StoredCalibration;
use passerby_core::record::get_model_id;
use passerby_core::signature::Calibration;
use passerby_core::store::{MAX_NAME_BYTES, MAX_RECORD_BYTES, MAX_TEMPLATES};
use serde::{Deserialize, Serialize};
use zerocopy::FromBytes;

use super::tombstone::{NameTag, Scope, Tombstone, compute_name_tag};
use crate::device::OwnedPerson;

pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// A [`Member`] entry expires after this time without a renewal. Until then, tombstones are kept for its node.
const MEMBER_LIFETIME_MS: i64 = 90 * DAY_MS;
/// The linker has one delay bin for all that is longer than this.
const SIGHTING_LIFETIME_MS: i64 = DAY_MS;

/// The plaintext of one packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The sender has retired the tombstones with counters up to this.
    pub horizon: u64,
    /// The sender's tombstones whose scope contains `entry`. They all precede it.
    pub preceding_tombstones: Vec<Tombstone>,
    /// The age of `entry` when it was sent, or zero if it does not expire.
    pub age_ms: u64,
    /// The replicated value.
    pub entry: Entry,
}

/// A replicated value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// An enrolled person.
    Person(Enrolment),
    /// The calibration of one camera under one model.
    Calibration {
        /// The calibrated camera.
        camera: CameraId,
        /// Increases with each change by the camera's own bridge. It is zero from any other bridge.
        version: u64,
        /// A [`StoredCalibration`].
        bytes: Vec<u8>,
    },
    /// A deletion.
    Tombstone(Tombstone),
    /// A node of the site.
    Member(Member),
    /// The last sighting of a person at one camera. Its time is the message's age.
    Sighting {
        /// The person who was seen.
        person: PersonId,
        /// The camera that saw them.
        camera: CameraId,
        /// Increases with each sighting.
        version: u64,
    },
}

/// An enrolled person, with the lifetime that the publishing node applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The person's first template, as stored on the publishing node, whose clock gave `time`.
    pub person: OwnedPerson,
    /// The other templates of a named person.
    pub extra_templates: Vec<OwnedPerson>,
    /// Exceeds the version of each enrolment that this one replaced on its node. For an anonymous identity, it is
    /// the number of tracks in the record.
    pub version: u64,
    /// The lifetime of an anonymous identity, or zero for a named person.
    pub lifetime_s: u32,
}

/// A node that has a bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The node's id.
    pub node: NodeId,
    /// Increases with each change or renewal.
    pub version: u64,
    /// The id of the node's active model.
    pub model_id: u32,
    /// The node's camera.
    pub camera: CameraId,
    /// The highest counter of the tombstones that the node has applied.
    pub applied_counter: u64,
    /// The digest of those tombstones.
    pub applied_digest: u32,
}

/// The key of an [`Entry`], in the order of publication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum EntryKey {
    /// The key of a [`Tombstone`]: its scope and origin.
    Tombstone(Scope, u32),
    /// The key of a named person.
    NamedPerson {
        /// The model of the person's record.
        model_id: u32,
        /// The tag of the person's name.
        tag: NameTag,
    },
    /// The key of a calibration.
    Calibration {
        /// The model of the calibration.
        model_id: u32,
        /// The calibrated camera.
        camera: CameraId,
    },
    /// The key of an anonymous identity.
    AnonymousPerson(PersonId),
    /// The key of a sighting.
    Sighting(PersonId, CameraId),
    /// The key of a [`Member`].
    Member(NodeId),
}

impl Message {
    /// Returns the MQTT message expiry interval with which this message is published.
    pub fn compute_expiry_interval_s(&self) -> Option<u32> {
        let remaining_ms = (self.entry.get_lifetime_ms()? as u64).saturating_sub(self.age_ms);
        Some(remaining_ms.div_ceil(1000).max(1) as u32)
    }

    /// Returns the age of the entry, to within a second, if the message arrives with `expiry_interval_s`.
    ///
    /// A broker omits an interval that has reached zero.
    pub(crate) fn compute_age_ms(&self, expiry_interval_s: Option<u32>) -> i64 {
        let published_interval_s = self.compute_expiry_interval_s().unwrap_or(0);
        let held_ms = u64::from(published_interval_s.saturating_sub(expiry_interval_s.unwrap_or(0))) * 1000;
        self.age_ms.saturating_add(held_ms).min(self.entry.get_lifetime_ms().unwrap_or(0) as u64) as i64
    }
}

impl Enrolment {
    /// Creates the enrolment of a person who has one template.
    pub fn new(person: OwnedPerson, version: u64, lifetime_s: u32) -> Self {
        Self { person, extra_templates: Vec::new(), version, lifetime_s }
    }

    pub(crate) fn iter_templates(&self) -> impl Iterator<Item = &OwnedPerson> {
        std::iter::once(&self.person).chain(&self.extra_templates)
    }

    /// Whether all templates belong to one person, and are within a node's limits.
    fn is_valid(&self) -> bool {
        let OwnedPerson { id, name, .. } = &self.person;
        let template_count = if name.is_some() { MAX_TEMPLATES } else { 1 };
        let is_valid_template = |template: &OwnedPerson| {
            (&template.id, &template.name) == (id, name)
                && template.template_index < template_count
                && template.track_count > 0
                && template.record.len() <= MAX_RECORD_BYTES
        };
        name.as_ref().is_none_or(|name| name.len() <= MAX_NAME_BYTES)
            && self.iter_templates().all(is_valid_template)
    }

    /// Returns the id of the model that produced the person's record.
    pub(crate) fn get_model_id(&self) -> Option<u32> {
        get_model_id(&self.person.record)
    }
}

impl Entry {
    /// Returns the entry's key, or `None` if the entry is malformed or too large for a node.
    pub fn compute_key(&self, site_id: u32) -> Option<EntryKey> {
        Some(match self {
            Self::Person(enrolment @ Enrolment { person, .. }) => {
                let model_id = enrolment.get_model_id().filter(|_| enrolment.is_valid())?;
                match &person.name {
                    Some(name) => EntryKey::NamedPerson { model_id, tag: compute_name_tag(site_id, name) },
                    None => EntryKey::AnonymousPerson(person.id),
                }
            }
            Self::Calibration { camera, bytes, .. } => {
                let model_id = StoredCalibration::ref_from_bytes(bytes).ok()?.model_id.get();
                EntryKey::Calibration { model_id, camera: *camera }
            }
            Self::Tombstone(tombstone) => EntryKey::Tombstone(tombstone.scope, tombstone.origin),
            Self::Sighting { person, camera, .. } => EntryKey::Sighting(*person, *camera),
            Self::Member(member) => EntryKey::Member(member.node),
        })
    }

    /// Whether this is a calibration with so few samples that its mean could identify a person.
    pub(crate) fn is_small_calibration(&self) -> bool {
        let Self::Calibration { bytes, .. } = self else { return false };
        StoredCalibration::ref_from_bytes(bytes).is_ok_and(|stored| {
            stored.calibration.get_sample_count() < Calibration::MIN_SNAPSHOT_SAMPLE_COUNT
        })
    }

    /// Whether the entry derives from people, and so is subject to deletions.
    pub(crate) fn is_deletable(&self) -> bool {
        !matches!(self, Self::Tombstone(_) | Self::Member(_))
    }

    /// Returns the age at which the entry expires, or `None` if it does not.
    pub(crate) fn get_lifetime_ms(&self) -> Option<i64> {
        match self {
            Self::Person(Enrolment { person, lifetime_s, .. }) if person.name.is_none() => {
                Some(i64::from(*lifetime_s) * 1000)
            }
            Self::Sighting { .. } => Some(SIGHTING_LIFETIME_MS),
            Self::Member(_) => Some(MEMBER_LIFETIME_MS),
            _ => None,
        }
    }

    pub(crate) fn get_version(&self) -> u64 {
        match self {
            Self::Person(Enrolment { version, .. })
            | Self::Calibration { version, .. }
            | Self::Sighting { version, .. }
            | Self::Tombstone(Tombstone { counter: version, .. })
            | Self::Member(Member { version, .. }) => *version,
        }
    }

    /// Whether this entry replaces `other`, which has the same key. The encoding is an arbitrary tie-break.
    pub(crate) fn supersedes(&self, other: &Self) -> bool {
        let order =
            (self.get_version(), self.get_priority()).cmp(&(other.get_version(), other.get_priority()));
        order.then_with(|| postcard::to_vec(self).ok().cmp(&postcard::to_vec(other).ok())).is_gt()
    }

    /// The first tie-break between entries with equal versions: an original prevails over a replica.
    fn get_priority(&self) -> bool {
        matches!(self, Self::Person(enrolment) if !enrolment.person.is_replica)
    }
}

#[cfg(test)]
mod tests {
    use passerby_core::store::Time;

    use super::*;

    fn create_person_entry(version: u64, time_ms: u64, is_replica: bool) -> Entry {
        let (name, time) = (Some("Al".into()), Time { ms: time_ms, is_clock_valid: true });
        let person = OwnedPerson {
            id: PersonId(300),
            name,
            time,
            is_replica,
            record: vec![7, 8],
            track_count: 1,
            template_index: 0,
        };
        Entry::Person(Enrolment::new(person, version, 3))
    }

    #[test]
    fn messages_match_literal_bytes() {
        let camera = CameraId(4);
        let member = Member {
            node: NodeId(1),
            version: 2,
            model_id: 3,
            camera,
            applied_counter: 5,
            applied_digest: 6,
        };
        let create_tombstone = |scope| Tombstone { counter: 6, origin: 7, scope };
        let version_1_scope = Scope::Version1 { name_tag: None, time_ms: 8 };
        let cases: [(Entry, &[u8]); 7] = [
            (
                create_person_entry(9, 2, false),
                &[0, 0xAC, 2, 1, 2, b'A', b'l', 2, 1, 0, 2, 7, 8, 1, 0, 0, 9, 3],
            ),
            (Entry::Sighting { person: PersonId(2), camera, version: 5 }, &[4, 2, 4, 5]),
            (Entry::Calibration { camera, version: 5, bytes: vec![6] }, &[1, 4, 5, 1, 6]),
            (Entry::Tombstone(create_tombstone(Scope::Id(PersonId(9)))), &[2, 6, 7, 0, 9]),
            (Entry::Tombstone(create_tombstone(Scope::Name([1; 16]))), &[&[2, 6, 7][..], &[1; 17]].concat()),
            (Entry::Tombstone(create_tombstone(version_1_scope)), &[2, 6, 7, 3, 0, 8]),
            (Entry::Member(member), &[3, 1, 2, 3, 4, 5, 6]),
        ];
        for (entry, entry_bytes) in cases {
            let preceding_tombstones = vec![create_tombstone(Scope::All)];
            let message = Message { horizon: 5, preceding_tombstones, age_ms: 9, entry };
            let expected_bytes = [&[5, 1, 6, 7, 2, 9], entry_bytes].concat();
            assert_eq!(postcard::to_vec(&message).unwrap(), expected_bytes);
            assert_eq!(postcard::from_bytes::<Message>(&expected_bytes).unwrap(), message);
        }
    }

    #[test]
    fn enrolments_are_ordered_by_version_then_origin() {
        let ascending = [(1, 9, false), (2, 8, true), (2, 7, false), (3, 6, true)]
            .map(|(version, time_ms, is_replica)| create_person_entry(version, time_ms, is_replica));
        for (index, entry) in ascending.iter().enumerate() {
            for (other_index, other) in ascending.iter().enumerate() {
                assert_eq!(entry.supersedes(other), index > other_index, "{index} and {other_index}");
            }
        }
    }
}
