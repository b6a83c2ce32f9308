//! An image of each format version, which every later release must read.

use super::oracle::{Contents, OwnedPerson};
use super::*;

/// Lines of `address: word`, in hexadecimal, for sectors of 4 KiB. All other words are erased.
const VERSION_1_SAMPLE: &str = include_str!("version-1.txt");
const VERSION_2_SAMPLE: &str = include_str!("version-2.txt");

/// Runs the history of both samples. Version 1 has no events with details, no templates and no camera names.
fn run_sample_history(is_version_2: bool) -> StoreFixture {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.load_model(b"a model").unwrap();
    fixture.set_value(ValueKey::Config(ConfigKey::LinkKey), &[0x4b; 32]).unwrap();
    fixture.set_value(ValueKey::Calibration(0xca), b"a calibration").unwrap();
    fixture.store.allocate_serial(&mut fixture.flash).unwrap();
    fixture
        .enrol_person(&Person { name: Some("José"), record: b"first", ..fixture.create_person(0xa1) })
        .unwrap();
    fixture.run_for(MINUTE_MS);
    for (id, record) in [(0xa2, &b"second"[..]), (0xa3, b"third")] {
        fixture.enrol_person(&Person { is_replica: true, record, ..fixture.create_person(id) }).unwrap();
    }
    let StoreFixture { store, flash, clock, .. } = &mut fixture;
    for id in [0xa1, 0xa2, 0xa3].map(PersonId) {
        let time = clock.to_time();
        let mut event = Event {
            time,
            start_ms: time.ms,
            track: TrackId(5),
            person: Some(id),
            is_new: true,
            score: -2,
            ..Event::default()
        };
        if is_version_2 {
            (event.start_ms, event.camera) = (time.ms - 1000, Some(CameraId(0xca)));
            (event.probability, event.arrival_probability) = (Some(0x1234), Some(0x5678));
        }
        store.append_event(flash, &event).unwrap();
    }
    if is_version_2 {
        store.set_camera_name(flash, CameraId(0xca), b"door").unwrap();
        for (id, track_count, template_index) in [(0xa1, 1, 3), (0xa2, 2, 0)] {
            let entry = store.iter_templates(flash, PersonId(id)).unwrap().next().unwrap();
            let person: OwnedPerson = entry.to_person().into_owned();
            store
                .enrol_person(
                    flash,
                    &Person { record: b"again", track_count, template_index, ..person.as_borrowed() },
                )
                .unwrap();
        }
    }
    store.acknowledge_events(flash, 1).unwrap();
    store.forget_person(flash, PersonId(0xa3)).unwrap();
    fixture
}

#[test]
fn written_image_equals_sample() {
    let fixture = run_sample_history(true);
    let words = fixture.flash.as_bytes().chunks(WORD_BYTES).enumerate();
    let format_hex = |word: &[u8]| word.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines: Vec<_> = words
        .filter(|(_, word)| *word != [ERASED_BYTE; WORD_BYTES])
        .map(|(index, word)| format!("{:04x}: {}", index * WORD_BYTES, format_hex(word)))
        .collect();
    assert!(VERSION_2_SAMPLE.lines().eq(&lines), "the store wrote:\n{}", lines.join("\n"));
}

fn parse_sample(sample: &str) -> Vec<u8> {
    let mut image = vec![ERASED_BYTE; SMALL_FLASH_BYTES];
    let parse_hex = |text: &str| usize::from_str_radix(text, 16).unwrap();
    for (address, word) in sample.lines().map(|line| line.split_once(": ").unwrap()) {
        for index in 0..WORD_BYTES {
            image[parse_hex(address) + index] = parse_hex(&word[2 * index..][..2]) as u8;
        }
    }
    image
}

/// Returns the format version in the label of each sector of the main region that has one.
fn list_label_versions(fixture: &StoreFixture) -> Vec<u8> {
    let sectors = fixture.flash.as_bytes().chunks(SMALL_SECTOR_BYTES).skip(SMALL_MAIN.first_sector);
    sectors.filter(|sector| sector.starts_with(b"PSBY-LOG")).map(|sector| sector[8]).collect()
}

#[test]
fn samples_mount_with_expected_contents() {
    for (sample, is_version_2) in [(VERSION_1_SAMPLE, false), (VERSION_2_SAMPLE, true)] {
        let expected = run_sample_history(is_version_2);
        let mut fixture =
            StoreFixture { flash: create_small_flash(parse_sample(sample)), ..expected.clone() };
        fixture.reboot_node();
        assert_eq!(Contents::from_fixture(&fixture), Contents::from_fixture(&expected));
        assert_eq!(fixture.store.count_people(), 2);
        assert!(fixture.store.is_purging());
        assert_eq!(fixture.store.allocate_serial(&mut fixture.flash), Ok(257));
    }
}

/// Firmware of version 1 rejects an image in which any label has a later version.
#[test]
fn cut_at_every_step_of_migration_loses_nothing() {
    let expected = run_sample_history(false);
    for tear in Tear::ALL {
        for step_count in 0.. {
            let flash = create_small_flash(parse_sample(VERSION_1_SAMPLE));
            let mut fixture = StoreFixture { flash, ..expected.clone() };
            fixture.reboot_node();
            assert_eq!(fixture.store.append_event(&mut fixture.flash, &Event::default()), Err(Error::Busy));
            fixture.flash.schedule_cut(step_count, tear);
            let is_complete = fixture.poll_until_idle().is_ok();
            fixture.flash.steps_until_cut = None;
            fixture.reboot_node();
            fixture.poll_until_idle().unwrap();
            assert_eq!(Contents::from_fixture(&fixture), Contents::from_fixture(&expected));
            assert_eq!(list_label_versions(&fixture), [2; 8]);
            assert_eq!(fixture.append_event(0xa1), 3);
            if is_complete {
                break;
            }
        }
    }
}
