//! Opens a track list as a data set.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::rows::{MissingHeader, Row, parse_rows};
use super::{TRACK_LIST_FILE_NAME, format_camera_directory};
use crate::dataset::index::{Dataset, DatasetBuilder, Layout};
use crate::io::files;
use crate::media::directory::Directory;

/// About two million rows.
const MAX_FILE_BYTES: usize = 256 << 20;

/// A row, and its images in chronological order.
type ListedTrack = (Row, Vec<PathBuf>);

/// Opens the track list at `list_path`. Every row must have an image.
pub(in crate::dataset) fn open_file(list_path: &Path) -> Result<Dataset> {
    let tracks = read_tracks(list_path)?;
    if let Some((Row { timing, path, .. }, _)) = tracks.iter().find(|(_, images)| images.is_empty()) {
        bail!(
            "data row {} of {} has no images at {path:?}; a path is an image or a directory of frames, relative \
             to the list",
            timing.track_id,
            list_path.display()
        );
    }
    Ok(build_dataset(list_path, tracks, DatasetBuilder::default()))
}

/// Opens the track list in `root`, and skips the rows whose images were deleted.
///
/// Returns `None` if `root` has no list. It also does, with a message in `warnings`, if the file is not a list,
/// or if saved tracks were renamed or added: their directories are then the data set.
pub(in crate::dataset) fn open_directory(
    root: &Directory,
    warnings: &mut Vec<String>,
) -> Result<Option<Dataset>> {
    let list_path = root.path.join(TRACK_LIST_FILE_NAME);
    if !list_path.is_file() {
        return Ok(None);
    }
    let tracks = match read_tracks(&list_path) {
        Err(error) if error.is::<MissingHeader>() => {
            warnings.push(format!("{error:#}"));
            return Ok(None);
        }
        result => result?,
    };
    let is_saved_track = |(row, _): &ListedTrack| {
        row.person.is_empty() && Path::new(&row.path).starts_with(format_camera_directory(&row.camera))
    };
    if tracks.iter().all(is_saved_track) {
        let listed_images: HashSet<_> = tracks.iter().flat_map(|(_, images)| images).collect();
        let mut images = root.subdirectories.iter().flat_map(Directory::list_images);
        if let Some(unlisted_image) = images.find(|image| !listed_images.contains(image)) {
            warnings.push(format!(
                "read the directories, which have no times, because {} does not list {}",
                list_path.display(),
                unlisted_image.display()
            ));
            return Ok(None);
        }
    }
    let (tracks, deleted_tracks): (Vec<_>, Vec<_>) =
        tracks.into_iter().partition(|(_, images)| !images.is_empty());
    let mut builder = DatasetBuilder::default();
    builder.warn_skipped(
        "rows with no images",
        &Vec::from_iter(deleted_tracks.iter().map(|(row, _)| &row.path)),
    );
    Ok(Some(build_dataset(&list_path, tracks, builder)))
}

fn read_tracks(list_path: &Path) -> Result<Vec<ListedTrack>> {
    let text = files::read_text(list_path, "track list", MAX_FILE_BYTES)?;
    let rows =
        parse_rows(&text).with_context(|| format!("cannot read the track list {}", list_path.display()))?;
    let directory = list_path.parent().unwrap_or(list_path);
    let tracks = rows.into_par_iter().map(|row| Ok((list_images(directory, &row.path)?, row)));
    // Collecting in two steps reports the first error in the file, whichever thread fails first.
    let tracks: Vec<Result<_>> = tracks.collect();
    tracks.into_iter().map(|track| track.map(|(images, row)| (row, images))).collect()
}

/// Returns the still or the frames at `relative_path`, or no images if it does not exist.
fn list_images(directory: &Path, relative_path: &str) -> Result<Vec<PathBuf>> {
    let windows_path = relative_path.replace('\\', "/");
    let path = [relative_path, &windows_path]
        .into_iter()
        .map(|path| directory.join(path))
        .find(|path| path.exists());
    let Some(path) = path else { return Ok(Vec::new()) };
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let track = Directory::scan(&path, 1)?;
    ensure!(
        track.iter_image_directories().next().is_none(),
        "{} holds directories of images; expected the frames of one track",
        path.display()
    );
    Ok(track.images)
}

fn build_dataset(list_path: &Path, tracks: Vec<ListedTrack>, mut builder: DatasetBuilder) -> Dataset {
    let unlabelled_count = tracks.iter().filter(|(row, _)| row.person.is_empty()).count();
    let is_labelled = unlabelled_count < tracks.len();
    if is_labelled && unlabelled_count > 0 {
        builder
            .warnings
            .push(format!("rows with no person, each read as a different one: {unlabelled_count}"));
    }
    builder.input_paths.push(list_path.into());
    for (Row { camera, person, timing, .. }, images) in tracks {
        let row_name = format!("row {}", timing.track_id);
        let (person, track_name) =
            if person.is_empty() { (row_name, String::new()) } else { (person, row_name) };
        builder.input_paths.extend(images.iter().cloned());
        builder.add_track(&camera, &person, &track_name, images).timing = Some(timing);
    }
    Dataset { is_labelled, ..builder.build(Layout::TrackList, list_path) }
}
