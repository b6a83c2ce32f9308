//! One identity across cameras, and the limits of replication.

use std::time::Duration;

use passerby::device::NodeTarget;
use passerby::io::ModelFile;
use passerby::sync::{Entry, EntryKey};
use passerby_core::protocol::Settings;
use passerby_core::record::camera_id;
use passerby_tests::footage::{self, get_trained_model};
use passerby_tests::test_node::{TestNode, configure_node, wait_until_converged};
use passerby_tests::{Mosquitto, Sandbox, wait_until};

use crate::fixture::{
    assert_galleries_equal, count_retained_entries, count_retained_people, create_record, list_person_ids,
    run_deletion, skip_time, start_node, start_site,
};

/// Starts the node of the second camera, with no state directory.
fn start_second_node(broker: &Mosquitto, model: &ModelFile, update_settings: fn(&mut Settings)) -> TestNode {
    TestNode::new(
        configure_node(NodeTarget::Host.connect(None).unwrap(), "cam2", model, update_settings),
        broker,
    )
}

fn wait_for_warning(nodes: &mut [TestNode], node_index: usize, expected_text: &str) {
    wait_until(expected_text, || {
        wait_until_converged(nodes);
        nodes[node_index].warnings.iter().any(|warning| warning.contains(expected_text)).then_some(())
    });
}

#[test]
fn person_has_same_id_at_every_camera() {
    let (_sandbox, _broker, mut nodes) = start_site(2);
    for (camera_index, person_indices) in [(0, [50, 51]), (1, [51, 52])] {
        for person_index in person_indices {
            nodes[camera_index]
                .submit_record(&create_record(person_index, camera_index), person_index as u32);
        }
        wait_until_converged(&mut nodes);
    }
    let (first_events, second_events) = (&nodes[0].events, &nodes[1].events);
    assert_eq!((second_events[0].is_new, second_events[1].is_new), (false, true));
    assert_eq!(second_events[0].person, first_events[1].person);
    assert_eq!(assert_galleries_equal(&mut nodes), 3);
}

#[test]
fn improved_record_and_sightings_are_shared_and_then_forgotten() {
    let (_sandbox, broker, mut nodes) = start_site(2);
    // The last track repeats a record, so its link is certain enough to update the identity.
    for (node_index, person_index, camera_index) in [(0, 50, 0), (1, 52, 1), (0, 51, 0), (1, 51, 0)] {
        nodes[node_index].submit_record(&create_record(person_index, camera_index), person_index as u32);
        skip_time(&mut nodes, Duration::from_secs(10));
    }
    let (id, camera) = (nodes[0].events[1].person.unwrap(), camera_id("cam1"));
    assert_eq!(assert_galleries_equal(&mut nodes), 3);
    assert_eq!(nodes[0].bridge.get_node_mut().get_person(id).unwrap().unwrap().track_count, 2);
    let sighting = nodes[0].bridge.get_site().get_entry(&EntryKey::Sighting(id, camera));
    assert_eq!(sighting, Some(&Entry::Sighting { person: id, camera, version: 2 }));

    run_deletion(&mut nodes, &broker, |client| client.forget_people(&[id.to_string()]));
    let sighting_count = count_retained_entries(&broker, |entry| matches!(entry, Entry::Sighting { .. }));
    assert_eq!((assert_galleries_equal(&mut nodes), sighting_count), (2, 2));
}

#[test]
fn concurrent_enrolments_converge() {
    let (sandbox, broker) = (Sandbox::new(), Mosquitto::start());
    let mut nodes = [0, 1].map(|camera_index| {
        let mut client = start_node(&sandbox, camera_index);
        client.enrol_person("Ada", &create_record(60, camera_index)).unwrap();
        let mut node = TestNode::new(client, &broker);
        node.submit_record(&create_record(50, camera_index), 1);
        node
    });
    wait_until_converged(&mut nodes);

    // One enrolment of the name replaces the other. Both ids of the anonymous person remain.
    assert_eq!(assert_galleries_equal(&mut nodes), 3);
    let matched_ids = nodes
        .each_mut()
        .map(|node| node.bridge.get_node_mut().rank_record(&create_record(50, 1), 3).unwrap().matched_id);
    assert!(matched_ids[0].is_some() && matched_ids[0] == matched_ids[1]);
}

#[test]
fn model_mismatch_is_reported_and_not_replicated() {
    let (_sandbox, broker, mut nodes) = start_site(1);
    let built_in_model = ModelFile::built_in();
    nodes.push(start_second_node(&broker, &built_in_model, |_| ()));
    nodes[0].submit_record(&create_record(50, 0), 1);
    nodes[1].submit_record(&footage::create_record(51, &built_in_model), 1);

    (0..2).for_each(|node_index| wait_for_warning(&mut nodes, node_index, "has a different model"));
    let [first_ids, second_ids] = [0, 1].map(|index| list_person_ids(&mut nodes[index]));
    assert_eq!((first_ids.len(), second_ids.len()), (1, 1));
    assert_ne!(first_ids, second_ids);
}

#[test]
fn replicas_over_write_budget_are_counted_and_not_stored() {
    let (_sandbox, broker, mut nodes) = start_site(1);
    nodes.push(start_second_node(&broker, get_trained_model(), |settings| {
        settings.policy.replica_bytes_per_day = 4000;
    }));
    (50..60).for_each(|person_index| nodes[0].submit_record(&create_record(person_index, 0), 1));

    wait_for_warning(&mut nodes, 1, "over the daily write budget");
    let (total_count, stored_count) = (nodes[0].list_people().len(), nodes[1].list_people().len());
    let rejected_count =
        nodes[1].bridge.get_node_mut().get_status().unwrap().store_counters.replicas_refused as usize;
    assert!(
        (1..5).contains(&stored_count) && stored_count + rejected_count >= total_count,
        "{stored_count} stored and {rejected_count} rejected of {total_count}"
    );
}

#[test]
fn expiry_applies_to_broker_and_to_node_with_longer_lifetime() {
    let (_sandbox, broker, mut nodes) = start_site(1);
    nodes.push(start_second_node(&broker, get_trained_model(), |settings| settings.policy.lifetime_s = 5));
    nodes[1].submit_record(&create_record(50, 1), 1);
    wait_until_converged(&mut nodes);
    assert!(nodes.iter_mut().all(|node| node.list_people().len() == 1));
    assert_eq!(count_retained_people(&broker), 1);

    // No bridge is stepped after this point.
    wait_until("the person to expire on both nodes and the broker", || {
        std::thread::sleep(Duration::from_millis(200));
        let are_galleries_empty = nodes.iter_mut().all(|node| node.list_people().is_empty());
        (are_galleries_empty && count_retained_people(&broker) == 0).then_some(())
    });
}
