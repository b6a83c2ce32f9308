//! Merging replicated entries: in any order, and with mutated bytes.

use std::time::Duration;

use passerby::device::OwnedPerson;
use passerby::sync::{Enrolment, Entry, Member, Message, Scope, SiteState, Tombstone, compute_name_tag};
use passerby_core::id::{CameraId, NodeId, PersonId};
use passerby_core::node::StoredCalibration;
use passerby_core::store::Time;
use passerby_tests::fuzz::mutate_bytes;
use passerby_tests::fuzz_targets;
use passerby_tests::test_node::{create_site_key, wait_until_converged};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fixture::{create_message, create_record, encrypt_message, format_slot_topic, start_site};

/// Generates messages of every kind, with colliding keys.
fn generate_messages(rng: &mut ChaCha8Rng, record: &[u8]) -> Vec<Message> {
    let name_scope = Scope::Name(compute_name_tag(create_site_key().get_site_id(), "Bob"));
    let generate_message = |_| {
        let (serial, version): (u64, _) = (rng.random_range(0..6), rng.random_range(1..4));
        let (id, origin) = (PersonId(serial), rng.random_range(0..2));
        let create_tombstone = |scope| Tombstone { counter: version, origin, scope };
        let entry = match rng.random_range(0..16) {
            // Only anonymous identities are deleted by id alone.
            0 => Entry::Tombstone(create_tombstone(Scope::Id(PersonId(serial / 3 * 3)))),
            1 => Entry::Tombstone(create_tombstone(name_scope)),
            2 => Entry::Tombstone(create_tombstone(Scope::All)),
            3 => {
                let (node, camera) = (NodeId(serial as u32), CameraId(2));
                Entry::Member(Member {
                    node,
                    version,
                    model_id: 1,
                    camera,
                    applied_counter: 0,
                    applied_digest: 3,
                })
            }
            4 => {
                let bytes = vec![serial as u8; size_of::<StoredCalibration>()];
                Entry::Calibration { camera: CameraId(1), version, bytes }
            }
            5 => Entry::Sighting { person: id, camera: CameraId(1), version },
            _ => {
                // Each id has a fixed name, or none.
                let name = [None, Some("Ada"), Some("Bob")][serial as usize % 3].map(Into::into);
                let time = Time { ms: rng.random(), is_clock_valid: true };
                let person = OwnedPerson {
                    id,
                    name,
                    time,
                    is_replica: rng.random(),
                    record: record.into(),
                    track_count: 1,
                    template_index: 0,
                };
                Entry::Person(Enrolment::new(person, version, 3600))
            }
        };
        let preceding_tombstones =
            Vec::from_iter(rng.random_ratio(1, 8).then(|| create_tombstone(Scope::All)));
        Message { preceding_tombstones, ..create_message(entry) }
    };
    (0..12).map(generate_message).collect()
}

#[test]
fn site_states_converge_in_any_message_order() {
    let record = create_record(50, 0);
    for seed in 0..200 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut publications: Vec<_> = (generate_messages(&mut rng, &record).iter())
            .map(|message| encrypt_message(postcard::to_vec(message).unwrap()))
            .collect();
        let sites = [0, 1].map(|origin| {
            let mut site = SiteState::new(create_site_key(), origin).unwrap();
            publications.shuffle(&mut rng);
            publications.iter().for_each(|publication| site.handle_message(publication, 0));
            site
        });
        assert!(sites[0].iter_entries().eq(sites[1].iter_entries()), "seed {seed}");
    }
}

/// The mutated entries are encrypted with the site key, so that they reach the bridge's logic and its node.
fn fuzz_payloads(seed: u64) {
    let (mut rng, (_sandbox, broker, mut nodes)) = (ChaCha8Rng::seed_from_u64(seed), start_site(1));
    let mut observer = broker.connect_observer();
    for message in generate_messages(&mut rng, &create_record(50, 0)).iter().cycle().take(240) {
        let mut publication = encrypt_message(mutate_bytes(&postcard::to_vec(message).unwrap(), &mut rng));
        if rng.random_ratio(1, 10) {
            publication.payload = mutate_bytes(&publication.payload, &mut rng);
        }
        observer.publish_retained(&format_slot_topic(publication.slot), &publication.payload);
        nodes[0].run_step(Duration::ZERO);
    }
    nodes[0].submit_record(&create_record(51, 0), 1);
    wait_until_converged(&mut nodes);
    assert_eq!(nodes[0].events.len(), 1);
    assert!(nodes[0].bridge.get_site().get_rejected_count() > 0);
}

fuzz_targets! {
    fuzz_payloads, bridge_tolerates_mutated_payloads, soak_payloads;
}
