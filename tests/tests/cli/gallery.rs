//! `gallery`, `load` and `configure`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use passerby::device::NodeTarget;
use passerby_tests::Sandbox;
use passerby_tests::footage::{self, contains_bytes, get_trained_model};
use serde_json::{Value, json};

fn create_site() -> Sandbox {
    let sandbox = Sandbox::new();
    footage::generate_tracks(50..53, 2).save_images(sandbox.get_path("data")).unwrap();
    fs::write(sandbox.get_path("site.model"), get_trained_model().as_bytes()).unwrap();
    sandbox
}

/// Runs `gallery list`, and returns the field `key` of each person.
fn list_field(sandbox: &Sandbox, node_options: &str, key: &str) -> Value {
    let list = sandbox.run_command(&format!("gallery list {node_options}")).parse_json();
    list["people"].as_array().unwrap().iter().map(|person| person[key].clone()).collect()
}

#[test]
fn host_and_qemu_share_one_state_directory() {
    let sandbox = create_site();
    let name = "José M, <b>=1+1";
    for (first, second) in [("host", "qemu"), ("qemu", "host")] {
        let [first, second] = [first, second].map(|node| format!("--node {node} --state state"));
        sandbox.run_command(&format!("gallery enroll data/cam1 {first}")).parse_json();
        sandbox
            .run_command_with(&format!("gallery {second} enroll data/cam2/walker_51 --name {{}}"), &[&name])
            .parse_json();
        assert_eq!(
            list_field(&sandbox, &first, "name"),
            json!(["walker_51", "walker_52", "walker_53", name])
        );

        let person_id = list_field(&sandbox, &second, "id")[0].as_str().unwrap().to_owned();
        sandbox.run_command_with(&format!("gallery forget {{}} {person_id} {second}"), &[&name]).parse_json();
        sandbox
            .run_command(&format!("gallery forget walker_52 unknown {first}"))
            .assert_failure(1, "no person is named");
        assert_eq!(list_field(&sandbox, &first, "name"), json!(["walker_52", "walker_53"]));
        assert!(!contains_bytes(&fs::read(sandbox.get_path("state/flash.bin")).unwrap(), name.as_bytes()));

        assert_eq!(
            sandbox.run_command(&format!("gallery clear {second}")).parse_json(),
            json!({ "cleared": 2 })
        );
        assert!(!contains_bytes(&fs::read(sandbox.get_path("state/flash.bin")).unwrap(), b"walker"));
    }
}

#[test]
fn export_is_private_and_import_requires_the_same_model() {
    let sandbox = create_site();
    sandbox.run_command("load site.model --state a").parse_json();
    sandbox.run_command("gallery enroll data/cam1 --state a").parse_json();
    sandbox.run_command("gallery export people.gallery --state a").parse_json();
    for private_path in ["people.gallery", "a/flash.bin", "a"] {
        assert_eq!(
            sandbox.get_path(private_path).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{private_path}"
        );
    }

    sandbox.run_command("gallery import people.gallery --state b").assert_failure(1, "load that model");
    sandbox.run_command("load site.model --state b --node qemu").parse_json();
    assert_eq!(
        sandbox.run_command("gallery import people.gallery --state b --node qemu").parse_json()["imported"],
        3
    );
    sandbox.run_command("gallery export again.gallery --state b").parse_json();
    assert!(
        fs::read(sandbox.get_path("again.gallery")).unwrap()
            == fs::read(sandbox.get_path("people.gallery")).unwrap()
    );
}

#[test]
fn loading_another_model_requires_force_and_preserves_people() {
    let sandbox = create_site();
    sandbox.run_command("gallery enroll data/cam1 --state s").parse_json();
    sandbox.run_command("load site.model --state s").assert_failure(1, "3 named people");
    assert_eq!(list_field(&sandbox, "--state s", "matchable"), json!([true, true, true]));
    sandbox.run_command("load site.model --force --state s").parse_json();
    assert_eq!(list_field(&sandbox, "--state s", "matchable"), json!([false, false, false]));
    sandbox.run_command("load --built-in --state s").parse_json();
    assert_eq!(list_field(&sandbox, "--state s", "matchable"), json!([true, true, true]));
}

#[test]
fn enrolment_is_atomic() {
    let sandbox = create_site();
    let [max_length_path, too_long_path] =
        [64, 65].map(|length| sandbox.get_path("data/cam1").join("x".repeat(length)));
    fs::rename(sandbox.get_path("data/cam1/walker_53"), &too_long_path).unwrap();
    sandbox.run_command("gallery enroll data/cam1 --state s").assert_failure(1, "exceeds the maximum of 64");
    fs::rename(&too_long_path, &max_length_path).unwrap();
    fs::write(max_length_path.join("0003.png"), "").unwrap();
    sandbox.run_command("gallery enroll data/cam1 --state s").assert_failure(1, "0003.png");
    assert_eq!(list_field(&sandbox, "--state s", "name"), json!([]));
    fs::remove_file(max_length_path.join("0003.png")).unwrap();
    sandbox.run_command("gallery enroll data/cam1 --state s").parse_json();
    assert_eq!(list_field(&sandbox, "--state s", "name")[2], "x".repeat(64));
}

#[test]
fn settings_persist() {
    let sandbox = Sandbox::new();
    sandbox.run_command_with("configure --state s --keep 90min --camera {}", &[&"front door"]).parse_json();
    let settings = sandbox.run_command("configure --state s --node qemu").parse_json();
    assert_eq!(
        (&settings["camera"], &settings["policy"]["lifetime_s"]),
        (&json!("front door"), &json!(5400))
    );
}

#[test]
fn state_directory_is_exclusive_and_truncated_flash_is_not_overwritten() {
    let sandbox = Sandbox::new();
    let client = NodeTarget::Host.connect(Some(&sandbox.get_path("s"))).unwrap();
    sandbox.run_command("gallery list --state s").assert_failure(1, "another node is running");
    drop(client);
    let truncated_flash = fs::read(sandbox.get_path("s/flash.bin")).unwrap()[..1_500_000].to_vec();
    fs::write(sandbox.get_path("s/flash.bin"), &truncated_flash).unwrap();
    sandbox.run_command("gallery list --state s").assert_failure(1, "1500000 bytes");
    assert!(fs::read(sandbox.get_path("s/flash.bin")).unwrap() == truncated_flash);
}
