//! Detects an output that would overwrite an input or another output, by any path or link.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Linux's limit on the symbolic links in one path.
const MAX_LINK_COUNT: usize = 40;

/// Equal for any two paths of one file.
#[derive(PartialEq, Eq, Hash)]
enum FileIdentity {
    Existing {
        device: u64,
        inode: u64,
    },
    /// The resolved path of a file that does not exist yet.
    Planned(PathBuf),
}

impl From<Metadata> for FileIdentity {
    fn from(metadata: Metadata) -> Self {
        Self::Existing { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The files that one command reads and writes.
#[derive(Default)]
pub(crate) struct FileUsage {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
}

impl FileUsage {
    pub fn with_inputs(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.inputs.extend(paths.into_iter().map(Into::into));
        self
    }

    /// A directory in `paths` stands for itself, not for its contents.
    pub fn with_outputs(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.outputs.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Fails if an output is the same file as an input or another output. Devices and pipes are exempt.
    pub fn check_conflicts(&self) -> Result<()> {
        let mut outputs = HashMap::new();
        for path in &self.outputs {
            let identity =
                identify_output(path).with_context(|| format!("cannot write {}", path.display()))?;
            if let Some(other_path) = identity.and_then(|identity| outputs.insert(identity, path)) {
                bail!("the outputs {} and {} are the same file", other_path.display(), path.display());
            }
        }
        // Every input exists, so only an existing output needs a comparison with them.
        if outputs.keys().any(|identity| matches!(identity, FileIdentity::Existing { .. })) {
            for input in &self.inputs {
                if let Some(output) = input.metadata().ok().and_then(|metadata| outputs.get(&metadata.into()))
                {
                    bail!("the output {} would overwrite the input {}", output.display(), input.display());
                }
            }
        }
        Ok(())
    }
}

/// Returns `None` for a device or a pipe.
fn identify_output(path: &Path) -> io::Result<Option<FileIdentity>> {
    let resolved_path = resolve_path(path)?;
    Ok(match path.metadata().or_else(|_| resolved_path.metadata()) {
        Ok(metadata) => (metadata.is_file() || metadata.is_dir()).then(|| metadata.into()),
        Err(_) => Some(FileIdentity::Planned(resolved_path)),
    })
}

/// Like [`Path::canonicalize`], but neither `path` nor the target of a symbolic link in it needs to exist.
pub(super) fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let mut resolved_path = PathBuf::new();
    push_resolved(&mut resolved_path, &std::path::absolute(path)?, &mut 0)?;
    Ok(resolved_path)
}

fn push_resolved(resolved_path: &mut PathBuf, path: &Path, link_count: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved_path.pop()),
            _ => resolved_path.push(component),
        }
        if let Ok(target) = resolved_path.read_link() {
            *link_count += 1;
            if *link_count > MAX_LINK_COUNT {
                return Err(rustix::io::Errno::LOOP.into());
            }
            resolved_path.pop();
            push_resolved(resolved_path, &target, link_count)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn conflict_is_detected_through_any_path() {
        let directory = tempfile::tempdir().unwrap();
        let get_path = |name: &&str| directory.path().join(name);
        fs::write(get_path(&"input"), "").unwrap();
        fs::hard_link(get_path(&"input"), get_path(&"hard")).unwrap();
        for (target, link) in [("input", "soft"), (".", "here"), ("planned", "dangling"), ("cycle", "cycle")]
        {
            symlink(target, get_path(&link)).unwrap();
        }
        let check_outputs = |names: &[&str]| {
            let usage = FileUsage::default().with_inputs([get_path(&"input")]);
            usage
                .with_outputs(names.iter().map(get_path))
                .check_conflicts()
                .map_err(|error| format!("{error:#}"))
        };
        for name in ["input", "./input", "hard", "soft", "here/here/soft", "missing/../input"] {
            assert!(check_outputs(&[name]).unwrap_err().contains("would overwrite the input"), "{name}");
        }
        for name in ["planned", "dangling", "here/planned", "missing/../dangling"] {
            assert!(check_outputs(&["planned", name]).unwrap_err().contains("are the same file"), "{name}");
        }
        assert!(check_outputs(&["cycle"]).unwrap_err().contains("symbolic links"));
        assert_eq!(check_outputs(&["planned", "missing/planned", "/dev/null", "/dev/null"]), Ok(()));
    }
}
