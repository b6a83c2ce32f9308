//! From the site to the node.

use std::collections::BTreeSet;

use anyhow::Result;
use passerby_core::protocol::{Request, RequestError};
use passerby_core::store;
use serde::Serialize;

use super::{Replica, compute_checksum};
use crate::device::OwnedPerson;
use crate::sync::entry::{Enrolment, Entry, EntryKey};
use crate::sync::site_state::SiteState;
use crate::sync::tombstone::NameTag;

/// Counts the records and calibrations from other nodes that the node has rejected since its bridge started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReplicationCounters {
    /// The daily write budget was exhausted.
    #[serde(rename = "over_budget")]
    pub over_budget_count: u64,
    /// The gallery was full of named people, or the calibration table was full.
    #[serde(rename = "no_room")]
    pub no_capacity_count: u64,
    /// The data was invalid for the node's model.
    #[serde(rename = "unusable")]
    pub invalid_count: u64,
}

impl Replica {
    /// Sends the entries for `entry_keys` to the node, and counts those that it rejects for the first time.
    pub fn import_entries(&mut self, entry_keys: BTreeSet<EntryKey>, site: &SiteState) -> Result<()> {
        self.rejected_keys.retain(|entry_key| site.get_entry(entry_key).is_some());
        let mut is_over_budget = false;
        for entry_key in sort_for_import(entry_keys, site) {
            if is_over_budget && self.rejected_keys.contains(&entry_key) {
                continue;
            }
            let counter = match self.import_entry(entry_key, site)? {
                None | Some(RequestError::Store(store::Error::Expired)) => {
                    self.rejected_keys.remove(&entry_key);
                    continue;
                }
                Some(RequestError::Store(store::Error::OverBudget)) => {
                    is_over_budget = true;
                    &mut self.counters.over_budget_count
                }
                Some(RequestError::Store(_)) => &mut self.counters.no_capacity_count,
                Some(_) => &mut self.counters.invalid_count,
            };
            *counter += u64::from(self.rejected_keys.insert(entry_key));
        }
        Ok(())
    }

    /// Sends the entry for `entry_key` to the node if the node needs it. Returns the reason if the node rejects it.
    fn import_entry(&mut self, entry_key: EntryKey, site: &SiteState) -> Result<Option<RequestError>> {
        let model_id = self.status.model_id;
        let Some((entry, creation_ms)) = site.get_entry(&entry_key).zip(site.get_creation_ms(&entry_key))
        else {
            return Ok(None);
        };
        extract_rejection(match entry {
            Entry::Person(enrolment) if enrolment.get_model_id() == Some(model_id) => match entry_key {
                EntryKey::NamedPerson { tag, .. } => self.import_named_person(tag, enrolment),
                _ => self.import_identity(enrolment, creation_ms),
            },
            &Entry::Calibration { camera, ref bytes, .. }
                if entry_key == (EntryKey::Calibration { model_id, camera })
                    && camera != self.get_camera_id() =>
            {
                let request = Request::SetCalibration { camera, calibration: bytes, is_replica: true };
                self.node.send_request(request).map(drop)
            }
            &Entry::Sighting { person, camera, .. } => {
                let time_ms = self.convert_to_node_time(creation_ms).ms;
                self.node.send_request(Request::RecordSighting { person, camera, time_ms }).map(drop)
            }
            _ => Ok(()),
        })
    }

    fn import_named_person(&mut self, tag: NameTag, enrolment: &Enrolment) -> Result<()> {
        let known = self.ledger.get_contents().named_versions.get(&tag).copied();
        let checksum = compute_checksum(enrolment.iter_templates());
        if known.is_none_or(|(_, known_checksum)| known_checksum != checksum) {
            for template in enrolment.iter_templates() {
                self.node.import_person(&OwnedPerson { is_replica: true, ..template.clone() })?;
            }
        }
        if known == Some((enrolment.version, checksum)) {
            return Ok(());
        }
        self.ledger.update_contents(|contents| {
            _ = contents.named_versions.insert(tag, (enrolment.version, checksum))
        })
    }

    fn import_identity(&mut self, enrolment: &Enrolment, creation_ms: i64) -> Result<()> {
        let OwnedPerson { id, track_count, .. } = enrolment.person;
        if let Some(stored) = self.node.get_person(id)? {
            if stored.track_count < track_count {
                // The node still matches the earlier record, so an update that exceeds its budget is no fault.
                let update = OwnedPerson { track_count, record: enrolment.person.record.clone(), ..stored };
                extract_rejection(self.node.import_person(&update))?;
            }
            return Ok(());
        }
        // On a node with a longer lifetime, the identity is backdated so that it expires on time.
        let extra_lifetime_s = self.status.settings.policy.lifetime_s.saturating_sub(enrolment.lifetime_s);
        let time = self.convert_to_node_time(creation_ms - i64::from(extra_lifetime_s) * 1000);
        self.node.import_person(&OwnedPerson { time, is_replica: true, ..enrolment.person.clone() })
    }
}

/// Puts named people and calibrations first, as they have priority for the write budget. Anonymous identities
/// follow in eviction order, oldest first, and then sightings in time order.
fn sort_for_import(entry_keys: BTreeSet<EntryKey>, site: &SiteState) -> Vec<EntryKey> {
    let mut entry_keys = Vec::from_iter(entry_keys);
    entry_keys.sort_by_cached_key(|entry_key| match entry_key {
        EntryKey::AnonymousPerson(_) => (1, site.get_creation_ms(entry_key)),
        EntryKey::Sighting(..) => (2, site.get_creation_ms(entry_key)),
        _ => (0, None),
    });
    entry_keys
}

/// Converts the node's rejection of one entry into `Ok(Some(reason))`. Any other error remains an error.
pub fn extract_rejection(result: Result<()>) -> Result<Option<RequestError>> {
    use store::Error::{CalibrationTableFull, Expired, GalleryFull, OverBudget};
    let Err(error) = result else { return Ok(None) };
    match error.downcast_ref() {
        Some(
            &reason @ (RequestError::ModelMismatch
            | RequestError::Store(Expired | CalibrationTableFull | GalleryFull | OverBudget)),
        ) => Ok(Some(reason)),
        _ => Err(error),
    }
}
