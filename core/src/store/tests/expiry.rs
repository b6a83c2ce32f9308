//! Expiry of anonymous identities under clock changes and boots.

use super::*;

const ANONYMOUS_RECORD: &[u8] = b"anonymous record";

/// Returns a fixture with the named person 0 and the anonymous identity 1, enrolled at `unix_ms`.
fn create_fixture(unix_ms: Option<u64>) -> StoreFixture {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.clock.unix_ms = unix_ms;
    fixture.reboot_node();
    fixture.enrol_id(0, Some("Ada")).unwrap();
    fixture.enrol_person(&Person { record: ANONYMOUS_RECORD, ..fixture.create_person(1) }).unwrap();
    fixture
}

fn assert_expires_after(fixture: &mut StoreFixture, duration_ms: u64) {
    fixture.run_for(duration_ms - 1);
    assert_eq!(fixture.list_ids(), [0, 1]);
    fixture.run_for(1);
    assert_eq!(fixture.list_ids(), [0]);
}

#[test]
fn first_or_backward_clock_setting_preserves_ages() {
    let cases = [(None, None), (None, Some(START_MS)), (Some(START_MS), Some(START_MS - 400 * DAY_MS))];
    for (old_unix_ms, new_unix_ms) in cases {
        let mut fixture = create_fixture(old_unix_ms);
        fixture.run_for(HOUR_MS);
        fixture.clock.unix_ms = new_unix_ms;
        fixture.run_for(0);
        if new_unix_ms.is_some() {
            fixture.advance_clock(HOUR_MS);
            fixture.reboot_node();
        } else {
            fixture.run_for(HOUR_MS);
        }
        assert_expires_after(&mut fixture, 22 * HOUR_MS);
    }
}

#[test]
fn forward_clock_step_increases_ages() {
    let mut fixture = create_fixture(Some(START_MS));
    fixture.clock.unix_ms = Some(START_MS + 20 * HOUR_MS);
    fixture.run_for(0);
    assert_expires_after(&mut fixture, 4 * HOUR_MS);
}

#[test]
fn boot_keeps_anonymous_identities_only_with_plausible_clock() {
    let cases = [
        (Some(START_MS - 5 * MINUTE_MS), 2),
        (Some(START_MS - 2 * HOUR_MS), 1),
        (Some(u64::MAX), 1),
        (None, 1),
    ];
    for (unix_ms, expected_count) in cases {
        let mut fixture = create_fixture(Some(START_MS));
        fixture.clock.unix_ms = unix_ms;
        fixture.reboot_node();
        assert_eq!(fixture.list_ids().len(), expected_count, "{unix_ms:?}");
        fixture.clock.unix_ms = Some(START_MS);
        fixture.reboot_node();
        assert_eq!(fixture.list_ids().len(), expected_count, "an identity reappeared after {unix_ms:?}");
    }
}

#[test]
fn time_loss_at_run_time_expires_anonymous_identities() {
    let mut fixture = create_fixture(Some(START_MS));
    fixture.clock.unix_ms = None;
    fixture.poll_once().unwrap();
    assert_eq!((fixture.list_ids(), fixture.store.get_counters().expired), (vec![0], 1));
}

#[test]
fn past_enrolment_time_counts_towards_expiry() {
    let mut fixture = create_fixture(Some(START_MS));
    let [expired, unexpired] = [DAY_MS, 20 * HOUR_MS].map(|age_ms| Person {
        time: Time { ms: START_MS - age_ms, is_clock_valid: true },
        ..fixture.create_person(1)
    });
    assert_eq!(fixture.enrol_person(&expired), Err(Error::Expired));
    fixture.enrol_person(&unexpired).unwrap();
    assert_expires_after(&mut fixture, 4 * HOUR_MS);
}

#[test]
fn erase_of_expired_record_is_deferred_under_six_hours_across_boots() {
    let mut fixture = create_fixture(Some(START_MS));
    fixture.run_for(DAY_MS);
    for _ in 0..5 {
        fixture.reboot_node();
        fixture.run_for(HOUR_MS);
        assert!(fixture.contains_bytes(ANONYMOUS_RECORD));
    }
    fixture.run_for(45 * MINUTE_MS);
    assert!(!fixture.contains_bytes(ANONYMOUS_RECORD));
}

#[test]
fn boots_without_unix_time_do_not_postpone_erase() {
    let mut fixture = create_fixture(None);
    fixture.reboot_node();
    fixture.reboot_node();
    fixture.clock.unix_ms = Some(START_MS);
    fixture.poll_once().unwrap();
    fixture.reboot_node();
    fixture.poll_until_idle().unwrap();
    assert!(!fixture.contains_bytes(ANONYMOUS_RECORD));
}

#[test]
fn erase_delay_counts_from_the_expiry_and_not_from_the_boot() {
    for boot_hours in [&[30][..], &[29, 30], &[25, 27, 30]] {
        let mut fixture = create_fixture(Some(START_MS));
        for &hours in boot_hours {
            assert!(fixture.contains_bytes(ANONYMOUS_RECORD));
            fixture.clock.unix_ms = Some(START_MS + hours * HOUR_MS);
            fixture.reboot_node();
            fixture.poll_until_idle().unwrap();
        }
        assert!(!fixture.contains_bytes(ANONYMOUS_RECORD), "{boot_hours:?}");
    }
}

#[test]
fn record_of_unknown_age_is_erased_at_once() {
    let mut fixture = create_fixture(None);
    fixture.reboot_node();
    fixture.poll_until_idle().unwrap();
    assert!(!fixture.contains_bytes(ANONYMOUS_RECORD));
}

#[test]
fn update_keeps_the_expiry_and_both_records_are_erased() {
    let mut fixture = create_fixture(Some(START_MS));
    fixture.run_for(20 * HOUR_MS);
    let update = Person { record: &b"improved record"[..], track_count: 2, ..fixture.create_person(1) };
    fixture.enrol_person(&update).unwrap();
    fixture.reboot_node();
    assert_expires_after(&mut fixture, 4 * HOUR_MS);
    fixture.run_for(6 * HOUR_MS);
    assert!(!fixture.contains_bytes(ANONYMOUS_RECORD) && !fixture.contains_bytes(update.record));
}

#[test]
fn time_of_a_live_feed_counts_once() {
    let mut fixture = create_fixture(Some(START_MS));
    // Three videos of 10 hours each, which all start at the present.
    for _ in 0..3 {
        let start_ms = fixture.clock.unix_ms.unwrap();
        fixture.feed_time(start_ms, false);
        fixture.advance_clock(HOUR_MS);
        fixture.feed_time(start_ms + 10 * HOUR_MS, false);
        fixture.clock.feed = None;
        fixture.run_for(0);
    }
    assert_expires_after(&mut fixture, 21 * HOUR_MS);
}

/// Returns a fixture with a lifetime of one hour, and the identity 1 from footage at `footage_ms`.
fn create_recorded_fixture(footage_ms: u64) -> StoreFixture {
    let mut fixture = StoreFixture::new_small(SMALL_MAIN);
    fixture.store.set_policy(&mut fixture.flash, Policy { lifetime_s: 3600, ..Policy::default() }).unwrap();
    fixture.enrol_id(0, Some("Ada")).unwrap();
    fixture.feed_time(footage_ms, true);
    fixture.enrol_id(1, None).unwrap();
    fixture
}

#[test]
fn recorded_identity_ages_by_the_footage_across_boots() {
    for footage_ms in [START_MS - 900 * DAY_MS, START_MS, START_MS + 900 * DAY_MS] {
        let mut fixture = create_recorded_fixture(footage_ms);
        let count_matchable = |StoreFixture { store, flash, .. }: &StoreFixture| {
            store.iter_people(flash, 0).unwrap().filter(|entry| store.is_matchable(entry)).count()
        };
        for _ in 0..3 {
            fixture.advance_clock(5 * HOUR_MS);
            fixture.reboot_node();
            fixture.feed_time(fixture.clock.unix_ms.unwrap(), false);
            assert_eq!(count_matchable(&fixture), 1);
            fixture.feed_time(footage_ms - HOUR_MS, true);
            assert_eq!(count_matchable(&fixture), 1);
            fixture.feed_time(footage_ms + HOUR_MS - 1, true);
            assert_eq!(count_matchable(&fixture), 2);
        }
        fixture.feed_time(footage_ms + HOUR_MS, true);
        fixture.reboot_node();
        assert_eq!(fixture.list_ids(), [0]);
    }
}

#[test]
fn recorded_identity_expires_after_a_day_without_footage() {
    let mut fixture = create_recorded_fixture(START_MS - 900 * DAY_MS);
    fixture.reboot_node();
    assert_expires_after(&mut fixture, DAY_MS);
}

#[test]
fn recorded_footage_does_not_age_the_cameras_identities() {
    let mut fixture = create_fixture(Some(START_MS));
    fixture.feed_time(START_MS + 900 * DAY_MS, true);
    assert_expires_after(&mut fixture, DAY_MS);
}
