//! After a person is forgotten or has expired, nothing that a node stores or exports matches them.
//!
//! The tests search a whole image, with the person's record and every other record as side information.

use std::time::Duration;

use passerby::device::gallery::Gallery;
use passerby::device::{Client, NodeTarget, OwnedPerson, get_unix_time_ms};
use passerby::io::ModelFile;
use passerby_core::id::{CameraId, PersonId, TrackId};
use passerby_core::node::StoredCalibration;
use passerby_core::protocol::Request;
use passerby_core::signature::{Calibration, Embedding};
use passerby_core::store::Time;
use passerby_tests::footage::{contains_bytes, create_record};
use passerby_tests::samples::read_version_1_flash;
use passerby_tests::{NodeFixture, Sandbox};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zerocopy::{FromBytes, IntoBytes};

const DIMENSION_COUNT: usize = 128;
/// The embedding follows the model id and the camera id.
const EMBEDDING_OFFSET: usize = 8;
/// Two tracks of one person correlate by more. Over a whole image, chance gives up to about 0.4.
const MATCH_CORRELATION: f64 = 0.5;

/// Returns records of the built-in model whose embeddings are independent, and have the usual variance.
fn create_records(record_count: usize) -> Vec<Vec<u8>> {
    let (template, mut rng) = (create_record(50, &ModelFile::built_in()), ChaCha8Rng::seed_from_u64(1));
    let create_one = |_| {
        let mut record = template.clone();
        record[EMBEDDING_OFFSET..][..DIMENSION_COUNT].fill_with(|| rng.random_range(-17i8..=17) as u8);
        record
    };
    (0..record_count).map(create_one).collect()
}

fn get_embedding(record: &[u8]) -> Embedding {
    Embedding(std::array::from_fn(|index| record[EMBEDDING_OFFSET + index] as i8))
}

fn compute_correlation(values: impl Iterator<Item = f64>, embedding: &Embedding) -> f64 {
    let (mut product, mut squared_norm, mut embedding_squared_norm) = (0.0, 0.0, 0.0);
    for (value, other) in values.zip(embedding.0.map(f64::from)) {
        product += value * other;
        squared_norm += value * value;
        embedding_squared_norm += other * other;
    }
    product / (squared_norm * embedding_squared_norm).sqrt().max(f64::MIN_POSITIVE)
}

/// Returns the best correlation of `records[0]` with any 128 bytes of `image`, and with any 128 Q8 values, before
/// and after subtracting the mean of the other `records`.
fn find_best_correlation(image: &[u8], records: &[Vec<u8>]) -> f64 {
    let mut embeddings: Vec<_> = records.iter().map(|record| get_embedding(record)).collect();
    let target = std::mem::replace(&mut embeddings[0], Embedding([0; _]));
    let mut others = Calibration::new();
    embeddings.iter().for_each(|embedding| others.observe(embedding));
    let read_mean = |bytes: &[u8]| -> Vec<f64> {
        bytes
            .as_chunks()
            .0
            .iter()
            .take(DIMENSION_COUNT)
            .map(|&pair| i16::from_le_bytes(pair).into())
            .collect()
    };
    let others_mean = read_mean(&others.as_bytes()[DIMENSION_COUNT..]);
    let windows = image.windows(2 * DIMENSION_COUNT).filter(|window| window[..4] != [0xff; 4]);
    let correlations = windows.flat_map(|window| {
        let mean = read_mean(window);
        [
            compute_correlation(window.iter().map(|&byte| f64::from(byte as i8)), &target),
            compute_correlation(mean.iter().copied(), &target),
            compute_correlation(mean.iter().zip(&others_mean).map(|(all, others)| all - others), &target),
        ]
    });
    correlations.fold(0.0, f64::max)
}

/// Returns the stored form of the exact mean of `records`, as format version 1 had it.
fn create_exact_mean(records: &[Vec<u8>]) -> Vec<u8> {
    let mut calibration = Calibration::new();
    records.iter().for_each(|record| calibration.observe(&get_embedding(record)));
    StoredCalibration { model_id: 0.into(), calibration }.as_bytes().to_vec()
}

fn decide_record(client: &mut Client, record: &[u8]) {
    let time_ms = client.get_status().unwrap().time.ms;
    client.send_request(Request::Decide { record, track: TrackId(1), start_ms: time_ms, time_ms }).unwrap();
}

/// Returns the node's flash followed by its export.
fn read_stored_bytes(fixture: &NodeFixture, client: &mut Client) -> Vec<u8> {
    [fixture.read_flash(), Gallery::from_node(client).unwrap().emit().unwrap()].concat()
}

#[test]
fn search_finds_a_person_in_an_exact_mean_but_not_in_its_import() {
    for track_count in [1, 31, 32, 64, 128] {
        let (fixture, records) = (NodeFixture::new(), create_records(track_count));
        let calibration = &create_exact_mean(&records);
        assert!(find_best_correlation(calibration, &records) > 0.9);
        let mut client = fixture.connect();
        client
            .send_request(Request::SetCalibration { camera: CameraId(1), calibration, is_replica: false })
            .unwrap();
        assert_eq!(client.list_calibrations().unwrap().len(), usize::from(track_count >= 32));
        assert!(
            find_best_correlation(&read_stored_bytes(&fixture, &mut client), &records) < MATCH_CORRELATION
        );
    }
}

#[test]
fn forgotten_or_expired_person_matches_nothing_that_remains() {
    for (track_count, snapshot_count) in [(1, 0), (40, 0), (128, 1)] {
        for is_forgotten in [true, false] {
            let (fixture, records) = (NodeFixture::new(), create_records(track_count));
            let mut client = fixture.connect();
            decide_record(&mut client, &records[0]);
            let id = client.list_people().unwrap()[0].id;
            for (record, number) in records[1..].iter().zip(1..) {
                client.send_request(Request::Observe { record }).unwrap();
                client.enrol_person(&number.to_string(), record).unwrap();
            }
            assert!(find_best_correlation(&fixture.read_flash(), &records) > 0.99);
            if is_forgotten {
                client.forget_people([id]).unwrap();
            } else {
                fixture.advance_time(Duration::from_hours(30));
            }
            assert_eq!(client.list_calibrations().unwrap().len(), snapshot_count);
            let correlation = find_best_correlation(&read_stored_bytes(&fixture, &mut client), &records);
            assert!(correlation < MATCH_CORRELATION, "{correlation} after {track_count} tracks");
        }
    }
}

#[test]
fn scores_do_not_depend_on_a_forgotten_or_expired_person() {
    let records = create_records(3);
    let [expected, after_forget, after_expiry] = [None, Some(true), Some(false)].map(|is_forgotten| {
        let fixture = NodeFixture::new();
        let mut client = fixture.connect();
        client.send_request(Request::Observe { record: &records[1] }).unwrap();
        client.enrol_person("Ada", &records[1]).unwrap();
        if let Some(is_forgotten) = is_forgotten {
            decide_record(&mut client, &records[0]);
            let id = client.list_people().unwrap()[1].id;
            if is_forgotten {
                client.forget_people([id]).unwrap()
            } else {
                fixture.advance_time(Duration::from_hours(24))
            }
        }
        client.rank_record(&records[2], 1).unwrap().candidates[0].score
    });
    assert_eq!([after_forget, after_expiry], [expected; 2]);
}

#[test]
fn snapshots_are_128_tracks_apart_and_clear_and_wipe_erase_them() {
    for is_wipe in [false, true] {
        let fixture = NodeFixture::new();
        let (mut client, mut versions) = (fixture.connect(), Vec::new());
        for (record, track_count) in create_records(300).iter().zip(1..) {
            client.send_request(Request::Observe { record }).unwrap();
            versions.extend(
                client.list_calibrations().unwrap().into_iter().map(|(_, bytes)| (track_count, bytes)),
            );
        }
        versions.dedup_by(|(_, bytes), (_, previous_bytes)| bytes == previous_bytes);
        assert!(versions.iter().map(|&(track_count, _)| track_count).eq([128, 256]));
        let count_in_flash =
            || versions.iter().filter(|(_, bytes)| contains_bytes(&fixture.read_flash(), bytes)).count();
        assert_eq!(count_in_flash(), 2);
        if is_wipe {
            fixture.reboot(None, true)
        } else {
            _ = client.send_request(Request::Clear).unwrap()
        }
        assert_eq!(count_in_flash(), 0);
    }
}

#[test]
fn version_1_mean_is_erased_at_the_first_boot() {
    let flash = read_version_1_flash();
    let mean = &flash[0x12_0280..][..size_of::<StoredCalibration>()].to_vec();
    assert_eq!(StoredCalibration::ref_from_bytes(mean).unwrap().calibration.get_sample_count(), 3);
    assert!(!contains_bytes(&NodeFixture::with_flash(flash, Some(get_unix_time_ms())).read_flash(), mean));
}

#[test]
fn emulated_node_erases_removed_people_before_it_stops() {
    for target in [NodeTarget::Host, NodeTarget::Qemu] {
        let (sandbox, records) = (Sandbox::new(), create_records(3));
        let mut client = target.connect(Some(&sandbox.get_path(""))).unwrap();
        let time = Time { ms: get_unix_time_ms(), is_clock_valid: true };
        // The second record replaces the first, and the third expires.
        for (record, (id, name)) in records.iter().zip([(1, Some("Ada")), (1, Some("Ada")), (2, None)]) {
            let (id, name, record) = (PersonId(id), name.map(String::from), record.clone());
            let person =
                OwnedPerson { id, name, time, is_replica: false, record, track_count: 1, template_index: 0 };
            client.send_request(Request::Import(person.as_borrowed())).unwrap();
        }
        let mut settings = client.get_status().unwrap().settings;
        settings.policy.lifetime_s = 0;
        client.send_request(Request::Configure(settings)).unwrap();
        drop(client);
        let flash = std::fs::read(sandbox.get_path("flash.bin")).unwrap();
        assert!(
            records.iter().map(|record| contains_bytes(&flash, record)).eq([false, true, false]),
            "{target}"
        );
    }
}
