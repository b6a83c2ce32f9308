//! Mosquitto's default limits, its persistence file, and a broker that stops responding.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use passerby::device::{NodeTarget, OwnedPerson};
use passerby::sync::{Broker, Enrolment, Entry, SiteClient};
use passerby_core::id::PersonId;
use passerby_core::store::Time;
use passerby_tests::footage::{contains_bytes, get_trained_model};
use passerby_tests::test_node::{TestClock, TestNode, configure_node, create_site_key, wait_until_converged};
use passerby_tests::{Mosquitto, Sandbox, wait_until};

use crate::fixture::{
    create_record, encrypt_entry, read_retained_entries, run_deletion, skip_time, start_node,
};

#[test]
fn bridge_and_client_receive_ten_thousand_retained_records() {
    const PERSON_COUNT: usize = 10_000;
    let (sandbox, broker) = (Sandbox::new(), Mosquitto::start());
    // The records have another model, so that the node's capacity does not limit them.
    let create_entry = |serial| {
        let (id, name) = (PersonId(serial), Some(serial.to_string()));
        let person = OwnedPerson {
            id,
            name,
            time: Time::default(),
            is_replica: false,
            record: vec![1; 820],
            track_count: 1,
            template_index: 0,
        };
        encrypt_entry(Entry::Person(Enrolment::new(person, 1, 0)))
    };
    broker
        .connect_observer()
        .publish_all_retained(&Vec::from_iter((0..PERSON_COUNT as u64).map(create_entry)));

    let mut nodes = [TestNode::new(start_node(&sandbox, 0), &broker)];
    wait_until_converged(&mut nodes);
    assert_eq!(nodes[0].bridge.get_site().iter_people().count(), PERSON_COUNT);
    assert_eq!(
        run_deletion(&mut nodes, &broker, SiteClient::clear_gallery).forgotten_ids.len(),
        PERSON_COUNT
    );
}

#[test]
fn version_1_messages_are_cleared() {
    let (sandbox, broker) = (Sandbox::new(), Mosquitto::start());
    let topic_prefix = create_site_key().get_topic_prefix();
    let messages =
        Vec::from_iter((0..1500).map(|slot| (format!("{topic_prefix}/sealed/{slot:032x}"), vec![1])));
    let mut observer = broker.connect_observer();
    observer.publish_all_retained(&messages);

    let mut node = TestNode::new(start_node(&sandbox, 0), &broker);
    wait_until("every message to be cleared", || {
        node.run_step(Duration::from_millis(50));
        let cleared_messages = observer
            .receive_messages()
            .iter()
            .filter(|(topic, payload)| payload.is_empty() && topic.len() == messages[0].0.len());
        (cleared_messages.count() >= messages.len()).then_some(())
    });
    let retained_messages = broker.read_retained_messages();
    assert!(messages.iter().all(|(topic, _)| !retained_messages.contains_key(topic)));
}

#[test]
fn expired_records_leave_the_persistence_file() {
    let sandbox = Sandbox::new();
    let path = sandbox.get_path("mosquitto.db");
    let broker = Mosquitto::start_with_config(&format!(
        "allow_anonymous true\npersistence true\nautosave_interval 1\npersistence_file {}",
        path.display()
    ));
    let wait_for_file = |payload: &[u8], is_expected: bool| {
        wait_until(&format!("the record's presence in the file to be {is_expected}"), || {
            (contains_bytes(&std::fs::read(&path).ok()?, payload) == is_expected).then_some(())
        });
    };
    let enrol_person = |node: &mut TestNode| {
        node.submit_record(&create_record(50, 0), 1);
        wait_until_converged(std::slice::from_mut(node));
        let mut entries = read_retained_entries(&broker).into_iter();
        entries.find(|(entry, _)| matches!(entry, Entry::Person(_))).unwrap().1
    };

    // The record expires while its bridge runs.
    let mut nodes = [TestNode::new(start_node(&sandbox, 0), &broker)];
    let payload = enrol_person(&mut nodes[0]);
    wait_for_file(&payload, true);
    skip_time(&mut nodes, Duration::from_hours(24));
    wait_for_file(&payload, false);

    // The record expires while no bridge runs. The next bridge has never seen it.
    let node = NodeTarget::Host.connect(None).unwrap();
    let node = configure_node(node, "cam1", get_trained_model(), |settings| settings.policy.lifetime_s = 5);
    let mut node = TestNode::new(node, &broker);
    let payload = enrol_person(&mut node);
    drop((node, nodes));
    wait_for_file(&payload, true);
    std::thread::sleep(Duration::from_secs(6));
    wait_until_converged(&mut [TestNode::new(start_node(&sandbox, 1), &broker)]);
    wait_for_file(&payload, false);
}

#[test]
fn unresponsive_broker_times_out_and_events_are_reported() {
    const CONNECT_ACKNOWLEDGEMENT: [u8; 5] = [0x20, 3, 0, 0, 0];
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    let broker = Broker::new(url.parse().unwrap(), None, None).unwrap();
    let mut node = TestNode::with_clock(start_node(&sandbox, 0), broker, TestClock::default());
    node.submit_record(&create_record(50, 0), 1);
    node.run_step(Duration::ZERO);
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(&CONNECT_ACKNOWLEDGEMENT).unwrap();

    wait_until("the event to be reported", || {
        node.run_step(Duration::from_millis(100));
        node.events.first().map(drop)
    });
    assert!(node.warnings[0].contains("has not responded in 10 seconds"), "{:?}", node.warnings);
}
