//! Files that have no name until they are complete, so that no exit leaves a partial or temporary copy.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

use super::paths::resolve_path;

/// Read and write access for the owner only.
pub(crate) const PRIVATE_FILE_MODE: u32 = 0o600;

/// Creates a private file with no name in the temporary directory. The kernel frees it at any exit.
pub(crate) fn create_anonymous_file() -> io::Result<File> {
    create_anonymous_file_in(&std::env::temp_dir())
}

fn create_anonymous_file_in(directory: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(directory)?;
    // A file system with no modes, such as FAT, rejects the call.
    file.set_permissions(Permissions::from_mode(PRIVATE_FILE_MODE)).ok();
    Ok(file)
}

/// Returns the path at which a process that has inherited `file` can open it.
pub(crate) fn get_descriptor_path(file: &File) -> String {
    format!("/dev/fd/{}", file.as_raw_fd())
}

/// The next contents of a path. Dropping it leaves the path unchanged.
pub(crate) struct PendingFile {
    file: File,
    /// Has no symbolic links.
    path: PathBuf,
}

impl PendingFile {
    /// Starts a private file that will replace the one at `path`, or the target of a symbolic link there.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = resolve_path(path)?;
        Ok(Self { file: create_anonymous_file_in(get_directory(&path))?, path })
    }

    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// Publishes the file atomically. When this returns, its contents and its name survive a power loss.
    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        self.publish(true)?;
        File::open(get_directory(&self.path))?.sync_all()
    }

    /// Like [`Self::commit`], but without `fsync`.
    pub fn commit_unsynced(self) -> io::Result<()> {
        self.publish(false)
    }

    fn publish(&self, should_sync: bool) -> io::Result<()> {
        if self.link_to(&self.path).is_ok() {
            return Ok(());
        }
        // `linkat` cannot replace a file, so the complete file has a second name until the next system call.
        // That name is fixed, so that the next write removes one that a kill has left.
        let name = self.path.file_name().unwrap_or_default();
        let staging_name = OsString::from_iter([".".as_ref(), name, ".pending".as_ref()]);
        let staging_path = self.path.with_file_name(staging_name);
        fs::remove_file(&staging_path).ok();
        self.link_to(&staging_path)
            .or_else(|_| self.copy_to(&staging_path, should_sync))
            .and_then(|()| fs::rename(&staging_path, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&staging_path)))
    }

    /// Fails if `path` exists, or if the file system has no `O_TMPFILE`.
    fn link_to(&self, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, get_descriptor_path(&self.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn copy_to(&self, path: &Path, should_sync: bool) -> io::Result<()> {
        let mut copy = File::options().write(true).create_new(true).mode(PRIVATE_FILE_MODE).open(path)?;
        (&self.file).rewind()?;
        io::copy(&mut &self.file, &mut copy)?;
        if should_sync { copy.sync_all() } else { Ok(()) }
    }
}

fn get_directory(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn file_has_no_name_until_it_is_committed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("output");
        let count_entries = || directory.path().read_dir().unwrap().count();
        for (initial_count, contents) in [(0, "first"), (1, "second")] {
            let pending = PendingFile::create(&path).unwrap();
            pending.as_file().write_all(contents.as_bytes()).unwrap();
            assert_eq!(count_entries(), initial_count);
            pending.commit().unwrap();
            assert_eq!((count_entries(), fs::read_to_string(&path).unwrap()), (1, contents.into()));
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, PRIVATE_FILE_MODE);
        }
    }

    /// A file that was unlinked cannot be linked again, as on a file system without `O_TMPFILE`.
    #[test]
    fn unlinked_file_is_copied_over_a_stale_staging_file() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(".output.pending"), "stale").unwrap();
        let mut file = tempfile::NamedTempFile::new_in(&directory).unwrap().into_file();
        file.write_all(b"contents").unwrap();
        let path = directory.path().join("output");
        PendingFile { file, path: path.clone() }.commit().unwrap();
        assert_eq!(fs::read(path).unwrap(), b"contents");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
