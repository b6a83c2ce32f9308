//! Track lists, as scripts and spreadsheets write them.

use std::fs;

use passerby::dataset::Layout;

use crate::fixtures::{TestDirectory, assert_contains};

const LIST: &str = "camera,start,end,path,person\n\
    door,2027-01-04T09:00:01Z,2027-01-04T09:00:09Z,door/a,José\n\
    till,2027-01-04T09:00:02Z,2027-01-04T09:00:03.5Z,till/b,bob\n\
    door,2027-01-04T09:00:09Z,2027-01-04T09:00:09Z,door/c/1.png,José\n";

fn create_directory() -> TestDirectory {
    TestDirectory::with_images(["door/a/1.png", "door/a/2.png", "till/b/1.png", "door/c/1.png"])
}

/// Returns `row camera person start..end frames` for each track, in time order.
fn summarise_dataset(directory: &TestDirectory, path: &str) -> Vec<String> {
    let dataset = directory.open_dataset(path);
    let summarise_track = |index: usize| {
        let (track, timing) = (&dataset.tracks[index], dataset.tracks[index].timing.unwrap());
        let [start_ms, end_ms] = [timing.start_ms, timing.end_ms].map(|time_ms| time_ms - 1_799_053_200_000);
        let (camera, person) = (&dataset.cameras[track.camera_index], &dataset.people[track.person_index]);
        format!("{} {camera} {person} {start_ms}..{end_ms} {}", timing.track_id, track.get_frame_count())
    };
    dataset.list_in_time_order().into_iter().map(summarise_track).collect()
}

fn remove_labels(list: &str) -> String {
    list.lines().map(|line| line.rsplit_once(',').unwrap().0.to_owned() + "\n").collect()
}

#[test]
fn equivalent_lists_give_the_same_tracks() {
    let directory = create_directory();
    let reverse_columns = |line: &str| Vec::from_iter(line.rsplit(',')).join(",") + ",note\n";
    let (header, rows) = LIST.split_once('\n').unwrap();
    for list in [
        LIST.into(),
        format!("\u{feff}sep=;\r\nMonday\r\n\r\n{};;;;\r\n", LIST.replace(',', ";").replace('\n', "\r\n")),
        LIST.replace(',', "\t"),
        LIST.replace(',', "\0 , "),
        LIST.lines().map(reverse_columns).collect(),
        format!("{}\n{}", header.to_uppercase(), rows.replacen('\n', &format!("\n\n\u{feff}{header}\n"), 1)),
        LIST.replace("T09:00:02Z", " 10:00:02+01:00").replace("door/c/", r"door\c\"),
        LIST.replace("door,2027-01-04T09:00:09Z", "DOOR,2027-01-04T09:00:09Z").replacen('é', "e\u{301}", 1),
    ] {
        directory.write_file("list.csv", &list);
        assert_eq!(
            summarise_dataset(&directory, "list.csv"),
            ["2 till bob 2000..3500 1", "1 door José 1000..9000 2", "3 door José 9000..9000 1"],
            "{list}"
        );
    }
}

#[test]
fn list_without_people_is_unlabelled() {
    let directory = create_directory();
    for (list, is_labelled, person_count) in [
        (LIST.into(), true, 2),
        (remove_labels(LIST), false, 3),
        (LIST.replace("José", "").replace("bob", ""), false, 3),
    ] {
        directory.write_file("list.csv", list);
        let dataset = directory.open_dataset("list.csv");
        assert_eq!((dataset.is_labelled, dataset.people.len()), (is_labelled, person_count));
    }
}

#[test]
fn invalid_list_is_an_error_that_names_the_row() {
    let directory = create_directory();
    for (old, new, expected) in [
        ("camera,", "cam,", "expected a header with the columns camera,start,end,path"),
        ("person", "path", "2 columns called path"),
        ("2027-01-04T09:00:02Z", "04/01/2027 09:00", "line 3: the start is invalid"),
        ("09:00:03.5Z", "09:00:03.5", "line 3: the end is invalid"),
        ("09:00:03.5Z", "09:00:01Z", "line 3: the end 2027-01-04T09:00:01Z is before"),
        ("till,", ",", "line 3: the camera is missing"),
        ("bob", "Smith, Bob", "line 3: it has more values"),
        ("bob", "b\u{fffd}b", "line 3: it is not valid UTF-8"),
        ("till/b", "till/x", "data row 2"),
    ] {
        directory.write_file("list.csv", LIST.replacen(old, new, 1));
        assert_contains(&directory.get_open_error("list.csv"), &["list.csv", expected]);
    }
    directory.write_file("list.csv", LIST.replace("till/b", "till"));
    assert_contains(&directory.get_open_error("list.csv"), &["expected the frames of one track"]);
}

#[test]
fn directory_uses_its_list_until_saved_tracks_are_renamed() {
    let directory = create_directory();
    directory.write_file("tracks.csv", remove_labels(LIST));
    assert_eq!(summarise_dataset(&directory, "").len(), 3);

    fs::remove_dir_all(directory.root.join("door/a")).unwrap();
    assert_eq!(summarise_dataset(&directory, ""), ["2 till row 2 2000..3500 1", "3 door row 3 9000..9000 1"]);

    fs::rename(directory.root.join("till/b"), directory.root.join("till/c")).unwrap();
    let dataset = directory.open_dataset("");
    assert_eq!((dataset.layout, dataset.people), (Layout::Generic, vec!["c".to_owned()]));
    assert_contains(&dataset.warnings[0], &["tracks.csv does not list", "till/c/1.png"]);
}
