//! Enrolment, eviction, iteration and capacity.

use super::*;

#[test]
fn full_gallery_evicts_oldest_anonymous_and_never_named() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.enrol_id(0, Some("Ada")).unwrap();
    let capacity = SMALL_MAIN.compute_capacity(MAX_RECORD_BYTES);
    let ids = (1..capacity as u64).rev();
    for id in ids.clone() {
        fixture.run_for(MINUTE_MS);
        fixture.enrol_id(id, None).unwrap();
    }
    for id in ids {
        assert!(fixture.list_ids().contains(&id));
        fixture.enrol_id(100 + id, Some(&id.to_string())).unwrap();
        assert!(!fixture.list_ids().contains(&id));
    }
    assert_eq!(fixture.enrol_id(200, None), Err(Error::GalleryFull));
    assert_eq!(fixture.enrol_id(200, Some("Grace")), Err(Error::GalleryFull));
    assert_eq!(fixture.enrol_id(200, Some("Ada")), Ok(0));
    assert_eq!(fixture.store.get_counters().evicted as usize, capacity - 1);
}

#[test]
fn default_regions_stay_writable_when_full() {
    let cases = [
        (FULL_MAIN, MAX_RECORD_BYTES, 512),
        (FULL_MAIN, SIGNATURE_RECORD_BYTES, 2048),
        (FULL_SCRATCH, MAX_RECORD_BYTES, 320),
        (FULL_SCRATCH, SIGNATURE_RECORD_BYTES, 1280),
    ];
    for (region, record_length, capacity) in cases {
        assert_eq!(region.compute_capacity(record_length) as u64, capacity);
        let mut fixture = StoreFixture::new_full_size(region);
        for id in 0..2 * capacity {
            let (person, name) = (fixture.create_person(id), format!("{:0MAX_NAME_BYTES$}", id % capacity));
            fixture
                .enrol_person(&Person {
                    name: Some(&name),
                    record: &person.record[..record_length],
                    ..person
                })
                .unwrap();
            let camera = id as u32 % region.camera_capacity as u32;
            fixture
                .set_value(ValueKey::Calibration(camera), &[(id / capacity) as u8; MAX_VALUE_BYTES])
                .unwrap();
            set_camera_name(&mut fixture, camera).unwrap();
            (0..4).for_each(|_| _ = fixture.append_event(id));
        }
        fixture.reboot_node();
        assert!(fixture.list_ids().into_iter().eq(capacity..2 * capacity));
        assert_eq!(fixture.store.iter_events(&fixture.flash, 0).unwrap().count(), region.event_capacity);
    }
}

#[test]
fn large_record_evicts_several_small_ones() {
    let mut fixture = StoreFixture::new_small(SMALL_SCRATCH);
    for id in 0..8 {
        fixture.enrol_person(&Person { record: &[1; 276], ..fixture.create_person(id) }).unwrap();
    }
    fixture.enrol_id(8, None).unwrap();
    fixture.reboot_node();
    assert_eq!((fixture.list_ids(), fixture.store.get_counters().evicted), (vec![3, 4, 5, 6, 7, 8], 3));
}

#[test]
fn templates_are_one_person_until_another_id_takes_the_name() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    let ada = Person { name: Some("Ada"), ..fixture.create_person(1) };
    for template_index in [2, 0, 3, 2] {
        fixture.enrol_person(&Person { template_index, ..ada }).unwrap();
    }
    assert_eq!(fixture.enrol_person(&Person { template_index: MAX_TEMPLATES, ..ada }), Err(Error::TooLarge));
    fixture.reboot_node();
    assert_eq!((fixture.list_ids(), fixture.store.count_people()), (vec![1, 1, 1], 1));
    fixture.enrol_id(2, Some("Ada")).unwrap();
    assert_eq!((fixture.list_ids(), fixture.store.count_people()), (vec![2], 1));
}

fn set_camera_name(fixture: &mut StoreFixture, camera: u32) -> Result<(), Error> {
    fixture.retry_while_busy(|StoreFixture { store, flash, .. }| {
        store.set_camera_name(flash, CameraId(camera), &[camera as u8; MAX_NAME_BYTES])
    })
}

#[test]
fn full_name_table_keeps_the_names_of_pending_events_and_the_latest() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    let has_names = |StoreFixture { store, flash, .. }: &StoreFixture| {
        [1, 2, 3, 4].map(|camera| store.get_camera_name(flash, CameraId(camera)).unwrap().is_some())
    };
    [1, 2].into_iter().try_for_each(|camera| set_camera_name(&mut fixture, camera)).unwrap();
    fixture.reboot_node();
    [1, 3].into_iter().try_for_each(|camera| set_camera_name(&mut fixture, camera)).unwrap();
    assert_eq!(has_names(&fixture), [true, false, true, false]);
    for (camera, expected_result) in [(1, Ok(())), (4, Err(Error::CalibrationTableFull))] {
        let event = Event { camera: Some(CameraId(camera)), ..Event::default() };
        fixture.store.append_event(&mut fixture.flash, &event).unwrap();
        assert_eq!(set_camera_name(&mut fixture, 3 + camera), expected_result);
        assert_eq!(has_names(&fixture), [true, false, false, true]);
    }
}

#[test]
fn iteration_resumes_by_index_across_compaction() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    (0..6).for_each(|id| _ = fixture.enrol_id(id, None).unwrap());
    let next_index = fixture.store.iter_people(&fixture.flash, 0).unwrap().nth(2).unwrap().get_index() + 1;
    fixture.store.forget_person(&mut fixture.flash, PersonId(1)).unwrap();
    fixture.poll_until_idle().unwrap();
    let StoreFixture { store, flash, .. } = &fixture;
    assert!(store.iter_people(flash, next_index).unwrap().map(|entry| entry.get_id().0).eq(3..6));
    assert_eq!(store.iter_people(flash, usize::MAX).unwrap().count(), 0);
}

#[test]
fn oversized_input_is_rejected_even_while_busy() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.flash.begin_erase(SECTOR_COUNT - 1).unwrap();
    let (person, name) = (fixture.create_person(1), "n".repeat(MAX_NAME_BYTES + 1));
    let mut enrol_person = |person| fixture.store.enrol_person(&mut fixture.flash, &person);
    assert_eq!(enrol_person(person), Err(Error::Busy));
    assert_eq!(enrol_person(Person { record: &[0; MAX_RECORD_BYTES + 1], ..person }), Err(Error::TooLarge));
    assert_eq!(enrol_person(Person { name: Some(&name), ..person }), Err(Error::TooLarge));
    for key in [ValueKey::Config(ConfigKey::Settings), ValueKey::Calibration(1)] {
        assert_eq!(fixture.set_value(key, &[0; MAX_VALUE_BYTES + 1]), Err(Error::TooLarge));
    }
}

#[test]
fn writable_store_has_space_for_whole_decision() {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    for skipped_length in 0..MAX_RECORD_BYTES {
        fixture.retry_while_busy(|fixture| fixture.store.check_writable(&fixture.flash)).unwrap();
        let serial = fixture.store.allocate_serial(&mut fixture.flash).unwrap();
        let person = fixture.create_person(serial.into());
        let StoreFixture { store, flash, .. } = &mut fixture;
        store.enrol_person(flash, &Person { record: &person.record[skipped_length..], ..person }).unwrap();
        store.append_event(flash, &Event::default()).unwrap();
    }
    assert_eq!(fixture.list_ids().last(), Some(&(MAX_RECORD_BYTES as u64)));
}
