//! A node accepts messages only from its paired host, and a corrupted frame costs one retry.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use passerby::device::transport::Port;
use passerby::device::{Client, KeyStore, get_unix_time_ms};
use passerby::io::ModelFile;
use passerby_core::id::TrackId;
use passerby_core::protocol::packet::{Deframer, Packet};
use passerby_core::protocol::{LinkErrorCounters, Request};
use passerby_tests::NodeFixture;
use passerby_tests::footage::{contains_bytes, create_record};

/// Modifies a frame in transit.
type Corruption = fn(&mut Vec<u8>);

/// A port that records its traffic, and can corrupt the next frame in either direction.
#[derive(Clone)]
struct RecordingPort {
    fixture: NodeFixture,
    traffic: Arc<Mutex<Traffic>>,
}

/// Directions are those of the host.
#[derive(Default)]
struct Traffic {
    sent_frames: Vec<Vec<u8>>,
    received_bytes: Vec<u8>,
    send_corruption: Option<Corruption>,
    receive_corruption: Option<Corruption>,
}

impl Port for RecordingPort {
    fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let (mut traffic, mut bytes) = (self.traffic.lock().unwrap(), bytes.to_vec());
        traffic.sent_frames.push(bytes.clone());
        traffic.send_corruption.take().inspect(|corrupt| corrupt(&mut bytes));
        self.fixture.send_bytes(&bytes)
    }

    fn receive_bytes(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let (mut bytes, mut traffic) = (self.fixture.receive_bytes(timeout)?, self.traffic.lock().unwrap());
        traffic.receive_corruption.take_if(|_| !bytes.is_empty()).inspect(|corrupt| corrupt(&mut bytes));
        traffic.received_bytes.extend(&bytes);
        Ok(bytes)
    }
}

fn connect_with_recording() -> (Client, RecordingPort) {
    let port = RecordingPort { fixture: NodeFixture::new(), traffic: Arc::default() };
    (Client::connect(port.clone(), KeyStore::new_in_memory()).unwrap(), port)
}

fn encode_frame(packet: Packet) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.emit(|frame| bytes.extend(frame));
    bytes
}

/// Flips one bit of the ciphertext in `frame`, and recomputes the frame's checksum.
fn flip_ciphertext_bit(frame: &mut Vec<u8>) {
    let mut deframer = Deframer::new();
    let modified = frame.iter().find_map(|&byte| match deframer.push(byte)? {
        Ok(Packet::Encrypted { counter, ciphertext, tag }) => {
            let ciphertext = [&[ciphertext[0] ^ 1], &ciphertext[1..]].concat();
            Some(encode_frame(Packet::Encrypted { counter, ciphertext: &ciphertext, tag }))
        }
        _ => None,
    });
    *frame = modified.unwrap();
}

#[test]
fn names_and_records_are_never_sent_as_plaintext() {
    let (mut client, port) = connect_with_recording();
    let record = create_record(50, &ModelFile::built_in());
    client.enrol_person("Ada Lovelace", &record).unwrap();
    assert_eq!(client.list_people().unwrap()[0].name.as_deref(), Some("Ada Lovelace"));
    let traffic = port.traffic.lock().unwrap();
    let bytes = [traffic.sent_frames.concat(), traffic.received_bytes.clone()].concat();
    assert!(!contains_bytes(&bytes, b"Lovelace"));
    assert!(!record.windows(8).any(|window| contains_bytes(&bytes, window)));
}

#[test]
fn corruption_in_either_direction_costs_one_retry_and_the_request_executes_once() {
    let truncate_frame: Corruption = |frame| frame.truncate(frame.len() / 2);
    let change_byte: Corruption = |frame| frame[9] = frame[9] % 255 + 1;
    let (mut client, port) = connect_with_recording();
    let record = &create_record(50, &ModelFile::built_in());
    let cases = [truncate_frame, change_byte, flip_ciphertext_bit]
        .into_iter()
        .flat_map(|corruption| [(Some(corruption), None), (None, Some(corruption))]);
    for (corruptions, request_count) in cases.zip(1..) {
        let mut traffic = port.traffic.lock().unwrap();
        (traffic.send_corruption, traffic.receive_corruption) = corruptions;
        drop(traffic);
        client
            .send_request(Request::Decide {
                record,
                track: TrackId(1),
                start_ms: get_unix_time_ms(),
                time_ms: get_unix_time_ms(),
            })
            .unwrap();
        assert_eq!(client.get_retry_count(), request_count);
        assert_eq!(client.list_events().unwrap().len() as u64, request_count);
    }
    let expected = LinkErrorCounters { damaged_count: 2, forged_count: 1, ..LinkErrorCounters::default() };
    assert_eq!(client.get_status().unwrap().link_errors, expected);
}

#[test]
fn replayed_and_reordered_messages_are_rejected_and_counted() {
    let (mut client, mut port) = connect_with_recording();
    client.send_request(Request::Clear).unwrap();
    let replayed_frame = port.traffic.lock().unwrap().sent_frames.last().unwrap().clone();
    // This frame is dropped now, and delivered after its retry and a later request.
    port.traffic.lock().unwrap().send_corruption = Some(Vec::clear);
    client.send_request(Request::Clear).unwrap();
    let delayed_frame = port.traffic.lock().unwrap().sent_frames.iter().nth_back(1).unwrap().clone();
    client.enrol_person("Ada", &create_record(50, &ModelFile::built_in())).unwrap();

    port.fixture.send_bytes(&[replayed_frame, delayed_frame].concat()).unwrap();
    let status = client.get_status().unwrap();
    assert_eq!((status.person_count, status.link_errors.stale_count), (1, 2));
}

#[test]
fn replayed_session_has_no_effect() {
    let (mut client, mut port) = connect_with_recording();
    client.send_request(Request::Clear).unwrap();
    let recording = port.traffic.lock().unwrap().sent_frames.concat();
    client.enrol_person("Ada", &create_record(50, &ModelFile::built_in())).unwrap();

    port.fixture.send_bytes(&recording).unwrap();
    let status = client.get_status().unwrap();
    let errors = status.link_errors;
    assert_eq!((status.person_count, errors.unpaired_count), (1, 1));
    assert!(errors.forged_count + errors.stale_count >= 3, "{errors:?}");
}

#[test]
fn second_host_cannot_pair_or_end_the_first_session() {
    let (mut client, mut port) = connect_with_recording();
    let error = Client::connect(port.fixture.clone(), KeyStore::new_in_memory()).err().unwrap();
    assert!(format!("{error:#}").contains("paired with another host"), "{error:#}");
    port.fixture.send_bytes(&encode_frame(Packet::Pair { key: [1; 32] })).unwrap();
    assert_eq!(client.get_status().unwrap().link_errors.unpaired_count, 1);
}

#[test]
fn unpaired_device_with_a_known_id_does_not_receive_that_key() {
    let (fixture, key_directory) = (NodeFixture::new(), tempfile::tempdir().unwrap());
    let duplicate = NodeFixture::with_flash(fixture.read_flash(), None);
    Client::connect(fixture, KeyStore::Directory(key_directory.path().into())).unwrap();
    let error = Client::connect(duplicate, KeyStore::Directory(key_directory.path().into())).err().unwrap();
    assert!(format!("{error:#}").contains("its key file exists"), "{error:#}");
}
