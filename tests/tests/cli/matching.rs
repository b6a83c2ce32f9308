//! `match` and `verify`.

use std::fs;
use std::process::Stdio;

use passerby_tests::footage::{self, get_trained_model};
use passerby_tests::{CommandOutput, Sandbox};
use serde_json::json;

/// Creates tracks of people 51 to 80 in both cameras, except that `cam1`, the gallery, lacks the last two.
fn create_site() -> Sandbox {
    let sandbox = Sandbox::new();
    footage::generate_tracks(50..80, 3).save_images(sandbox.get_path("data")).unwrap();
    for person in [79, 80] {
        fs::remove_dir_all(sandbox.get_path(format!("data/cam1/walker_{person}"))).unwrap();
    }
    fs::write(sandbox.get_path("site.model"), get_trained_model().as_bytes()).unwrap();
    sandbox
}

#[test]
fn match_identifies_enrolled_people_and_rejects_unknown_people() {
    let lines = create_site()
        .run_command("match --gallery data/cam1 --probe data/cam2 --model site.model --top 3")
        .parse_json_lines();
    assert_eq!((lines.len(), &lines[28]["match"], &lines[29]["match"]), (30, &json!(null), &json!(null)));
    assert!(lines.iter().filter(|line| line["match"] == line["probe"]).count() >= 20);
    for line in &lines {
        let scores: Vec<_> = line["ranking"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["score"].as_f64().unwrap())
            .collect();
        assert!(scores.len() == 3 && scores.is_sorted_by(|a, b| a >= b), "{line}");
    }
}

/// The model has no calibration for `hall` and `yard`, so those cases test self-calibration.
#[test]
fn host_and_qemu_print_identical_rankings() {
    let sandbox = create_site();
    for (camera, alias) in [("data/cam1", "hall"), ("data/cam2", "yard")] {
        std::os::unix::fs::symlink(camera, sandbox.get_path(alias)).unwrap();
    }
    for options in [
        "--gallery data/cam1 --probe data/cam2 --model site.model",
        "--gallery hall --probe yard --model site.model --top 1000",
        "--gallery hall --probe hall --top 0",
    ] {
        let [host, qemu] = ["host", "qemu"]
            .map(|node| sandbox.run_command(&format!("match {options} --node {node}")).parse_json_lines());
        assert!(host == qemu && host.len() >= 28, "{options}");
    }
}

#[test]
fn empty_gallery_gives_no_match() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.get_path("empty")).unwrap();
    fs::create_dir_all(sandbox.get_path("probe")).unwrap();
    image::RgbImage::new(7, 3).save(sandbox.get_path("probe/José \"M\" <b>=1+1.png")).unwrap();
    for node in ["host", "qemu"] {
        let line =
            sandbox.run_command(&format!("match --gallery empty --probe probe --node {node}")).parse_json();
        assert_eq!(line, json!({ "probe": "José \"M\" <b>=1+1", "match": null, "ranking": [] }));
    }
}

#[test]
fn invalid_model_error_names_the_cause() {
    let sandbox = Sandbox::new();
    let bytes = get_trained_model().as_bytes();
    let newer_version = [&bytes[..4], &[3], &bytes[5..]].concat();
    for (file, expected) in
        [(&bytes[..999], "cut off"), (b"\x89PNG", "not a Passerby model"), (&newer_version, "version 3")]
    {
        fs::write(sandbox.get_path("bad.model"), file).unwrap();
        sandbox.run_command("match --gallery . --probe . --model bad.model").assert_failure(1, expected);
    }
    sandbox.run_command("match --gallery . --probe . --model /dev/zero").assert_failure(1, "too large");
}

#[test]
fn closed_stdout_pipe_is_not_an_error() {
    let sandbox = create_site();
    let mut command = sandbox.build_command("match --gallery data/cam1 --probe data/cam2 --node qemu", &[]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = CommandOutput::from(child.wait_with_output().unwrap());
    assert_eq!((output.exit_code, output.stderr.as_str()), (Some(0), ""));
}

#[test]
fn verify_accepts_images_of_any_size_and_whole_frames() {
    let sandbox = Sandbox::new();
    footage::generate_tracks(50..52, 2).save_images(sandbox.get_path("data")).unwrap();
    for (frame_index, (width, height)) in [(1, 1), (900, 20), (640, 1500), (320, 240)].into_iter().enumerate()
    {
        let image = image::RgbImage::from_fn(width, height, |x, y| [x as u8, y as u8, (x * y) as u8].into());
        image.save(sandbox.get_path(format!("data/cam1/walker_51/1{frame_index}.png"))).unwrap();
    }
    fs::write(sandbox.get_path("site.model"), get_trained_model().as_bytes()).unwrap();
    footage::save_frames(&footage::create_scene(&[50]), &sandbox.get_path("frames"));
    for (input, track_count) in [("data", 4), ("frames", 1)] {
        let result = sandbox.run_command(&format!("verify {input} --model site.model")).parse_json();
        assert_eq!((&result["tracks"], &result["mismatches"]), (&json!(track_count), &json!(0)));
    }
}

#[test]
fn verify_fails_if_it_compared_no_track() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.get_path("frames")).unwrap();
    image::RgbImage::new(320, 240).save(sandbox.get_path("frames/1.png")).unwrap();
    sandbox.run_command("verify frames --node host").assert_failure(1, "nothing was verified");
}

#[test]
fn selftest_passes_in_qemu() {
    let result = Sandbox::new().run_command("selftest").parse_json();
    let passed_checks = result["checks"].as_array().unwrap().iter().filter(|check| check["passed"] == true);
    assert_eq!(
        passed_checks.map(|check| check["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["firmware", "vectors", "flash", "counter"]
    );
}
