//! Runs a flash programming tool and captures its output.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};

/// The number of trailing output lines that an error message includes.
const ERROR_LINE_COUNT: usize = 3;

/// The tool is not installed or detects no board, so the caller may try another tool.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ToolUnavailable(pub String);

/// The output and exit status of a tool.
pub struct ToolOutput {
    pub stdout: String,
    /// Standard output, followed by standard error.
    pub combined: String,
    pub is_success: bool,
}

impl ToolOutput {
    /// Returns an error with the last lines of the output, which state the cause.
    pub fn to_error(&self) -> anyhow::Error {
        let lines: Vec<_> =
            self.combined.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        anyhow!("{}", lines[lines.len().saturating_sub(ERROR_LINE_COUNT)..].join("\n"))
    }

    pub fn check_success(self) -> Result<Self> {
        if self.is_success { Ok(self) } else { Err(self.to_error()) }
    }
}

/// Runs `program` to completion. If it is not installed, returns [`ToolUnavailable`] with `install_hint`.
pub fn run_tool(program: &str, install_hint: &str, arguments: &[&str]) -> Result<ToolOutput> {
    let output = match Command::new(program).args(arguments).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(ToolUnavailable(format!("{program} is not installed: {install_hint}")))
        }
        result => result.with_context(|| format!("cannot start {program}"))?,
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let combined = format!("{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(ToolOutput { stdout, combined, is_success: output.status.success() })
}
