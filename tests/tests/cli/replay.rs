//! `run --tracks`, `run --site`, and the track list of `run --save-tracks`.

use std::fs;

use passerby::dataset::{Dataset, Layout};
use passerby::synthetic::{Heading, Walk};
use passerby_tests::{Sandbox, footage};
use serde_json::{Value, json};

/// Returns the values of `keys` in each event.
fn select_fields(events: &[Value], keys: &[&str]) -> Value {
    events.iter().map(|event| Value::from_iter(keys.iter().map(|key| event[key].clone()))).collect()
}

/// Runs `line` on both emulated nodes, asserts that the events differ only in the node's id, and returns them.
fn run_on_both_nodes(sandbox: &Sandbox, line: &str) -> Vec<Value> {
    let [host_events, qemu_events] = ["host", "qemu"].map(|node| {
        let events = sandbox.run_command(&format!("{line} --node {node}")).parse_json_lines();
        let node_id = events[0]["node"].as_str().unwrap().to_owned();
        serde_json::from_str::<Vec<Value>>(&json!(events).to_string().replace(&node_id, "node")).unwrap()
    });
    assert_eq!(host_events, qemu_events);
    host_events
}

/// Writes the track list `day/list.csv` from `camera start end path` rows, whose times are `HH:MM:SS`.
fn create_track_list(rows: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    footage::generate_tracks(50..52, 3).save_images(sandbox.get_path("day")).unwrap();
    let format_row = |row: &&str| {
        let [camera, start, end, path] = Vec::from_iter(row.split(' ')).try_into().unwrap();
        format!("{camera},2020-01-04T{start}Z,2020-01-04T{end}Z,{path}\n")
    };
    let text = format!("camera,start,end,path\n{}", String::from_iter(rows.iter().map(format_row)));
    fs::write(sandbox.get_path("day/list.csv"), text).unwrap();
    sandbox
}

#[test]
fn rows_are_decided_in_time_order_with_their_own_camera_and_time() {
    let sandbox = create_track_list(&[
        "Door 09:05:00 09:05:02 cam1/walker_51",
        "till 09:01:00 09:01:03 cam2/walker_52",
        "door 09:00:00 09:00:04 cam1/walker_51",
    ]);
    assert_eq!(
        select_fields(
            &run_on_both_nodes(&sandbox, "run --tracks day/list.csv"),
            &["track", "camera", "time", "person"]
        ),
        json!([
            [3, "Door", "2020-01-04T09:00:04.000Z", "node-1"],
            [2, "till", "2020-01-04T09:01:03.000Z", "node-2"],
            [1, "Door", "2020-01-04T09:05:02.000Z", "node-1"],
        ])
    );
}

#[test]
fn lifetime_counts_in_the_time_of_the_rows() {
    let sandbox = create_track_list(&[
        "door 09:00:00 09:00:04 cam1/walker_51",
        "door 12:00:00 12:00:04 cam1/walker_51",
    ]);
    for (lifetime, is_new) in [("1h", true), ("4h", false)] {
        let events =
            sandbox.run_command(&format!("run --tracks day/list.csv --keep {lifetime}")).parse_json_lines();
        assert_eq!(events[1]["new"], is_new);
    }
}

#[test]
fn invalid_list_is_rejected_before_any_decision() {
    let sandbox =
        create_track_list(&["door 09:00:00 09:00:04 cam1/walker_51", "door 09:01:00 09:01:04 missing"]);
    sandbox.run_command("run --tracks day/list.csv --state state").assert_failure(1, "data row 2");
    assert!(!sandbox.get_path("state").exists());
    sandbox.run_command("run --tracks day/list.csv --camera door").assert_failure(2, "cannot be used with");
}

#[test]
fn saved_tracks_of_several_runs_form_one_list() {
    let sandbox = Sandbox::new();
    footage::save_frames(&footage::create_scene(&[50]), &sandbox.get_path("frames"));
    let list_path = sandbox.get_path("saved/tracks.csv");
    for (camera, hour) in [("till,2", 11), ("Door", 10), ("DOOR", 12)] {
        let options = format!("--camera {camera} --start 2020-01-04T{hour}:00:00Z --save-tracks saved");
        sandbox.run_command(&format!("run --source frames {options}")).parse_json();
        // An editor may remove the last line ending.
        fs::write(&list_path, fs::read_to_string(&list_path).unwrap().trim_end()).unwrap();
    }
    let dataset = Dataset::open(sandbox.get_path("saved")).unwrap();
    assert_eq!((dataset.layout, dataset.is_labelled, dataset.tracks.len()), (Layout::TrackList, false, 3));
    for track in &dataset.tracks {
        let timing = track.timing.unwrap();
        assert!(
            track.get_frame_count() > 25
                && timing.end_ms - timing.start_ms >= 40 * (track.get_frame_count() as u64 - 1)
        );
    }
    let events = sandbox.run_command("run --tracks saved/tracks.csv").parse_json_lines();
    assert_eq!(
        select_fields(&events, &["track", "camera"]),
        json!([[2, "Door"], [1, "till,2"], [3, "Door"]])
    );
    assert!(events[0]["time"].as_str().unwrap().starts_with("2020-01-04T10:00:0"));

    let line = "run --source frames --save-tracks saved";
    sandbox.run_command(&format!("{line} --mot saved/tracks.csv")).assert_failure(2, "are the same file");
    fs::write(&list_path, "path;camera;start;end\n").unwrap();
    sandbox.run_command(line).assert_failure(1, "would not match its columns");
}

#[test]
fn site_merges_its_videos_in_time_order() {
    let sandbox = Sandbox::new();
    footage::save_frames(&footage::create_scene(&[50, 51]), &sandbox.get_path("site/door"));
    footage::save_frames(&footage::create_scene(&[52]), &sandbox.get_path("site/till"));
    let site = "time_zone = 'Europe/Berlin'\n\
        [cameras.door]\nsource = 'door'\nstart = 2020-01-04T10:00:00\n\
        [cameras.till]\nsource = 'till'\nstart = 2020-01-04T09:00:02Z\n";
    fs::write(sandbox.get_path("site/site.toml"), site).unwrap();
    let events = run_on_both_nodes(&sandbox, "run --site site/site.toml");
    assert_eq!(
        select_fields(&events, &["camera", "person"]),
        json!([["door", "node-1"], ["till", "node-2"], ["door", "node-3"]])
    );
    assert!(events[0]["time"].as_str().unwrap().starts_with("2020-01-04T09:00:0"));

    sandbox.run_command("run --site site/site.toml --save-tracks saved").parse_json_lines();
    let dataset = Dataset::open(sandbox.get_path("saved")).unwrap();
    assert_eq!((dataset.cameras.join(" "), dataset.list_in_time_order().len()), ("door till".into(), 3));

    fs::remove_dir_all(sandbox.get_path("site/till")).unwrap();
    sandbox.run_command("run --site site/site.toml --state state").assert_failure(1, "site/till");
    assert!(!sandbox.get_path("state").exists());
}

#[test]
fn site_links_one_appearance_unless_its_tracks_are_in_view_together() {
    for (second_start_frame, is_new) in [(160, false), (60, true)] {
        let sandbox = Sandbox::new();
        let walks =
            [15, second_start_frame].map(|frame_index| Walk::new(50, frame_index, 0.7, Heading::Right));
        footage::save_frames(&footage::create_site().generate_scene(0, &walks), &sandbox.get_path("door"));
        fs::write(
            sandbox.get_path("site.toml"),
            "cameras.door = { source = 'door', start = 2020-01-04T09:00:00Z }",
        )
        .unwrap();
        let events = sandbox.run_command("run --site site.toml").parse_json_lines();
        assert_eq!(select_fields(&events, &["new"]), json!([[true], [is_new]]));
    }
}
