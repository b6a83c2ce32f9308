//! Deletions and re-enrolments are ordered causally, whatever the bridges' clocks show.

use std::time::Duration;

use passerby::device::{Client, get_unix_time_ms};
use passerby::sync::{Entry, SiteClient, clear_node, forget_on_node};
use passerby_core::math::checksum::CRC;
use passerby_core::node::StoredCalibration;
use passerby_core::protocol::Request;
use passerby_core::record::camera_id;
use passerby_core::store::MAX_TEMPLATES;
use passerby_tests::test_node::{TestClock, TestNode, create_site_key};
use passerby_tests::{Mosquitto, Sandbox};

use crate::fixture::{
    SKEWS_MS, assert_galleries_equal, converge_without_backoff, count_retained_entries,
    count_retained_people, create_record, encrypt_entry, run_deletion, skip_time, start_node, start_site,
};

/// Stops the bridge of `nodes[index]`, calls `action` on its node, and creates a new bridge without stepping it.
fn run_offline(
    nodes: &mut Vec<TestNode>,
    index: usize,
    broker: &Mosquitto,
    action: impl FnOnce(&mut Client),
) {
    let TestNode { bridge, clock, .. } = nodes.remove(index);
    let mut client = bridge.into_node();
    action(&mut client);
    nodes.insert(index, TestNode::with_clock(client, broker.get_broker(), clock));
}

fn enrol_offline(nodes: &mut Vec<TestNode>, index: usize, broker: &Mosquitto, name: &str) {
    run_offline(nodes, index, broker, |client| {
        _ = client.enrol_person(name, &create_record(60, index)).unwrap()
    });
}

/// Waits until `nodes` converge, and asserts that each has exactly the people with `expected_names`.
#[track_caller]
fn assert_names(nodes: &mut [TestNode], expected_names: &[&str]) {
    converge_without_backoff(nodes);
    assert_galleries_equal(nodes);
    let names =
        Vec::from_iter(nodes[0].list_people().into_iter().map(|person| person.name.unwrap_or_default()));
    assert_eq!(names, expected_names);
}

/// Starts two nodes, of which the second has a clock error of `skew_ms`.
fn start_skewed_site(skew_ms: i64) -> (Sandbox, Mosquitto, Vec<TestNode>) {
    let (sandbox, broker, mut nodes) = start_site(1);
    let clock = TestClock::default();
    clock.set_skew(skew_ms);
    nodes.push(TestNode::with_clock(start_node(&sandbox, 1), broker.get_broker(), clock));
    converge_without_backoff(&mut nodes);
    (sandbox, broker, nodes)
}

#[test]
fn clear_deletes_exactly_the_earlier_enrolments_under_any_skew() {
    for skew_ms in SKEWS_MS {
        let (_sandbox, broker, mut nodes) = start_skewed_site(skew_ms);
        for (clearing_index, enrolling_index) in [(0, 1), (1, 0)] {
            nodes[enrolling_index].submit_record(&create_record(50, enrolling_index), 1);
            converge_without_backoff(&mut nodes);
            run_offline(&mut nodes, clearing_index, &broker, |client| assert!(clear_node(client).unwrap()));
            assert_names(&mut nodes, &[]);
            enrol_offline(&mut nodes, enrolling_index, &broker, "Ada");
            assert_names(&mut nodes, &["Ada"]);
        }

        let mut observer = broker.connect_observer();
        let message_count = observer.receive_messages().len();
        (0..20).for_each(|_| skip_time(&mut nodes, Duration::from_secs(5)));
        let later_messages = &observer.receive_messages()[message_count..];
        assert!(later_messages.iter().all(|(topic, _)| topic.contains("/status/")), "skew {skew_ms} ms");
    }
}

#[test]
fn later_enrolment_of_a_name_prevails_under_any_skew() {
    let records = Vec::from_iter((60..66).map(|person_index| create_record(person_index, 0)));
    for skew_ms in SKEWS_MS {
        let (_sandbox, broker, mut nodes) = start_skewed_site(skew_ms);
        // The last two enrolments replace templates.
        for (person_index, record) in records.iter().enumerate() {
            let index = person_index % 2;
            run_offline(&mut nodes, index, &broker, |client| _ = client.enrol_person("Ada", record).unwrap());
            let expected_templates = nodes[index].list_people();
            converge_without_backoff(&mut nodes);
            assert_eq!(assert_galleries_equal(&mut nodes), (person_index + 1).min(MAX_TEMPLATES.into()));
            assert!(nodes[0].list_people() == expected_templates, "skew {skew_ms} ms");
        }
    }
}

#[test]
fn replica_expires_with_its_original_under_any_skew() {
    for skew_ms in SKEWS_MS {
        let (_sandbox, broker, mut nodes) = start_skewed_site(skew_ms);
        for index in [0, 1] {
            // The identity is 10 hours old when it is published.
            nodes[index].submit_record(&create_record(50 + index, index), 1);
            skip_time(&mut nodes, Duration::from_hours(10));
            for (minutes, expected_count) in [(14 * 60 - 1, 1), (2, 0)] {
                skip_time(&mut nodes, Duration::from_mins(minutes));
                let counts = (assert_galleries_equal(&mut nodes), count_retained_people(&broker));
                assert_eq!(counts, (expected_count, expected_count), "skew {skew_ms} ms");
            }
        }
    }
}

#[test]
fn forgetting_a_name_deletes_its_concurrent_enrolment_in_another_normalisation_form() {
    let (_sandbox, broker, mut nodes) = start_site(2);
    run_offline(&mut nodes, 0, &broker, |client| {
        let id = client.enrol_person("Zo\u{eb}", &create_record(60, 0)).unwrap();
        forget_on_node(client, &[id]).unwrap();
    });
    enrol_offline(&mut nodes, 1, &broker, "Zoe\u{308}");
    assert_names(&mut nodes, &[]);
    enrol_offline(&mut nodes, 1, &broker, "Zo\u{eb}");
    assert_names(&mut nodes, &["Zo\u{eb}"]);
}

#[test]
fn tombstone_is_kept_for_a_person_known_only_to_an_offline_node() {
    let (_sandbox, mut broker, mut nodes) = start_site(2);
    ["Ada", "Bob"].into_iter().for_each(|name| enrol_offline(&mut nodes, 1, &broker, name));
    let report = run_deletion(&mut nodes[..1], &broker, |client| client.forget_people(&["Ada".into()]));
    assert_eq!((report.unknown_names, report.pending_nodes.len()), (vec!["Ada".into()], 1));

    // Only the first node's ledger still lists the second node.
    broker.restart_process();
    run_offline(&mut nodes, 0, &broker, |_| ());
    (0..2).for_each(|_| skip_time(&mut nodes[..1], Duration::from_hours(30 * 24)));
    assert_names(&mut nodes, &["Bob"]);
}

#[test]
fn node_that_missed_retired_tombstones_is_refilled_and_new_node_keeps_its_people() {
    let (sandbox, mut broker, mut nodes) = start_site(2);
    enrol_offline(&mut nodes, 1, &broker, "Ada");
    assert_names(&mut nodes, &["Ada"]);
    run_offline(&mut nodes, 1, &broker, |_| ());
    run_deletion(&mut nodes[..1], &broker, SiteClient::clear_gallery);
    // The broker's own countdown of the second node's membership cannot be skipped.
    broker.restart_process();
    [91 * 24, 2].into_iter().for_each(|hours| skip_time(&mut nodes[..1], Duration::from_hours(hours)));
    assert_eq!(count_retained_entries(&broker, |entry| matches!(entry, Entry::Tombstone(_))), 0);

    let mut new_node = start_node(&sandbox, 2);
    new_node.enrol_person("Bob", &create_record(61, 2)).unwrap();
    nodes.push(TestNode::new(new_node, &broker));
    assert_names(&mut nodes, &["Bob"]);
}

#[test]
fn version_1_tombstones_delete_earlier_enrolments_on_every_node() {
    let (sandbox, broker) = (Sandbox::new(), Mosquitto::start());
    let mut clients = [0, 1].map(|camera_index| start_node(&sandbox, camera_index));
    let start_ms = get_unix_time_ms();
    let ids = [("Al", 0), ("Bo", 2), ("Cy", 2), ("Di", 2)].map(|(name, minutes)| {
        clients[1].send_request(Request::SetClock(start_ms + minutes * 60_000)).unwrap();
        clients[1].enrol_person(name, &create_record(60, 1)).unwrap()
    });

    // The first node's ledger has cleared Al, and has forgotten Bo by name and Cy by id.
    let key = create_site_key();
    let name_tombstone = (1u8, key.compute_version_1_name_tag("Bo"), start_ms + 180_000);
    let tombstones = (3u8, (0u8, ids[2]), name_tombstone, (2u8, start_ms + 60_000));
    let data = postcard::to_vec(&(Some(key.get_site_id()), tombstones, 0u8)).unwrap();
    let mut ledger = [&b"PBYL\x01\x00"[..], &data].concat();
    ledger.extend(CRC.checksum(&ledger).to_le_bytes());
    let node_id = clients[0].get_status().unwrap().node;
    std::fs::write(sandbox.get_path(format!("cam1/{node_id}.ledger")), ledger).unwrap();

    let mut nodes = Vec::from(clients.map(|client| TestNode::new(client, &broker)));
    assert_names(&mut nodes, &["Di"]);
    enrol_offline(&mut nodes, 1, &broker, "Bo");
    assert_names(&mut nodes, &["Di", "Bo"]);
}

/// Returns a calibration under the model of `client`, with `sample_count` samples.
fn create_calibration(client: &mut Client, sample_count: u16) -> Vec<u8> {
    let model_id = client.get_status().unwrap().model_id;
    let mean = [0; size_of::<StoredCalibration>() - 6];
    [&model_id.to_le_bytes()[..], &mean, &sample_count.to_le_bytes()].concat()
}

#[test]
fn small_and_cleared_calibrations_are_not_replicated() {
    let (_sandbox, broker, mut nodes) = start_site(3);
    let assert_calibration_count = |nodes: &mut [TestNode], expected_count| {
        converge_without_backoff(nodes);
        let is_calibration = |entry: &Entry| matches!(entry, Entry::Calibration { .. });
        assert_eq!(count_retained_entries(&broker, is_calibration), expected_count);
        for node in nodes {
            assert_eq!(node.bridge.get_node_mut().list_calibrations().unwrap().len(), expected_count);
        }
    };
    let (mut observer, camera) = (broker.connect_observer(), camera_id("other"));
    let [small, large] = [1, 128].map(|sample_count| {
        let bytes = create_calibration(nodes[0].bridge.get_node_mut(), sample_count);
        [encrypt_entry(Entry::Calibration { camera, version: 1, bytes })]
    });
    let mut publish_and_skip = |nodes: &mut [TestNode], messages| {
        observer.publish_all_retained(messages);
        // The hourly scan ends only after the bridges have received the message.
        skip_time(nodes, Duration::from_hours(1));
    };
    publish_and_skip(&mut nodes, &small);
    assert_calibration_count(&mut nodes, 0);
    publish_and_skip(&mut nodes, &large);
    run_offline(&mut nodes, 2, &broker, |client| {
        let (camera, calibration) = (camera_id("cam3"), &create_calibration(client, 128));
        client.send_request(Request::SetCalibration { camera, calibration, is_replica: false }).unwrap();
    });
    assert_calibration_count(&mut nodes, 2);

    // Neither the node that is offline during the deletion nor a replay restores a calibration.
    run_offline(&mut nodes, 2, &broker, |_| ());
    run_deletion(&mut nodes[..2], &broker, SiteClient::clear_gallery);
    publish_and_skip(&mut nodes, &large);
    assert_calibration_count(&mut nodes, 0);
}
