//! Equivalent names denote one person, or one camera.

use std::fs;

use passerby::device::NodeTarget;
use passerby::io::ModelFile;
use passerby_core::model::{Model, TrainedCamera};
use passerby_core::record::camera_id;
use passerby_tests::Sandbox;
use passerby_tests::footage::{self, get_trained_model};
use serde_json::json;

const COMPOSED_NAME: &str = "Jos\u{e9}";
const DECOMPOSED_NAME: &str = "Jose\u{301}";

fn create_site() -> Sandbox {
    let sandbox = Sandbox::new();
    footage::generate_tracks(50..53, 2).save_images(sandbox.get_path("data")).unwrap();
    sandbox
}

#[test]
fn stored_name_is_found_in_either_normalisation_form() {
    for (stored_name, input_name) in [(DECOMPOSED_NAME, COMPOSED_NAME), (COMPOSED_NAME, DECOMPOSED_NAME)] {
        let sandbox = create_site();
        let mut client = NodeTarget::Host.connect(Some(&sandbox.get_path("s"))).unwrap();
        let id =
            client.enrol_person(stored_name, &footage::create_record(50, &ModelFile::built_in())).unwrap();
        drop(client);

        let enrol_line = format!("gallery enroll data/cam1/walker_51 --name {input_name}");
        let result = sandbox.run_command(&format!("{enrol_line} --state s")).parse_json();
        assert_eq!(result["enrolled"][0]["id"], id.to_string());
        let result = sandbox.run_command(&format!("gallery forget {input_name} --state s")).parse_json();
        assert_eq!(result["forgotten"], json!([id.to_string()]));
        assert_eq!(sandbox.run_command("gallery list --state s").parse_json()["people"], json!([]));
    }
}

#[test]
fn import_replaces_a_name_in_another_normalisation_form() {
    let (sandbox, record) = (Sandbox::new(), footage::create_record(50, &ModelFile::built_in()));
    for (directory, name) in [("a", COMPOSED_NAME), ("b", DECOMPOSED_NAME)] {
        NodeTarget::Host
            .connect(Some(&sandbox.get_path(directory)))
            .unwrap()
            .enrol_person(name, &record)
            .unwrap();
    }
    sandbox.run_command("gallery export people.gallery --state a").parse_json();
    sandbox.run_command("gallery import people.gallery --state b").parse_json();
    assert_eq!(
        sandbox.run_command("gallery list --state b").parse_json()["people"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn empty_name_is_rejected() {
    let sandbox = create_site();
    for name in ["", " \t"] {
        for line in ["gallery enroll data/cam1/walker_51 --name {}", "gallery forget {}"] {
            sandbox.run_command_with(&format!("{line} --state s"), &[&name]).assert_failure(2, "is empty");
        }
        for line in ["gallery enroll data/cam1 --camera {}", "configure --camera {}"] {
            sandbox
                .run_command_with(&format!("{line} --state s"), &[&name])
                .assert_failure(2, "1 to 64 bytes");
        }
    }
    fs::rename(sandbox.get_path("data/cam1/walker_51"), sandbox.get_path("data/cam1/ ")).unwrap();
    sandbox.run_command("gallery enroll data/cam1 --state s").assert_failure(1, "is empty");
}

/// A model stores only the checksum of the name that it was trained with, in any spelling.
#[test]
fn camera_takes_the_spelling_that_the_model_knows() {
    let (sandbox, trained_name) = (create_site(), "Entre\u{301}eB");
    let model = get_trained_model().as_model();
    let cameras = [TrainedCamera::new(camera_id(trained_name), model.calibration(camera_id("cam1")).clone())];
    fs::write(
        sandbox.get_path("site.model"),
        ModelFile::new(Model { cameras: &cameras, ..model }).as_bytes(),
    )
    .unwrap();
    let configure_camera = |name: &str| {
        sandbox.run_command_with("configure --state s --camera {}", &[&name]).parse_json()["camera"].clone()
    };
    assert_eq!(configure_camera(" entre\u{301}eb "), "entréeb");
    assert_eq!(configure_camera("ENTRÉEB"), "entréeb");
    sandbox.run_command("load site.model --state s").parse_json();
    assert_eq!(sandbox.run_command("configure --state s").parse_json()["camera"], trained_name);
    assert_eq!([configure_camera("Till"), configure_camera("ENTRÉEB")], ["Till", trained_name]);

    let mut directory = "cam1";
    let [expected, equivalent, unknown] = [trained_name, "entréeb", "other"].map(|name| {
        fs::rename(sandbox.get_path("data").join(directory), sandbox.get_path("data").join(name)).unwrap();
        directory = name;
        sandbox
            .run_command(&format!("match --gallery data/{name} --probe data/cam2 --model site.model"))
            .parse_json_lines()
    });
    assert!(equivalent == expected && unknown != expected);
}
