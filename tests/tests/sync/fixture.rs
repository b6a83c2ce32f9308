//! A synthetic site, and the helpers that inspect it.

use std::time::Duration;

use passerby::device::{Client, NodeTarget};
use passerby::sync::{
    DeletionReport, Entry, Message, Publication, SiteClient, Slot, format_slot_subtopic, parse_slot_subtopic,
};
use passerby::synthetic::Site;
use passerby_core::id::PersonId;
use passerby_core::protocol::Request;
use passerby_tests::footage::{create_record_in_camera, get_trained_model};
use passerby_tests::test_node::{
    TestNode, configure_node, create_site_key, poll_convergence, wait_until_converged,
};
use passerby_tests::{Mosquitto, Sandbox, wait_until};

/// Clock errors of a minute, a day and a year, in both directions.
pub const SKEWS_MS: [i64; 6] = [60_000, -60_000, 86_400_000, -86_400_000, 31_536_000_000, -31_536_000_000];

/// Starts the node of one of the synthetic site's cameras. Its flash persists in `sandbox`.
pub fn start_node(sandbox: &Sandbox, camera_index: usize) -> Client {
    let camera_name = Site::format_camera_name(camera_index);
    let node = NodeTarget::Host.connect(Some(&sandbox.get_path(&camera_name))).unwrap();
    configure_node(node, &camera_name, get_trained_model(), |_| ())
}

/// Starts a broker and `camera_count` nodes, and waits until their bridges have converged.
pub fn start_site(camera_count: usize) -> (Sandbox, Mosquitto, Vec<TestNode>) {
    let (sandbox, broker) = (Sandbox::new(), Mosquitto::start());
    let mut nodes: Vec<_> = (0..camera_count)
        .map(|camera_index| TestNode::new(start_node(&sandbox, camera_index), &broker))
        .collect();
    wait_until_converged(&mut nodes);
    (sandbox, broker, nodes)
}

/// Returns the record of a synthetic person in one camera, under the trained model.
pub fn create_record(person_index: usize, camera_index: usize) -> Vec<u8> {
    create_record_in_camera(camera_index, person_index, get_trained_model())
}

pub fn list_person_ids(node: &mut TestNode) -> Vec<PersonId> {
    node.list_people().iter().map(|person| person.id).collect()
}

/// Asserts that all galleries are equal, and returns the number of people in each.
#[track_caller]
pub fn assert_galleries_equal(nodes: &mut [TestNode]) -> usize {
    let galleries: Vec<_> = nodes.iter_mut().map(TestNode::list_people).collect();
    assert!(galleries.iter().all(|gallery| *gallery == galleries[0]), "the galleries differ");
    galleries[0].len()
}

/// Returns the full topic of `slot`.
pub fn format_slot_topic(slot: Slot) -> String {
    format!("{}/{}", create_site_key().get_topic_prefix(), format_slot_subtopic(slot))
}

/// Returns the message for `entry` from a bridge that has no tombstones.
pub fn create_message(entry: Entry) -> Message {
    Message { horizon: 0, preceding_tombstones: Vec::new(), age_ms: 0, entry }
}

/// Encrypts `plaintext` for the slot of its entry, or for slot 0 if it is not a valid message.
pub fn encrypt_message(plaintext: Vec<u8>) -> Publication {
    let (key, message) = (create_site_key(), postcard::from_bytes::<Message>(&plaintext).ok());
    let expiry_interval_s = message.as_ref().and_then(Message::compute_expiry_interval_s);
    let entry_key = message.and_then(|message| message.entry.compute_key(key.get_site_id()));
    let slot = entry_key.map_or(0, |entry_key| key.compute_slot(&entry_key));
    Publication { slot, payload: key.encrypt_packet(slot, plaintext).unwrap(), expiry_interval_s }
}

/// Returns the topic and the payload of the result of [`create_message`].
pub fn encrypt_entry(entry: Entry) -> (String, Vec<u8>) {
    let publication = encrypt_message(postcard::to_vec(&create_message(entry)).unwrap());
    (format_slot_topic(publication.slot), publication.payload)
}

/// Returns each entry that `broker` retains, with its encrypted payload.
pub fn read_retained_entries(broker: &Mosquitto) -> Vec<(Entry, Vec<u8>)> {
    let decode_entry = |(topic, payload): (String, Vec<u8>)| {
        let slot = parse_slot_subtopic(topic.splitn(3, '/').nth(2)?)?;
        let message: Message =
            postcard::from_bytes(&create_site_key().decrypt_packet(slot, &payload)?).ok()?;
        Some((message.entry, payload))
    };
    broker.read_retained_messages().into_iter().filter_map(decode_entry).collect()
}

/// Returns the number of entries that `broker` retains and that satisfy `predicate`.
pub fn count_retained_entries(broker: &Mosquitto, predicate: fn(&Entry) -> bool) -> usize {
    read_retained_entries(broker).iter().filter(|(entry, _)| predicate(entry)).count()
}

pub fn count_retained_people(broker: &Mosquitto) -> usize {
    count_retained_entries(broker, |entry| matches!(entry, Entry::Person(_)))
}

/// Like [`wait_until_converged`], but skips through the bridges' backoff delays.
#[track_caller]
pub fn converge_without_backoff(nodes: &mut [TestNode]) {
    wait_until("the bridges to converge", || {
        nodes.iter().for_each(|node| node.clock.skip_time(Duration::from_millis(100)));
        poll_convergence(nodes).then_some(())
    });
}

/// Advances the clocks of `nodes` and their bridges by `duration`, and waits until they converge.
#[track_caller]
pub fn skip_time(nodes: &mut [TestNode], duration: Duration) {
    for node in &mut *nodes {
        node.clock.skip_time(duration);
        let unix_ms = node.clock.create_clock()().unix_ms;
        node.bridge.get_node_mut().send_request(Request::SetClock(unix_ms)).unwrap();
    }
    converge_without_backoff(nodes);
}

/// Runs `delete` on a separate client while the bridges of `nodes` run, and then waits until they converge.
pub fn run_deletion(
    nodes: &mut [TestNode],
    broker: &Mosquitto,
    delete: impl FnOnce(SiteClient) -> anyhow::Result<DeletionReport> + Send,
) -> DeletionReport {
    let broker = broker.get_broker();
    let report = std::thread::scope(|scope| {
        let thread = scope.spawn(|| delete(SiteClient::connect(broker, create_site_key())?));
        while !thread.is_finished() {
            nodes.iter_mut().for_each(|node| node.run_step(Duration::from_millis(5)));
        }
        thread.join().unwrap().unwrap()
    });
    converge_without_backoff(nodes);
    report
}
