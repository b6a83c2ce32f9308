//! Every output is private, overwrites no input, and leaves no temporary file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use passerby::io::ModelFile;
use passerby_tests::{CommandOutput, Sandbox, footage, wait_until};

/// Creates `frames`, the data set `data`, `site.model`, `events.jsonl`, and the state directory `state`.
fn create_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    footage::save_frames(&footage::create_scene(&[50]), &sandbox.get_path("frames"));
    footage::generate_tracks(0..8, 1).save_images(sandbox.get_path("data")).unwrap();
    fs::write(sandbox.get_path("site.model"), ModelFile::built_in().as_bytes()).unwrap();
    let output = sandbox.run_command("run --source frames --state state");
    fs::write(sandbox.get_path("events.jsonl"), output.parse_json().to_string()).unwrap();
    sandbox
}

/// Lists the files and directories under `directory`, at every depth.
fn list_paths(directory: &Path) -> Vec<PathBuf> {
    let children = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    children.flat_map(|path| list_paths(&path).into_iter().chain([path])).collect()
}

#[test]
fn outputs_are_private_under_any_umask() {
    let sandbox = create_inputs();
    let initial_paths = list_paths(&sandbox.get_path(""));
    for line in [
        "run --source frames --state new/state --mot rows.txt --annotate seen.mkv --save-tracks new/saved",
        "gallery export people.gallery --state state",
        "train data --method spatiogram -o new.model",
        "eval data --method spatiogram --max-splits 1 --report page.html --export matrices",
        "journeys events.jsonl",
        "site-key",
    ] {
        let command = sandbox.build_command(line, &[]);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"umask 0 && exec "$@""#, "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        CommandOutput::from(shell.current_dir(sandbox.get_path("")).output().unwrap()).parse_json_lines();
    }
    let mut new_paths = list_paths(&sandbox.get_path(""));
    new_paths.retain(|path| !initial_paths.contains(path));
    assert!(new_paths.len() > 40);
    for path in new_paths {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn output_never_overwrites_an_input() {
    let sandbox = create_inputs();
    sandbox.run_command("run --source frames --annotate video.mp4").parse_json();
    sandbox.run_command("site-key").parse_json();
    fs::write(sandbox.get_path("video.gt.txt"), "1,1,0,0,9,9\n2,1,0,0,9,9\n").unwrap();
    fs::write(sandbox.get_path("splits.json"), r#"{"train":["walker_1"],"test":["walker_2"]}"#).unwrap();
    fs::create_dir(sandbox.get_path("out")).unwrap();
    for (target, link) in [("video.mp4", "hard.mp4"), ("events.jsonl", "out/report.html")] {
        fs::hard_link(sandbox.get_path(target), sandbox.get_path(link)).unwrap();
    }
    let key_path =
        list_paths(&sandbox.get_path("state")).into_iter().find(|path| path.extension().unwrap() == "key");
    for (target, link) in [
        (sandbox.get_path("video.mp4"), "soft.mp4"),
        (sandbox.get_path("splits.json"), "out/index.json"),
        (key_path.unwrap(), "key"),
    ] {
        symlink(target, sandbox.get_path(link)).unwrap();
    }
    let read_files =
        || Vec::from_iter(list_paths(&sandbox.get_path("")).iter().map(|path| fs::read(path).ok()));
    let initial_files = read_files();
    for line in [
        "run --source video.mp4 --annotate video.mp4",
        "run --source video.mp4 --annotate soft.mp4",
        "run --source soft.mp4 --mot hard.mp4",
        "run --source frames --mot data/../frames/7.bmp",
        "run --source frames --model site.model --mot site.model",
        "run --source frames --state state --mot key",
        "gallery export key --state state",
        "gallery export config/passerby/site.key --state state",
        "train data -o data/cam2/walker_3/0001.png",
        "eval data --report data/cam1/walker_1/0001.png",
        "eval data --splits splits.json --report splits.json",
        "eval data --splits splits.json --export out",
        "journeys events.jsonl -o out",
    ] {
        sandbox.run_command(line).assert_failure(2, "would overwrite the input");
    }
    for line in [
        "run --source frames --mot new.mp4 --annotate ./new.mp4",
        "run --source frames --state new --mot new/flash.bin",
        "run --source frames --save-tracks new --mot new",
        "gallery export state/flash.bin --state state",
        "eval data --export new --report new/index.json",
    ] {
        sandbox.run_command(line).assert_failure(2, "are the same file");
    }
    let mut command = sandbox.build_command("run --source frames --mot events.jsonl", &[]);
    command.stdout(fs::File::options().append(true).open(sandbox.get_path("events.jsonl")).unwrap());
    CommandOutput::from(command.output().unwrap()).assert_failure(2, "are the same file");
    assert!(read_files() == initial_files);

    // A file in an input directory that is not itself an input can be replaced.
    for _ in 0..2 {
        sandbox.run_command("run --source frames --mot frames/rows.txt").parse_json();
    }
}

#[test]
fn kill_during_startup_or_encoding_leaves_no_file() {
    let sandbox = create_inputs();
    // This emulator never responds, so the command is killed while it starts.
    let program_path = sandbox.get_path("emulator");
    fs::write(&program_path, "#!/bin/sh\necho started > \"$TMPDIR/marker\"\nexec cat > /dev/null\n").unwrap();
    fs::set_permissions(&program_path, PermissionsExt::from_mode(0o755)).unwrap();
    fs::write(sandbox.get_path("marker"), "").unwrap();
    // Opening this frame blocks, so the command is killed after it has encoded the frames before it.
    let fifo_path = sandbox.get_path("frames/50a.bmp");
    assert!(Command::new("mkfifo").arg(&fifo_path).status().unwrap().success());
    let initial_paths = list_paths(&sandbox.get_path(""));

    let mut command = sandbox.build_command("gallery list --state state --node qemu", &[]);
    let mut child = command.env("PASSERBY_QEMU", program_path).spawn().unwrap();
    wait_until("the emulator has started", || fs::read(sandbox.get_path("marker")).unwrap().pop());
    child.kill().unwrap();
    child.wait().unwrap();

    let mut command = sandbox.build_command("run --source frames --annotate seen.mp4 --mot rows.txt", &[]);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let _fifo = fs::File::options().write(true).open(fifo_path).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(list_paths(&sandbox.get_path("")), initial_paths);
}

#[test]
fn reading_or_erasing_creates_no_state() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.get_path("empty")).unwrap();
    for command in
        ["gallery list", "gallery clear", "gallery forget Ada", "gallery export file", "info", "configure"]
    {
        for directory in ["typo", "empty"] {
            let output = sandbox.run_command(&format!("{command} --state {directory}"));
            output.assert_failure(1, "is not a node's state directory");
        }
    }
    assert_eq!(list_paths(&sandbox.get_path("")), [sandbox.get_path("empty")]);
}
