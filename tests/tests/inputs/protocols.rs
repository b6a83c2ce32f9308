//! Split files, and the default protocol of each layout.

use std::collections::BTreeSet;
use std::path::Path;

use image::RgbImage;
use passerby::dataset::{Dataset, Layout, Protocol};
use passerby::synthetic::Site;
use passerby_tests::find_real_data;

use crate::fixtures::{
    TestDirectory, assert_contains, encode_mat_file, encode_windows_text, expand_paths, format_error,
};

/// Builds the protocol with seed 1, and asserts the invariants of every protocol.
fn build_protocol(dataset: &Dataset, splits_path: Option<&Path>) -> Protocol {
    let protocol = Protocol::new(dataset, splits_path, 1, None).unwrap();
    for trial in &protocol.trials {
        for comparison in &trial.comparisons {
            let [probes, gallery] = [&comparison.probes, &comparison.gallery].map(|tracks| {
                tracks.iter().map(|&track| dataset.tracks[track].person_index).collect::<BTreeSet<_>>()
            });
            assert!(!probes.is_empty() && probes.is_subset(&gallery));
            assert!(trial.training_people.iter().all(|person| !gallery.contains(person)));
            assert!(comparison.probes.iter().all(|track| !comparison.gallery.contains(track)));
        }
    }
    protocol
}

/// Returns the name, probe count and gallery size of each comparison in the first trial.
fn summarise_first_trial(protocol: &Protocol) -> Vec<(&str, usize, usize)> {
    protocol.trials[0]
        .comparisons
        .iter()
        .map(|comparison| (comparison.name.as_str(), comparison.probes.len(), comparison.gallery.len()))
        .collect()
}

fn create_numbered_dataset() -> (TestDirectory, Dataset) {
    let directory = TestDirectory::with_images(expand_paths(&[
        &["cam1", "cam2"],
        &["001.png", "002.png", "003.png", "010.png"],
    ]));
    let dataset = directory.open_dataset("");
    (directory, dataset)
}

fn create_prid_layout() -> TestDirectory {
    let list_paths =
        |camera| (1..=203).map(move |person| format!("multi_shot/{camera}/person_{person:04}/0001.png"));
    TestDirectory::with_images(
        list_paths("cam_a").chain(list_paths("cam_b")).chain(["single_shot/cam_a/person_0001.png".into()]),
    )
}

#[test]
fn default_protocol_is_ten_seeded_half_splits() {
    let dataset = Site::new(1).generate_dataset(0..21, 3, 1);
    let protocol = build_protocol(&dataset, None);
    assert_eq!(
        summarise_first_trial(&protocol),
        [("cam1 → cam2", 11, 11), ("cam1 → cam3", 11, 11), ("cam2 → cam3", 11, 11)]
    );
    assert_eq!(protocol.trials.iter().map(|trial| &trial.training_people).collect::<BTreeSet<_>>().len(), 10);
    // Published results depend on the splits of a seed, so a new release of `rand` must not change them.
    assert_eq!(protocol.trials[0].training_people, [0, 3, 9, 10, 12, 14, 16, 17, 19, 20]);
    assert_eq!(protocol.trials[9].training_people, [2, 3, 10, 11, 13, 15, 16, 17, 18, 19]);
    assert_ne!(Protocol::new(&dataset, None, 2, None).unwrap().trials, protocol.trials);

    let truncated = Protocol::new(&dataset, None, 1, Some(3)).unwrap();
    assert_eq!(truncated.trials, protocol.trials[..3]);
    assert_contains(&truncated.description, &["3 of 10 trials", "21 people", "seed 1"]);
}

#[test]
fn too_few_people_or_cameras_is_an_error() {
    for (person_count, camera_count, expected) in [(2, 2, "found 2 such"), (9, 1, "found 0 such")] {
        let error = format_error(Protocol::new(
            &Site::new(1).generate_dataset(0..person_count, camera_count, 1),
            None,
            1,
            None,
        ));
        assert_contains(&error, &["at least 4 people", "two cameras", expected]);
    }
}

#[test]
fn person_in_only_one_camera_is_excluded_with_a_warning() {
    let (directory, _) = create_numbered_dataset();
    directory.write_image("cam2/single_camera.png", &RgbImage::new(1, 1));
    let protocol = build_protocol(&directory.open_dataset(""), None);
    assert_eq!(summarise_first_trial(&protocol), [("cam1 → cam2", 2, 2)]);
    assert_contains(&protocol.warnings[0], &["single_camera"]);
}

#[test]
fn single_camera_is_evaluated_with_several_tracks_per_person() {
    let directory = TestDirectory::with_images(expand_paths(&[
        &["cam"],
        &["a", "b", "c", "d"],
        &["1", "2", "3"],
        &["1.png"],
    ]));
    assert_eq!(summarise_first_trial(&build_protocol(&directory.open_dataset(""), None)), [("cam", 4, 2)]);
}

#[test]
fn split_file_is_independent_of_encoding_and_format() {
    let (directory, dataset) = create_numbered_dataset();
    let read_trials =
        |bytes: &[u8]| build_protocol(&dataset, Some(&directory.write_file("splits.json", bytes))).trials;
    let text = "[\n{\"train\": [\"001\", \"010\"],\n\"test\": [\"003\", \"002\"]}\n]\n";
    let expected = read_trials(text.as_bytes());
    let comparison = &expected[0].comparisons[0];
    assert_eq!(
        [&expected[0].training_people, &comparison.probes, &comparison.gallery],
        [&[0, 3], &[1, 2], &[5, 6]]
    );
    for bytes in encode_windows_text(text) {
        assert_eq!(read_trials(&bytes), expected);
    }
    assert_eq!(read_trials(br#"{"note": "", "test": [2, 3.0], "train": ["1", 10, 10]}"#), expected);
    assert_eq!(
        build_protocol(
            &dataset,
            Some(&directory.write_file("s.MAT", encode_mat_file(&[&[3.0, 2.0, 4.0, 1.0]])))
        )
        .trials,
        expected
    );
}

#[test]
fn invalid_split_file_error_names_the_cause() {
    let (directory, dataset) = create_numbered_dataset();
    let to_json_file = |text: &str| ("s.json", text.as_bytes().to_vec());
    for ((name, bytes), cause) in [
        (
            to_json_file(r#"[{"train": ["001"], "test": ["002", "zed"]}]"#),
            "split 1 names people who are not in the data set: zed",
        ),
        (to_json_file(r#"[{"train": ["001", 2], "test": ["002", "003"]}]"#), "both trains and tests on 002"),
        (to_json_file(r#"[{"train": ["001"], "test": []}]"#), "empty test set"),
        (to_json_file(r#"[{"train": ["001"]}]"#), "missing field `test`"),
        (to_json_file("[]"), "no splits"),
        (("s.mat", encode_mat_file(&[&[1.0, 2.0]])), "for 2 people, and the data set has 4"),
        (("s.mat", encode_mat_file(&[&[0.0, 1.0, 2.0, 3.0]])), "names person 0"),
        (("s.mat", b"MATLAB 7.3".into()), "version 5 to 7"),
        (("s.mat", vec![0; 2 << 20]), "limit is 128.00 KiB"),
    ] {
        assert_contains(
            &format_error(Protocol::new(&dataset, Some(&directory.write_file(name, bytes)), 1, None)),
            &[name, cause],
        );
    }
}

#[test]
fn viper_has_100_bidirectional_trials() {
    let directory = TestDirectory::with_images(expand_paths(&[
        &["cam_a", "cam_b"],
        &["000_45.bmp", "001_0.bmp", "002_90.bmp", "003_180.bmp"],
    ]));
    let protocol = build_protocol(&directory.open_dataset(""), None);
    assert_eq!(
        (protocol.trials.len(), summarise_first_trial(&protocol)),
        (100, vec![("cam_a → cam_b", 2, 2), ("cam_b → cam_a", 2, 2)])
    );
    let splits = directory.write_file("s.json", r#"[{"train": [], "test": ["000", "001", "003"]}]"#);
    assert_eq!(
        summarise_first_trial(&build_protocol(&directory.open_dataset(""), Some(&splits))),
        [("cam_a → cam_b", 3, 3)]
    );
}

#[test]
fn ethz_trains_on_the_other_sequences() {
    let directory = TestDirectory::with_images(expand_paths(&[
        &["seq1", "seq2", "seq3"],
        &["p001", "p002"],
        &["1.png", "2.png", "3.png"],
    ]));
    let dataset = directory.open_dataset("");
    let protocol = build_protocol(&dataset, None);
    assert_eq!((dataset.layout, dataset.people.len(), protocol.trials.len()), (Layout::Ethz, 6, 3));
    assert_eq!(
        (summarise_first_trial(&protocol), &protocol.trials[1].training_people),
        (vec![("seq1", 4, 2); 100], &vec![0, 1, 4, 5])
    );
    assert_eq!(
        protocol.trials[0]
            .comparisons
            .iter()
            .map(|comparison| &comparison.gallery)
            .collect::<BTreeSet<_>>()
            .len(),
        9
    );
    assert_eq!(
        summarise_first_trial(&build_protocol(&directory.open_dataset("seq2"), None)),
        [("seq2", 4, 2); 100]
    );
}

#[test]
fn prid_without_a_split_file_uses_the_published_178_people() {
    let dataset = create_prid_layout().open_dataset("");
    assert_eq!((dataset.layout, dataset.people.len()), (Layout::Prid2011, 206));
    let protocol = build_protocol(&dataset, None);
    assert_eq!(
        (protocol.trials.len(), summarise_first_trial(&protocol)),
        (10, vec![("cam_a → cam_b", 89, 89)])
    );
    assert_contains(&protocol.description, &["PRID 2011", "random half splits of 178 people"]);
}

#[test]
fn ilids_vid_split_file_is_found_automatically() {
    let people = ["person001", "person002", "person005", "person009"];
    let directory = TestDirectory::with_images(expand_paths(&[
        &["i-LIDS-VID/sequences", "i-LIDS-VID/images"],
        &["cam1", "cam2"],
        &people,
        &["1.png"],
    ]));
    let name = "train-test people splits/train_test_splits_ilidsvid.mat";
    directory.write_file(name, encode_mat_file(&[&[4.0, 1.0, 2.0, 3.0], &[3.0, 4.0, 1.0, 2.0]]));
    for root in ["", "i-LIDS-VID", "i-LIDS-VID/sequences"] {
        let protocol = build_protocol(&directory.open_dataset(root), None);
        assert!(protocol.trials.iter().map(|trial| &trial.training_people).eq(&[[1, 2], [0, 1]]));
        assert_contains(&protocol.description, &["iLIDS-VID", name]);
    }

    directory.write_file(name, encode_mat_file(&[&[1.0, 2.0]]));
    let protocol = build_protocol(&directory.open_dataset(""), None);
    assert_contains(
        &(protocol.description + &protocol.warnings[0]),
        &["random half splits", "it is for 2 people"],
    );
}

#[test]
fn official_split_files_are_parsed() {
    let Some(splits) = find_real_data("splits") else { return };
    let dataset = create_prid_layout().open_dataset("");
    let [mat, json] = ["train_test_splits_prid.mat", "splits_prid2011.json"]
        .map(|name| build_protocol(&dataset, Some(&splits.join(name))));
    assert_eq!((mat.trials.len(), summarise_first_trial(&mat)), (10, vec![("cam_a → cam_b", 89, 89)]));
    assert_eq!(mat.trials, json.trials);

    let ilids = build_protocol(
        &Site::new(1).generate_dataset(0..300, 2, 1),
        Some(&splits.join("train_test_splits_ilidsvid.mat")),
    );
    assert_eq!((ilids.trials.len(), summarise_first_trial(&ilids)), (10, vec![("cam1 → cam2", 150, 150)]));
}
