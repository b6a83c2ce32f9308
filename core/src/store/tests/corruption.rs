//! Images that the store did not write, or that were corrupted afterwards.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zerocopy::transmute;

use super::oracle::Contents;
use super::simulation::Simulation;
use super::*;
use crate::store::format::{WordBody, append_checksum, strip_checksum, update_crc};
use crate::store::label::Label;
use crate::store::log::{Cursor, ScanItem};

/// Returns a fixture after 150 random operations.
fn create_used_fixture(seed: u64) -> StoreFixture {
    let mut simulation = Simulation::new(StoreFixture::new_small(SMALL_MAIN), seed);
    for _ in 0..150 {
        let operation = simulation.create_random_operation(2);
        simulation.run_operation(&operation);
    }
    simulation.fixture
}

/// Boots from the current flash contents, and asserts that the store can be read, wiped and written.
fn assert_recovers(fixture: &mut StoreFixture) {
    std::assert_matches!(fixture.try_reboot_node(), Ok(()) | Err(Error::Damaged));
    fixture.store.accept_damage();
    fixture.poll_until_idle().unwrap();
    Contents::read_when_idle(fixture).unwrap();
    fixture
        .retry_while_busy(|StoreFixture { store, flash, .. }| store.set_policy(flash, Policy::default()))
        .unwrap();
    let sequence = fixture
        .retry_while_busy(|StoreFixture { store, flash, .. }| store.append_event(flash, &Event::default()));
    let serial = fixture.retry_while_busy(|StoreFixture { store, flash, .. }| store.allocate_serial(flash));
    assert!([sequence, serial].iter().all(|result| matches!(result, Ok(_) | Err(Error::SequenceExhausted))));
    fixture.run_for(HOUR_MS);
    fixture
        .retry_while_busy(|StoreFixture { store, flash, .. }| store.wipe_gallery_and_link_key(flash))
        .unwrap();
    fixture.enrol_id(1, Some("Ada")).unwrap();
    fixture.load_model(b"model").unwrap();
    fixture.poll_until_idle().unwrap();
    fixture.reboot_node();
    assert_eq!(fixture.list_ids(), [1]);
    assert_eq!(Contents::read_when_idle(fixture).unwrap().model, b"model");
}

/// Overwrites up to eight of `bytes`, with a bias towards extreme values.
fn mutate_bytes(bytes: &mut [u8], rng: &mut ChaCha8Rng) {
    let start = rng.random_range(0..bytes.len());
    let value = [0, 0xff, 0x7f, rng.random_range(0..10), rng.random()][rng.random_range(0..5)];
    bytes[start..].iter_mut().take(1 << rng.random_range(0..4)).for_each(|byte| *byte = value);
}

/// Returns the image of `fixture` with some entries and labels mutated, and their checksums recomputed.
fn create_mutated_image(fixture: &StoreFixture, rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut image = fixture.flash.as_bytes().to_vec();
    let (log, mutation_rarity) = (&fixture.store.log, rng.random_range(2..40));
    let ring = log.get_ring();
    for sequence in log.get_tail()..=log.get_head() {
        let mut cursor = Cursor::at_first_entry(sequence);
        while let (start, Some((_, item))) = (cursor, ring.scan_item(&fixture.flash, &mut cursor)) {
            let (ScanItem::Entry(header), true) = (item, rng.random_ratio(1, mutation_rarity)) else {
                continue;
            };
            let entry = &mut image[ring.get_address(ring.get_word_offset(start))..];
            let mut body: WordBody = transmute!(header);
            if header.get_word_count() > 1 && rng.random() {
                mutate_bytes(&mut entry[WORD_BYTES..][..header.get_payload_length().min(64)], rng);
            } else {
                mutate_bytes(&mut body, rng);
            }
            let mut header: Header = transmute!(body);
            if !header.is_kind(EntryKind::Version1Event)
                && let Some(payload) = entry[WORD_BYTES..].get(..header.get_payload_length())
            {
                header.payload_crc.set(update_crc(0, payload));
            }
            entry[..WORD_BYTES].copy_from_slice(&append_checksum(&transmute!(header), start.compute_salt()));
        }
    }
    for label in image.chunks_mut(SMALL_SECTOR_BYTES).filter_map(|sector| sector.first_chunk_mut()) {
        if let Some(mut body) = strip_checksum(label, 0).filter(|_| rng.random_ratio(1, 20)) {
            // The first 12 bytes are the magic and the version.
            mutate_bytes(&mut body[12..], rng);
            *label = append_checksum(&body, 0);
        }
    }
    image
}

fn mount_mutated_images(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        let (original, mut rng) = (create_used_fixture(seed), ChaCha8Rng::seed_from_u64(seed));
        for _ in 0..100 {
            let flash = create_small_flash(create_mutated_image(&original, &mut rng));
            assert_recovers(&mut StoreFixture { flash, ..original.clone() });
        }
    }
}

#[test]
fn mutated_images_with_valid_checksums_recover() {
    mount_mutated_images(0..20);
}

#[test]
#[ignore = "takes minutes"]
fn soak_mutated_images() {
    let duration_s = std::env::var("PASSERBY_SOAK_SECONDS").map_or(300, |text| text.parse().unwrap());
    let start_time = std::time::Instant::now();
    mount_mutated_images((20..).take_while(|_| start_time.elapsed().as_secs() < duration_s));
}

#[test]
fn random_images_are_reported_unmodified_and_recover_empty() {
    for seed in 0..20 {
        let mut image = vec![0; SMALL_FLASH_BYTES];
        ChaCha8Rng::seed_from_u64(seed).fill(&mut image[..]);
        let mut fixture =
            StoreFixture { flash: create_small_flash(image.clone()), ..StoreFixture::new_small(SMALL_MAIN) };
        assert_eq!(fixture.try_reboot_node(), Err(Error::Damaged));
        assert_eq!(
            (fixture.poll_once(), fixture.enrol_id(1, None)),
            (Err(Error::Damaged), Err(Error::Damaged))
        );
        assert!(fixture.flash.as_bytes() == image);
        fixture.store.accept_damage();
        assert_eq!(Contents::read_when_idle(&mut fixture), Ok(Contents::default()));
        assert_recovers(&mut fixture);
    }
}

#[test]
fn lost_sector_is_reported_and_recovery_keeps_the_others() {
    let mut original = StoreFixture::new_small(SMALL_MAIN);
    (0..8).for_each(|id| _ = original.enrol_id(id, Some(&id.to_string())).unwrap());
    for (sector, fill_byte, expected_count) in [(8, 0, 5), (8, ERASED_BYTE, 5), (10, 0x5a, 7), (14, 0, 8)] {
        let mut image = original.flash.as_bytes().to_vec();
        image[sector * SMALL_SECTOR_BYTES..][..SMALL_SECTOR_BYTES].fill(fill_byte);
        let mut fixture = StoreFixture { flash: create_small_flash(image), ..original.clone() };
        assert_eq!(fixture.try_reboot_node(), Err(Error::Damaged), "sector {sector}");
        fixture.store.accept_damage();
        fixture.poll_until_idle().unwrap();
        fixture.reboot_node();
        assert_eq!(fixture.list_ids().len(), expected_count, "sector {sector}");
    }
}

#[test]
fn one_unreadable_word_loses_at_most_one_entry() {
    let mut original = StoreFixture::new_small(SMALL_MAIN);
    for id in 0..8 {
        original.enrol_id(id, Some(&id.to_string())).unwrap();
    }
    for address in (SMALL_MAIN.first_sector * SMALL_SECTOR_BYTES..SMALL_FLASH_BYTES).step_by(WORD_BYTES) {
        let mut fixture = original.clone();
        fixture.flash.make_unreadable(address);
        fixture.reboot_node();
        assert!(fixture.list_ids().len() >= 7, "{address:#x}");
        assert_recovers(&mut fixture);
    }
}

#[test]
fn newer_format_is_rejected_unmodified() {
    let mut image = create_used_fixture(0).flash.as_bytes().to_vec();
    for (sector, magic) in [(3, Label::MODEL_MAGIC), (13, Label::LOG_MAGIC)] {
        let mut body = strip_checksum(&Label::emit_word(magic, 0, 0, 0), 0).unwrap();
        body[8] += 1;
        image[sector * SMALL_SECTOR_BYTES..][..WORD_BYTES].copy_from_slice(&append_checksum(&body, 0));
    }
    let StoreFixture { mut store, mut slots, clock, .. } = StoreFixture::new_small(SMALL_MAIN);
    let mut flash = create_small_flash(image.clone());
    assert_eq!(store.mount(&mut flash, SMALL_MAIN, clock), Err(Error::NewerFormat));
    assert_eq!(slots.mount(&flash), Err(Error::NewerFormat));
    assert_eq!(store.poll(&mut flash, clock), Err(Error::Unmounted));
    assert_eq!(store.wipe_gallery_and_link_key(&mut flash), Err(Error::Unmounted));
    assert_eq!(slots.begin_update(&mut flash, 1), Err(Error::Unmounted));
    assert!(flash.as_bytes() == image);
}
