//! The cameras' calibrations: the running means in RAM, and their snapshots in flash.
//!
//! A mean of few tracks is nearly a record of those people, and any exact mean gives one of its tracks to whoever
//! has the others. So a running mean never leaves RAM. After a boot or a deletion it is rebuilt from the camera's
//! [snapshot](Calibration::to_snapshot), or else from the model and the records that are in the gallery.

use heapless::Vec;
use zerocopy::byteorder::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::id::CameraId;
use crate::model::Model;
use crate::record::Record;
use crate::signature::Calibration;
use crate::store::{Error, Flash, MAX_CAMERAS, Store};

/// The number of a node's own tracks between two snapshots of a camera.
const SNAPSHOT_INTERVAL_TRACKS: u16 = 128;

/// A calibration as it is stored in flash and sent over the link.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct StoredCalibration {
    /// The id of the only model under which `calibration` is valid.
    pub model_id: U32,
    /// The statistics of the camera's embeddings.
    pub calibration: Calibration,
}

impl StoredCalibration {
    /// Returns the form that may be stored, if the mean has enough samples for one.
    pub fn to_snapshot(&self) -> Option<Self> {
        Some(Self { model_id: self.model_id, calibration: self.calibration.to_snapshot()? })
    }
}

/// A read-only view of every camera's calibration under one model.
pub struct Calibrations<'a> {
    means: &'a [RunningMean],
    model: Model<'a>,
}

impl<'a> Calibrations<'a> {
    pub fn get_model(&self) -> &Model<'a> {
        &self.model
    }

    /// Returns the node's calibration of `camera`, or the model's if the node has none.
    pub fn get_calibration(&self, camera: CameraId) -> &'a Calibration {
        let mean = self.means.iter().find(|mean| mean.camera == camera);
        mean.map_or_else(|| self.model.calibration(camera), |mean| &mean.calibration)
    }

    /// Iterates over the cameras that have a running mean.
    pub fn iter_cameras(&self) -> impl Iterator<Item = CameraId> {
        self.means.iter().map(|mean| mean.camera)
    }
}

struct RunningMean {
    camera: CameraId,
    calibration: Calibration,
    /// The node's own tracks since the last snapshot or rebuild.
    unsaved_count: u16,
}

/// The running mean of each camera, under the active model. A camera beyond [`MAX_CAMERAS`] has none.
pub struct CalibrationTable {
    means: Vec<RunningMean, MAX_CAMERAS>,
    /// False from the removal of a mean until [`Self::rebuild_means`].
    is_complete: bool,
}

impl CalibrationTable {
    /// All bytes of the value are zero.
    pub const fn new() -> Self {
        Self { means: Vec::new(), is_complete: false }
    }

    /// Busy while a rebuild is pending.
    pub fn get_calibrations<'a>(&'a self, model: Model<'a>) -> Result<Calibrations<'a>, Error> {
        self.is_complete.then_some(Calibrations { means: &self.means, model }).ok_or(Error::Busy)
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Removes every mean, so that it is rebuilt.
    pub fn invalidate_all(&mut self) {
        self.means.clear();
        self.is_complete = false;
    }

    /// Removes the means that have few enough samples to resemble one of them, so that they are rebuilt.
    pub fn invalidate_small_means(&mut self) {
        let is_small =
            |mean: &RunningMean| mean.calibration.get_sample_count() < Calibration::MIN_SNAPSHOT_SAMPLE_COUNT;
        while let Some(index) = self.means.iter().position(is_small) {
            self.means.swap_remove(index);
            self.is_complete = false;
        }
    }

    /// Creates the missing means: from a snapshot, or else from one record of each person in the gallery.
    pub fn rebuild_means(&mut self, model: &Model, store: &Store, flash: &impl Flash) -> Result<(), Error> {
        for (camera, stored) in iter_snapshots(model, store, flash)? {
            self.find_or_insert(camera, &stored.calibration);
        }
        let complete_count = self.means.len();
        for entry in store.iter_people(flash, 0)?.filter(|entry| !entry.is_extra_template()) {
            if let Some(record) = Record::parse(entry.get_record(), model)
                && self.means[..complete_count].iter().all(|mean| mean.camera != record.camera)
            {
                self.observe_record(model, &record, false);
            }
        }
        self.is_complete = true;
        Ok(())
    }

    /// Adds `record` to the mean of its camera. Only a track that `is_local` counts towards the next snapshot.
    pub fn observe_record(&mut self, model: &Model, record: &Record, is_local: bool) {
        if let Some(appearance) = record.appearance
            && let Some(mean) = self.find_or_insert(record.camera, model.calibration(record.camera))
        {
            mean.calibration.observe(&appearance.embedding);
            mean.unsaved_count = mean.unsaved_count.saturating_add(is_local.into());
        }
    }

    /// Writes one snapshot of the model `model_id`, if any is due.
    pub fn save_due_snapshot(
        &mut self,
        model_id: u32,
        store: &mut Store,
        flash: &mut impl Flash,
    ) -> Result<(), Error> {
        if let Some(mean) = self.means.iter_mut().find(|mean| mean.unsaved_count >= SNAPSHOT_INTERVAL_TRACKS)
            && let Some(calibration) = mean.calibration.to_snapshot()
        {
            let snapshot = StoredCalibration { model_id: model_id.into(), calibration };
            match write_snapshot(store, flash, mean.camera, &snapshot, false) {
                // A retry cannot succeed on a full table.
                Ok(()) | Err(Error::CalibrationTableFull) => mean.unsaved_count = 0,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.means.iter().any(|mean| mean.unsaved_count >= SNAPSHOT_INTERVAL_TRACKS)
    }

    /// Writes `snapshot`, and restarts the mean of `camera` from it.
    pub fn import_snapshot(
        &mut self,
        store: &mut Store,
        flash: &mut impl Flash,
        camera: CameraId,
        snapshot: &StoredCalibration,
        is_replica: bool,
    ) -> Result<(), Error> {
        write_snapshot(store, flash, camera, snapshot, is_replica)?;
        if let Some(mean) = self.find_or_insert(camera, &snapshot.calibration) {
            (mean.calibration, mean.unsaved_count) = (snapshot.calibration.clone(), 0);
        }
        Ok(())
    }

    /// Returns the mean of `camera`, which starts from `initial` if it is new. Returns `None` if the table is full.
    #[inline(never)]
    fn find_or_insert(&mut self, camera: CameraId, initial: &Calibration) -> Option<&mut RunningMean> {
        if self.means.iter().all(|mean| mean.camera != camera) {
            self.means.push(RunningMean { camera, calibration: initial.clone(), unsaved_count: 0 }).ok()?;
        }
        self.means.iter_mut().find(|mean| mean.camera == camera)
    }
}

/// Iterates over the stored snapshots of `model`, each with its camera.
pub fn iter_snapshots<'f>(
    model: &Model,
    store: &Store,
    flash: &'f impl Flash,
) -> Result<impl Iterator<Item = (CameraId, &'f StoredCalibration)>, Error> {
    let model_id = model.get_id();
    Ok((store.iter_calibrations(flash)?)
        .filter_map(|(camera, bytes)| Some((camera, StoredCalibration::ref_from_bytes(bytes).ok()?)))
        .filter(move |(_, stored)| stored.model_id == model_id))
}

/// Replaces the exact means that format version 1 stored with their snapshots, removes those that have none, and
/// starts the purge of their bytes. After an error, call it again when the flash is idle.
pub fn replace_exact_means(store: &mut Store, flash: &mut impl Flash) -> Result<(), Error> {
    loop {
        let exact_mean = store.iter_calibrations(flash)?.find_map(|(camera, bytes)| {
            let snapshot =
                StoredCalibration::ref_from_bytes(bytes).ok().and_then(StoredCalibration::to_snapshot);
            (snapshot.as_ref().map(IntoBytes::as_bytes) != Some(bytes)).then_some((camera, snapshot))
        });
        let Some((camera, snapshot)) = exact_mean else { return Ok(()) };
        // The purge is written first, so that no power cut leaves a replaced mean without one.
        store.begin_purge(flash)?;
        store.set_calibration(flash, camera, snapshot.as_ref().map_or(&[], IntoBytes::as_bytes), false)?;
    }
}

/// Writes `snapshot`. If the table is full, it first evicts a calibration of another model.
fn write_snapshot(
    store: &mut Store,
    flash: &mut impl Flash,
    camera: CameraId,
    snapshot: &StoredCalibration,
    is_replica: bool,
) -> Result<(), Error> {
    loop {
        match store.set_calibration(flash, camera, snapshot.as_bytes(), is_replica) {
            Err(Error::CalibrationTableFull) => {}
            result => return result,
        }
        let is_stale = |(_, bytes): &(CameraId, &[u8])| !bytes.starts_with(snapshot.model_id.as_bytes());
        let (stale_camera, _) =
            store.iter_calibrations(flash)?.find(is_stale).ok_or(Error::CalibrationTableFull)?;
        store.set_calibration(flash, stale_camera, &[], false)?;
    }
}
