//! The commands `site-key`, `bridge` and `gallery forget --mqtt`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use passerby_tests::{CommandOutput, Mosquitto, Sandbox, footage, wait_until};
use serde_json::json;

const PASSWORD: &str = "correct horse";

/// Creates a sandbox with a site key and `blank`, a video of one black frame.
fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run_command("site-key").parse_json();
    fs::create_dir(sandbox.get_path("blank")).unwrap();
    image::RgbImage::new(320, 240).save(sandbox.get_path("blank/1.png")).unwrap();
    sandbox
}

#[test]
fn site_key_is_private_and_never_overwritten() {
    let sandbox = create_sandbox();
    let path = sandbox.get_path("config/passerby/site.key");
    let original_key = fs::read(&path).unwrap();
    sandbox.run_command("site-key").assert_failure(1, "left as it is");
    assert_eq!(fs::read(&path).unwrap(), original_key);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn person_is_matched_at_second_bridge_and_then_forgotten() {
    let (sandbox, broker) = (create_sandbox(), Mosquitto::start());
    footage::save_frames(&footage::create_scene(&[50]), &sandbox.get_path("frames"));
    fs::write(sandbox.get_path("site.model"), footage::get_trained_model().as_bytes()).unwrap();
    let url = broker.get_url();
    // Both nodes see the same frames, so they have one camera name and therefore one calibration.
    let format_bridge_command =
        |name| format!("bridge --mqtt {url} --state {name} --camera entrance --model site.model");
    let [door_event, till_event] = ["door", "till"]
        .map(|name| sandbox.run_command(&(format_bridge_command(name) + " --source frames")).parse_json());
    assert_eq!((&door_event["new"], &till_event["new"]), (&json!(true), &json!(false)));
    assert_eq!(till_event["person"], door_event["person"]);

    let mut door_bridge =
        sandbox.build_command(&format_bridge_command("door"), &[]).stderr(Stdio::null()).spawn().unwrap();
    let forget_command = format!("gallery forget {} --mqtt {url}", door_event["person"].as_str().unwrap());
    let report = wait_until("the running bridge to confirm", || {
        let report = sandbox.run_command(&forget_command).parse_json();
        (report["confirmed"] == json!([door_event["node"]])).then_some(report)
    });
    door_bridge.kill().unwrap();
    door_bridge.wait().unwrap();
    assert_eq!(report["forgotten"], json!([door_event["person"]]));
    assert_eq!(report["waiting"], json!([till_event["node"]]));
    sandbox.run_command(&(format_bridge_command("till") + " --source blank")).parse_json_lines();
    for name in ["door", "till"] {
        assert_eq!(
            sandbox.run_command(&format!("gallery list --state {name}")).parse_json()["people"],
            json!([])
        );
    }
}

#[test]
fn plain_text_requires_loopback_or_flag() {
    let (sandbox, broker) = (create_sandbox(), Mosquitto::start());
    // `127.1` resolves to the test's own broker, but the command does not recognise it as loopback.
    let command_line = format!("bridge --mqtt mqtt://127.1:{} --source blank", broker.port);
    sandbox.run_command(&command_line).assert_failure(2, "--allow-plain-text");
    assert!(broker.read_retained_messages().is_empty());
    sandbox.run_command(&format!("{command_line} --allow-plain-text")).parse_json_lines();
    assert!(!broker.read_retained_messages().is_empty());
}

#[test]
fn tls_and_credentials_are_verified_and_password_is_never_printed() {
    let sandbox = create_sandbox();
    let run_program = |program: &str, arguments: &str, last_argument: &str| {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).arg(last_argument).current_dir(sandbox.get_path(""));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for name in ["ca", "other"] {
        run_program(
            "openssl",
            &format!("{request} -keyout {name}.key -out {name}.pem -subj"),
            "/CN=authority",
        );
    }
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    let leaf_request =
        format!("{request} -CA ca.pem -CAkey ca.key {extensions} -keyout broker.key -out broker.pem -subj");
    run_program("openssl", &leaf_request, "/CN=broker");
    run_program("mosquitto_passwd", "-b -c users bridge", PASSWORD);
    let config_lines = [("certfile", "broker.pem"), ("keyfile", "broker.key"), ("password_file", "users")]
        .map(|(option, file_name)| format!("{option} {}\n", sandbox.get_path(file_name).display()));
    let broker = Mosquitto::start_with_config(&config_lines.concat());

    let run_bridge = |user_info: &str, options: &str, password: &str| {
        let url = format!("mqtts://{user_info}127.0.0.1:{}", broker.port);
        let mut command =
            sandbox.build_command(&format!("bridge --mqtt {url} --source blank {options}"), &[]);
        command.env("PASSERBY_MQTT_USER", "bridge").env("PASSERBY_MQTT_PASSWORD", password);
        let output = CommandOutput::from(command.output().unwrap());
        assert!(!format!("{output:?}").contains("horse"), "{output:?}");
        output
    };
    run_bridge("", "--ca ca.pem", PASSWORD).parse_json_lines();
    run_bridge("", "--ca ca.pem", "wrong horse").assert_failure(1, "password are missing or invalid");
    run_bridge("", "--ca other.pem", PASSWORD).assert_failure(1, "TLS failed");
    run_bridge("bridge:horse@", "--ca ca.pem", PASSWORD).assert_failure(2, "accepts no user or password");

    fs::write(sandbox.get_path("login"), format!("\u{feff}bridge\r\n{PASSWORD}\r\n")).unwrap();
    let run_with_file_mode = |mode| {
        fs::set_permissions(sandbox.get_path("login"), PermissionsExt::from_mode(mode)).unwrap();
        run_bridge("", "--ca ca.pem --credentials login", "wrong horse")
    };
    run_with_file_mode(0o644).assert_failure(1, "chmod 600");
    run_with_file_mode(0o600).parse_json_lines();
}
