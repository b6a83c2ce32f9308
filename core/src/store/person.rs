//! The one description of an enrolled person, shared by the store, the protocol and the host's files.

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::id::PersonId;

/// One template of an enrolled person, generic over borrowed or owned contents.
///
/// An anonymous identity has one template. A named person has up to [`MAX_TEMPLATES`](super::MAX_TEMPLATES), which
/// share `id` and `name`.
///
/// Gallery exports store these fields in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person<Name, Bytes> {
    /// Unique across nodes.
    pub id: PersonId,
    /// `None` for an anonymous identity. A named person never expires and is never evicted.
    pub name: Option<Name>,
    /// The time of enrolment. A valid time in the past counts towards expiry.
    pub time: Time,
    /// Whether the entry came from another node, and so counts against the daily write budget.
    pub is_replica: bool,
    /// The bytes of a `Record`, which the store does not interpret.
    pub record: Bytes,
    /// The number of tracks whose mean the record holds: at least 1.
    pub track_count: u8,
    /// Distinguishes the templates of a named person. It is 0 for an anonymous identity.
    pub template_index: u8,
}

/// A [`Person`] that borrows its name and record.
pub type PersonRef<'a> = Person<&'a str, &'a [u8]>;

impl<Name: AsRef<str>, Bytes: AsRef<[u8]>> Person<Name, Bytes> {
    /// Borrows the name and the record.
    pub fn as_borrowed(&self) -> PersonRef<'_> {
        let Self { id, time, is_replica, track_count, template_index, .. } = *self;
        Person {
            id,
            name: self.name.as_ref().map(Name::as_ref),
            time,
            is_replica,
            record: self.record.as_ref(),
            track_count,
            template_index,
        }
    }
}

impl<'a> PersonRef<'a> {
    /// Copies the name and the record into owned types, such as `String` and `Vec<u8>`.
    pub fn into_owned<Name: From<&'a str>, Bytes: From<&'a [u8]>>(self) -> Person<Name, Bytes> {
        let Self { id, name, time, is_replica, record, track_count, template_index } = self;
        Person {
            id,
            name: name.map(Name::from),
            time,
            is_replica,
            record: record.into(),
            track_count,
            template_index,
        }
    }
}
