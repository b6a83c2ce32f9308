//! Runs the `passerby` command as a child process.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// Creates a command for the binary under test, with no arguments.
pub fn create_command() -> Command {
    let program = std::env::var_os("CARGO_BIN_EXE_passerby-under-test")
        .expect("`cargo test` and `cargo bench` set CARGO_BIN_EXE_passerby-under-test");
    let mut command = Command::new(program);
    command.env_remove("RUST_BACKTRACE");
    command
}

/// The exit code and output of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8(bytes).expect("the output is UTF-8"));
        Self { exit_code: output.status.code(), stdout, stderr }
    }
}

impl CommandOutput {
    /// Asserts that the command succeeded, and parses each line of `stdout` as JSON.
    #[track_caller]
    pub fn parse_json_lines(&self) -> Vec<Value> {
        assert_eq!(self.exit_code, Some(0), "{self:#?}");
        self.stdout.lines().map(|line| serde_json::from_str(line).expect("each line is JSON")).collect()
    }

    /// Asserts that the command succeeded, and parses the only line of `stdout` as JSON.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        let [value] = self.parse_json_lines().try_into().expect("stdout has exactly one line");
        value
    }

    /// Asserts that the command exited with `exit_code`, and that `stderr` contains `expected_message`.
    #[track_caller]
    pub fn assert_failure(&self, exit_code: i32, expected_message: &str) {
        assert!(
            self.exit_code == Some(exit_code) && self.stderr.contains(expected_message),
            "expected exit code {exit_code} and {expected_message:?} in {self:#?}"
        );
    }
}

/// A temporary directory that is the working, configuration and temporary directory of its commands.
pub struct Sandbox(TempDir);

impl Sandbox {
    /// Creates an empty sandbox. Its path contains a space and a comma, to expose quoting errors.
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("passerby test, ").tempdir();
        Self(directory.expect("a temporary directory can be created"))
    }

    /// Returns the absolute path of `name` in the sandbox.
    pub fn get_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Builds `passerby --json` with the whitespace-separated arguments in `line`. Each argument `{}` is
    /// replaced by the next of `values`.
    pub fn build_command(&self, line: &str, values: &[&dyn AsRef<OsStr>]) -> Command {
        let mut values = values.iter();
        let arguments = line.split_whitespace().map(|argument| match argument {
            "{}" => values.next().expect("`values` has an item for each placeholder").as_ref(),
            _ => OsStr::new(argument),
        });
        let mut command = create_command();
        command.arg("--json").args(arguments).current_dir(self.0.path());
        command.env("XDG_CONFIG_HOME", self.get_path("config")).env("TMPDIR", self.0.path());
        command
    }

    /// Runs [`Self::build_command`] to completion.
    pub fn run_command_with(&self, line: &str, values: &[&dyn AsRef<OsStr>]) -> CommandOutput {
        self.build_command(line, values).output().expect("the command starts").into()
    }

    /// Runs a `line` that has no placeholders to completion.
    pub fn run_command(&self, line: &str) -> CommandOutput {
        self.run_command_with(line, &[])
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}
