use zerocopy::{FromBytes, FromZeros};

use super::*;
use crate::id::CameraId;
use crate::math::log_odds::{NAT, PROBABILITY_ONE};
use crate::model::Thresholds;
use crate::model::linking::{LinkParameters, Route};
use crate::rank::SCORE_ONE;
use crate::record::MAX_TRACK_COUNT;

const NOW_MS: u64 = 100_000_000;
const MODEL: LinkModel = LinkModel {
    parameters: &LinkParameters::DEFAULT,
    routes: &[],
    thresholds: &Thresholds::BUILT_IN,
    is_trained: true,
};
/// A track of two seconds at camera 1.
const PROBE: ProbeTrack = ProbeTrack {
    id: TrackId(1),
    sighting: create_sighting(1, NOW_MS),
    start_ms: NOW_MS - 2000,
    end_ms: NOW_MS,
    is_monochrome: false,
};

const fn create_sighting(camera: u32, time_ms: u64) -> Sighting {
    Sighting { camera: CameraId(camera), time_ms }
}

/// Returns an anonymous identity that camera 2 saw `delay_seconds` before the probe.
fn create_entry(id: u64, score_percent: i32, delay_seconds: u64) -> ScoredEntry {
    ScoredEntry {
        id: PersonId(id),
        score: SCORE_ONE * score_percent / 100,
        track_count: 1,
        last_sighting: create_sighting(2, NOW_MS - 1000 * delay_seconds),
        is_named: false,
        is_monochrome: false,
    }
}

fn create_named_entry(id: u64, score_percent: i32) -> ScoredEntry {
    ScoredEntry { is_named: true, ..create_entry(id, score_percent, 50_000) }
}

/// Returns `entries` and 20 impostors whose scores are within 4 points of `score_percent`.
fn add_impostors(entries: &[ScoredEntry], score_percent: i32) -> Vec<ScoredEntry> {
    let impostors =
        (0..20).map(|index| create_entry(100 + index, score_percent + index as i32 % 9 - 4, 900 + index));
    impostors.chain(entries.iter().copied()).collect()
}

fn decide_track(
    linker: &mut Linker,
    model: LinkModel,
    track: ProbeTrack,
    entries: &[ScoredEntry],
) -> Decision {
    linker.begin_scan(&model, track, entries.len() as u32);
    entries.iter().for_each(|entry| linker.add_entry(&model, entry));
    linker.compute_decision(&model)
}

fn decide_probe(entries: &[ScoredEntry]) -> Decision {
    decide_track(&mut Linker::new(), MODEL, PROBE, entries)
}

fn get_linked_id(decision: Decision) -> Option<u64> {
    decision.linked_entry.map(|entry| entry.id.0)
}

fn find_linked_id(model: LinkModel, entries: &[ScoredEntry]) -> Option<u64> {
    get_linked_id(decide_track(&mut Linker::new(), model, PROBE, entries))
}

#[test]
fn first_track_is_certainly_new() {
    let decision = decide_probe(&[]);
    assert!(decision.linked_entry.is_none() && decision.probability > PROBABILITY_ONE / 100 * 99);
}

#[test]
fn moderate_score_links_only_after_a_short_delay() {
    let link_after = |seconds| find_linked_id(MODEL, &add_impostors(&[create_entry(1, 55, seconds)], 0));
    assert_eq!([5, 7200].map(link_after), [Some(1), None]);
}

#[test]
fn score_above_the_threshold_links_after_any_delay() {
    assert_eq!(find_linked_id(MODEL, &add_impostors(&[create_entry(1, 90, 90_000)], 0)), Some(1));
}

#[test]
fn identity_in_view_of_the_same_camera_is_never_linked() {
    let link_after = |camera, last_seen_ms| {
        let (mut linker, sighting) = (Linker::new(), create_sighting(camera, NOW_MS - 8000));
        let earlier = ProbeTrack { sighting, start_ms: NOW_MS - 9000, end_ms: sighting.time_ms, ..PROBE };
        let decision = decide_track(&mut linker, MODEL, earlier, &[]);
        linker.commit_decision(&decision, Some(PersonId(1)));
        linker.extend_track(earlier.id, last_seen_ms);
        get_linked_id(decide_track(&mut linker, MODEL, PROBE, &add_impostors(&[create_entry(1, 100, 8)], 0)))
    };
    assert_eq!(link_after(1, PROBE.start_ms), None);
    assert_eq!([link_after(1, PROBE.start_ms - 1), link_after(2, PROBE.start_ms)], [Some(1); 2]);
}

#[test]
fn delay_below_the_routes_minimum_is_never_linked() {
    let min_delay_bin = get_delay_bin(32_000) as u8;
    let routes = [Route { origin: 2.into(), destination: 1.into(), min_delay_bin, ..Route::new_zeroed() }];
    let model = LinkModel { routes: &routes, ..MODEL };
    let link_after = |seconds| find_linked_id(model, &add_impostors(&[create_entry(1, 100, seconds)], 0));
    assert_eq!([31, 32].map(link_after), [None, Some(1)]);
}

#[test]
fn named_entry_follows_the_threshold_for_all_templates() {
    for template_count in [1, 4] {
        let threshold = Thresholds::BUILT_IN.get_threshold(20 + template_count as u32);
        let link_at = |score| {
            let mut templates = vec![create_named_entry(1, 30); template_count];
            templates[0].score = score;
            find_linked_id(MODEL, &add_impostors(&templates, 0))
        };
        assert_eq!([threshold, threshold + 1].map(link_at), [None, Some(1)]);
    }
}

#[test]
fn named_identity_beats_a_nearer_anonymous_duplicate() {
    let entries = add_impostors(&[create_named_entry(1, 85), create_entry(2, 95, 3)], 0);
    assert_eq!(find_linked_id(MODEL, &entries), Some(1));
}

#[test]
fn equal_candidates_share_the_probability() {
    let entries = [create_entry(1, 90, 5), create_entry(2, 90, 5)];
    let [alone, shared] = [1, 2].map(|count| decide_probe(&add_impostors(&entries[..count], 0)));
    assert!(alone.link_log_odds > 3 * NAT && shared.link_log_odds.abs() < NAT / 8);
    assert!(alone.updates_centroid && !shared.updates_centroid);
    assert_eq!(get_linked_id(shared), Some(1));
}

#[test]
fn full_centroid_and_named_template_are_not_updated() {
    for entry in
        [ScoredEntry { track_count: MAX_TRACK_COUNT, ..create_entry(1, 99, 5) }, create_named_entry(1, 99)]
    {
        let decision = decide_probe(&add_impostors(&[entry], 0));
        assert_eq!((decision.linked_entry, decision.updates_centroid), (Some(entry), false));
    }
}

#[test]
fn high_impostor_scores_prevent_links_and_are_reported() {
    let (mut linker, entries) = (Linker::new(), add_impostors(&[create_entry(1, 84, 5)], 80));
    for _ in 0..10 {
        linker.record_sighting(&create_sighting(2, NOW_MS - 5000), None);
        let decision = decide_track(&mut linker, MODEL, PROBE, &entries);
        assert!(decision.linked_entry.is_none());
        linker.commit_decision(&decision, None);
    }
    assert_eq!(linker.get_impostor_monitor().get_model_fit(MODEL.parameters), ModelFit::Poor);
}

#[test]
fn first_identity_needs_a_higher_score_where_the_model_may_not_fit() {
    let link_at = |model, score| find_linked_id(model, &[create_entry(1, score, 5)]);
    assert_eq!([link_at(MODEL, 80), link_at(MODEL, 97)], [None, Some(1)]);
    assert_eq!(link_at(LinkModel { is_trained: false, ..MODEL }, 80), Some(1));
}

#[test]
fn colour_peers_do_not_verify_the_model_for_a_monochrome_track() {
    let entries = add_impostors(&[ScoredEntry { is_monochrome: true, ..create_entry(1, 88, 5) }], 0);
    let probe = ProbeTrack { is_monochrome: true, ..PROBE };
    assert_eq!(get_linked_id(decide_track(&mut Linker::new(), MODEL, probe, &entries)), None);
}

#[test]
fn unknown_people_verify_the_model_for_a_gallery_of_one() {
    let link_after_impostors = |impostor_score| {
        let mut linker = Linker::new();
        for _ in 0..2 {
            let decision = decide_track(&mut linker, MODEL, PROBE, &[create_named_entry(1, impostor_score)]);
            linker.commit_decision(&decision, None);
        }
        get_linked_id(decide_track(&mut linker, MODEL, PROBE, &[create_named_entry(1, 80)]))
    };
    assert_eq!([0, 70].map(link_after_impostors), [Some(1), None]);
}

#[test]
fn decision_does_not_depend_on_the_gallery_order() {
    let mut entries = add_impostors(&[create_entry(1, 55, 5), create_entry(2, 55, 5)], 0);
    // This camera shares its slots of the prior cache with camera 2.
    entries[3].last_sighting.camera = CameraId(258);
    let expected = decide_probe(&entries);
    for _ in 0..entries.len() {
        entries.rotate_left(1);
        assert_eq!(decide_probe(&entries), expected);
        assert_eq!(decide_probe(&Vec::from_iter(entries.iter().rev().copied())), expected);
    }
}

#[test]
fn arbitrary_model_bytes_and_entries_give_valid_probabilities() {
    let mut state = 1u64;
    let mut generate_value = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        [0, u64::MAX, 0x8080_8080_8000_0000, 0x7f7f_7f7f_7fff_ffff, state >> 52, state >> 9]
            [(state >> 40) as usize % 6]
    };
    let mut linker = Linker::new();
    for _ in 0..3000 {
        let bytes = Vec::from_iter((0..64).flat_map(|_| generate_value().to_le_bytes()));
        let (parameters, bytes) = LinkParameters::ref_from_prefix(&bytes).unwrap();
        let (thresholds, bytes) = Thresholds::ref_from_prefix(bytes).unwrap();
        let routes = <[Route]>::ref_from_prefix(bytes).unwrap().0;
        let model = LinkModel { parameters, thresholds, routes, is_trained: true };
        let sighting = create_sighting(generate_value() as u32, generate_value());
        let entries = Vec::from_iter((0..generate_value() % 40).map(|_| ScoredEntry {
            id: PersonId(generate_value()),
            score: generate_value() as i32,
            track_count: generate_value() as u8,
            last_sighting: create_sighting(generate_value() as u32, generate_value()),
            is_named: generate_value() % 3 == 1,
            is_monochrome: generate_value() % 3 == 1,
        }));
        let decision = decide_track(&mut linker, model, ProbeTrack { sighting, ..PROBE }, &entries);
        assert!(decision.probability <= PROBABILITY_ONE && decision.arrival_probability <= PROBABILITY_ONE);
        linker.commit_decision(&decision, Some(PersonId(generate_value())));
    }
}
