//! `train`.

use std::fs;

use passerby::io::ModelFile;
use passerby::io::time::format_timestamp;
use passerby_core::model::linking::LinkParameters;
use passerby_core::record::camera_id;
use passerby_tests::{CommandOutput, Sandbox, create_command, footage};

fn create_site(person_count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    footage::generate_tracks(0..person_count, 4).save_images(sandbox.get_path("data")).unwrap();
    sandbox
}

/// Writes `labelled.csv` and `unlabelled.csv`. People pass `cam1` 20 s apart, and `cam2` 45 s later.
fn create_timed_site(person_count: usize) -> Sandbox {
    let sandbox = create_site(person_count);
    let [mut labelled, mut unlabelled] =
        ["camera,start,end,path,person\n", "camera,start,end,path\n"].map(String::from);
    for person in 1..=person_count as u64 {
        for (camera, delay_ms) in [("cam1", 0), ("cam2", 45_000)] {
            let start_ms = 1_800_000_000_000 + 20_000 * person + delay_ms;
            let [start, end] = [start_ms, start_ms + 2000].map(format_timestamp);
            let row = format!("{camera},{start},{end},data/{camera}/walker_{person}");
            labelled += &format!("{row},person_{person}\n");
            unlabelled += &format!("{row}\n");
        }
    }
    fs::write(sandbox.get_path("labelled.csv"), labelled).unwrap();
    fs::write(sandbox.get_path("unlabelled.csv"), unlabelled).unwrap();
    sandbox
}

#[test]
fn track_list_gives_routes_and_link_parameters() {
    let sandbox = create_timed_site(48);
    for (list, has_pseudo_labels) in [("labelled.csv", false), ("unlabelled.csv", true)] {
        let report = sandbox.run_command(&format!("train {list} -o site.model")).parse_json();
        assert_eq!(report["pseudo_labels"], has_pseudo_labels);
        assert_eq!(report["too_few_tracks"], false, "{report:#}");
        let (route, validation) = (&report["routes"][0], &report["validation"]);
        assert!(route["from"] == "cam1" && route["to"] == "cam2" && route["median_s"] == 45.0, "{report:#}");
        assert!((40..=48).contains(&route["journeys"].as_u64().unwrap()), "{report:#}");
        let [rank1, recall] = ["rank1", "recall"].map(|key| validation[key].as_f64().unwrap());
        assert!(rank1 >= 80.0 && (30.0..=rank1).contains(&recall), "{report:#}");

        let model_file = ModelFile::read(&sandbox.get_path("site.model")).unwrap();
        let model = model_file.as_model();
        assert_eq!((model.routes.len(), model.link_parameters.is_validated), (4, 1));
        assert_ne!(model.link_parameters.curves, LinkParameters::DEFAULT.curves);
    }
}

#[test]
fn no_labels_ignores_the_person_column_on_any_number_of_threads() {
    let sandbox = create_timed_site(16);
    let [expected, actual] =
        [("unlabelled.csv", "1"), ("labelled.csv --no-labels", "3")].map(|(list, thread_count)| {
            let mut command = sandbox.build_command(&format!("train {list} -o site.model"), &[]);
            CommandOutput::from(command.env("RAYON_NUM_THREADS", thread_count).output().unwrap())
                .parse_json();
            fs::read(sandbox.get_path("site.model")).unwrap()
        });
    assert!(expected == actual);
}

#[test]
fn text_report_names_pseudo_labels_and_too_few_tracks() {
    let sandbox = create_timed_site(16);
    let mut command = create_command();
    command.args(["train", "unlabelled.csv", "-o", "site.model"]).current_dir(sandbox.get_path(""));
    let output = CommandOutput::from(command.output().unwrap());
    for expected in ["rest on pseudo-labels", "rank-1", "--stranger-rate 5", "cam1 → cam2"] {
        assert!(output.stdout.contains(expected), "{output:#?}");
    }
    assert!(output.stderr.contains("too few tracks"), "{output:#?}");
}

#[test]
fn data_without_times_gives_the_default_linking() {
    let sandbox = create_site(12);
    let report = sandbox.run_command("train data -o site.model").parse_json();
    assert!(report["too_few_tracks"] == true && report["validation"]["gallery_people"] == 4, "{report:#}");
    let model_file = ModelFile::read(&sandbox.get_path("site.model")).unwrap();
    let model = model_file.as_model();
    assert_eq!((model.routes.len(), model.link_parameters), (0, &LinkParameters::DEFAULT));
}

#[test]
fn model_is_independent_of_thread_count() {
    let sandbox = create_site(12);
    for options in
        ["", "--no-labels", "--method dvr", "--method dvr --pm3ir published", "--method spatiogram"]
    {
        let [single_threaded, multi_threaded] = ["1", "3"].map(|thread_count| {
            let mut command = sandbox.build_command(&format!("train data -o site.model {options}"), &[]);
            CommandOutput::from(command.env("RAYON_NUM_THREADS", thread_count).output().unwrap())
                .parse_json();
            fs::read(sandbox.get_path("site.model")).unwrap()
        });
        assert!(single_threaded == multi_threaded, "{options}");
    }
}

#[test]
fn no_labels_ignores_person_names() {
    let sandbox = create_site(12);
    sandbox.run_command("train data -o original.model --no-labels").parse_json();
    for person in 1..=12 {
        fs::rename(
            sandbox.get_path(format!("data/cam2/walker_{person}")),
            sandbox.get_path(format!("data/cam2/x{person}")),
        )
        .unwrap();
    }
    sandbox.run_command("train data -o renamed.model --no-labels").parse_json();
    assert!(
        fs::read(sandbox.get_path("original.model")).unwrap()
            == fs::read(sandbox.get_path("renamed.model")).unwrap()
    );
    sandbox.run_command("train data -o other.model").assert_failure(1, "pass --no-labels");
}

#[test]
fn training_requires_two_people() {
    assert_eq!(create_site(2).run_command("train data -o two.model").parse_json()["people"], 2);
    create_site(1).run_command("train data -o one.model").assert_failure(1, "at least 2 people");
}

#[test]
fn identical_images_are_refused_by_every_method() {
    for person_count in [3, 12] {
        let sandbox = Sandbox::new();
        let dataset = footage::generate_tracks(0..person_count, 1);
        let image = dataset.tracks[0].read_middle_image().unwrap();
        for track in &dataset.tracks {
            let directory = sandbox.get_path("data").join(&track.name);
            fs::create_dir_all(&directory).unwrap();
            image.save(directory.join("1.png")).unwrap();
        }
        for options in ["", "--no-labels", "--method dvr", "--method dvr --no-labels", "--method spatiogram"]
        {
            sandbox
                .run_command(&format!("train data -o site.model {options}"))
                .assert_failure(1, "no threshold holds --stranger-rate 5");
        }
        assert!(!sandbox.get_path("site.model").exists());
    }
}

#[test]
fn model_has_no_calibration_for_a_camera_with_few_people() {
    let sandbox = create_site(12);
    // The third camera has many tracks, but of one person.
    for track_number in 1..=20 {
        let directory = sandbox.get_path(format!("data/cam3/walker_1/track_{track_number}"));
        fs::create_dir_all(&directory).unwrap();
        fs::copy(sandbox.get_path("data/cam1/walker_1/0001.png"), directory.join("1.png")).unwrap();
    }
    sandbox.run_command("train data -o site.model").parse_json();
    let model_file = ModelFile::read(&sandbox.get_path("site.model")).unwrap();
    let is_calibrated = |name| model_file.as_model().find_trained_calibration(camera_id(name)).is_some();
    assert_eq!(["cam1", "cam2", "cam3"].map(is_calibrated), [true, true, false]);
}

#[test]
fn failed_training_preserves_existing_model() {
    let sandbox = create_site(3);
    fs::write(sandbox.get_path("site.model"), "old").unwrap();
    fs::write(sandbox.get_path("data/cam2/walker_2/0002.png"), "").unwrap();
    sandbox.run_command("train data -o site.model").assert_failure(1, "0002.png");
    assert_eq!(fs::read(sandbox.get_path("site.model")).unwrap(), b"old");
    sandbox
        .run_command("train data -o missing/site.model")
        .assert_failure(1, "cannot write missing/site.model");
}

#[test]
#[cfg(target_os = "linux")]
fn full_disk_is_an_error() {
    create_site(2).run_command("train data -o /dev/full").assert_failure(1, "No space left");
}
