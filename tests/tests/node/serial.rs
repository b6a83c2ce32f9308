//! The serial-port transport, through a pseudo-terminal on QEMU's UART.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Stdio;

use passerby::dataset::Dataset;
use passerby::device::transport::Emulator;
use passerby::media::CameraFrame;
use passerby_core::protocol::shared_memory::{
    FRAMES_PROCESSED_OFFSET, FRAMES_WRITTEN_OFFSET, SENSOR_FRAME_OFFSET,
};
use passerby_tests::footage::{create_scene, generate_tracks};
use passerby_tests::{CommandOutput, Sandbox, VirtualSerialPort, wait_until};

/// An emulated node on a serial port, with a simulated sensor.
struct EmulatedCamera {
    port: VirtualSerialPort,
    shared_memory: File,
    frame_count: u32,
}

impl EmulatedCamera {
    fn new() -> Self {
        let emulator = Emulator::start(None, false).unwrap();
        let shared_memory = emulator.get_shared_memory().try_clone().unwrap();
        Self { port: VirtualSerialPort::attach(emulator), shared_memory, frame_count: 0 }
    }

    /// Writes `frame` to the sensor, and waits until the node has processed it.
    fn capture_frame(&mut self, frame: &CameraFrame) {
        self.frame_count += 1;
        self.shared_memory.write_all_at(frame.as_bytes(), SENSOR_FRAME_OFFSET as u64).unwrap();
        self.shared_memory
            .write_all_at(&self.frame_count.to_le_bytes(), FRAMES_WRITTEN_OFFSET as u64)
            .unwrap();
        wait_until("the node has processed the frame", || {
            let mut processed_count = [0; 4];
            self.shared_memory.read_exact_at(&mut processed_count, FRAMES_PROCESSED_OFFSET as u64).unwrap();
            (u32::from_le_bytes(processed_count) == self.frame_count).then_some(())
        });
    }
}

#[test]
fn first_host_pairs_and_other_hosts_are_rejected() {
    let (camera, paired_host, other_host) = (EmulatedCamera::new(), Sandbox::new(), Sandbox::new());
    let run_on_node = |host: &Sandbox, line: &str| host.run_command_with(line, &[&camera.port.path]);
    generate_tracks(50..52, 2).save_images(paired_host.get_path("data")).unwrap();
    run_on_node(&paired_host, "gallery enroll data/cam1 --node {}").parse_json();

    let info = run_on_node(&paired_host, "info --node {}").parse_json();
    let key_path =
        paired_host.get_path(format!("config/passerby/{}.key", info["node"]["node"].as_str().unwrap()));
    assert_eq!(key_path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(info["node"]["people"], 2);
    run_on_node(&other_host, "gallery list --node {}").assert_failure(1, "paired with another host");

    // `match` sends its pixels over the link, and does not use or change the node's own gallery.
    let expected = paired_host.run_command("match --gallery data/cam1 --probe data/cam2").parse_json_lines();
    let actual = run_on_node(&paired_host, "match --gallery data/cam1 --probe data/cam2 --node {}");
    assert_eq!(actual.parse_json_lines(), expected);
    assert_eq!(run_on_node(&paired_host, "info --node {}").parse_json()["node"]["people"], 2);

    std::fs::set_permissions(&key_path, PermissionsExt::from_mode(0o644)).unwrap();
    run_on_node(&paired_host, "info --node {}").assert_failure(1, "chmod 600");
}

#[test]
fn snapshot_equals_the_camera_frame() {
    let (mut camera, sandbox, frame) =
        (EmulatedCamera::new(), Sandbox::new(), create_scene(&[50]).render_frame(60));
    sandbox.run_command_with("snapshot --node {}", &[&camera.port.path]).assert_failure(1, "no image sensor");
    camera.capture_frame(&frame);
    let mut command = sandbox.build_command("snapshot -o aim.png --node {}", &[&camera.port.path]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        camera.capture_frame(&frame);
    }
    CommandOutput::from(child.wait_with_output().unwrap()).parse_json();
    assert!(image::open(sandbox.get_path("aim.png")).unwrap().to_rgb8() == frame.to_image());
}

#[test]
fn camera_matches_without_a_host_and_then_streams_crops_to_its_paired_host() {
    let (mut camera, sandbox, scene) = (EmulatedCamera::new(), Sandbox::new(), create_scene(&[50]));
    let capture_scene = |camera: &mut EmulatedCamera| {
        scene.to_source().for_each(|frame| camera.capture_frame(&frame.unwrap()))
    };
    capture_scene(&mut camera);

    let mut command =
        sandbox.build_command("run --camera door --save-tracks saved --node {}", &[&camera.port.path]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
    assert_eq!(events.next().unwrap()["new"], true);
    capture_scene(&mut camera);
    assert_eq!(events.next().unwrap()["camera"], "door");
    child.kill().unwrap();
    child.wait().unwrap();

    let dataset = Dataset::open(sandbox.get_path("saved")).unwrap();
    assert_eq!(dataset.cameras, ["door"]);
    assert!(dataset.tracks.iter().any(|track| track.get_frame_count() >= 20), "{dataset:?}");
}
