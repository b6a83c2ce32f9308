//! Matches one camera's people against another's.
//!
//! A camera that has no calibration in the model is first calibrated on all of its people, in name order.

use anyhow::{Result, ensure};
use passerby_core::id::{CameraId, PersonId};
use passerby_core::protocol::Request;
use passerby_core::rank::{Candidate, Probe, Tally};
use passerby_core::record::{self, Record, RecordBytes, camera_id};
use rayon::prelude::*;

use crate::dataset::{Dataset, Track};
use crate::device::Client;
use crate::io::{ModelFile, progress};
use crate::train::{extract_record, parse_record};

/// The number of probes that are ranked before their results are delivered, which bounds the buffered results.
const BATCH_SIZE: usize = 256;

/// One probe's ranking. People are indices into the gallery's [`Dataset::people`].
pub struct IndexRanking {
    /// The best candidates, best first.
    pub candidates: Vec<Candidate<usize>>,
    /// The best candidate, if its score exceeds the model's threshold.
    pub identified: Option<usize>,
}

/// Two single-camera data sets, as [`Dataset::open_camera`] returns them, and the matching parameters.
pub struct Matcher<'a> {
    /// The known people.
    pub gallery: &'a Dataset,
    /// The people to identify.
    pub probes: &'a Dataset,
    pub model: &'a ModelFile,
    /// The maximum length of [`IndexRanking::candidates`].
    pub max_candidate_count: usize,
}

impl Matcher<'_> {
    /// Calls `on_ranking` with each probe's index and ranking, in order.
    ///
    /// The results equal a node's, but the gallery may be of any size.
    pub fn match_on_host(&self, mut on_ranking: impl FnMut(usize, IndexRanking) -> Result<()>) -> Result<()> {
        let model = self.model.as_model();
        let cameras = [self.gallery, self.probes].map(group_by_person);
        let progress_bar = progress::create_bar("describing", cameras[0].1.len() + cameras[1].1.len());
        let [gallery_records, probe_records] = cameras.each_ref().map(|(camera, person_tracks)| {
            let records = person_tracks.par_iter().map(|tracks| extract_record(tracks, *camera, &model));
            records.inspect(|_| progress_bar.inc(1)).collect::<Result<Vec<RecordBytes>>>()
        });
        let mut records = [gallery_records?, probe_records?];
        drop(progress_bar);

        let calibrations = cameras.each_ref().map(|&(camera, _)| {
            let mut calibration = model.calibration(camera).clone();
            if model.find_trained_calibration(camera).is_none() {
                let all_records = records.iter().flatten().map(|bytes| parse_record(bytes, &model).0);
                all_records
                    .filter(|record| record.camera == camera)
                    .filter_map(|record| record.appearance)
                    .for_each(|appearance| calibration.observe(&appearance.embedding));
            }
            calibration
        });
        for (records, calibration) in records.iter_mut().zip(&calibrations) {
            records.par_iter_mut().for_each(|bytes| record::settle(bytes, &model, calibration));
        }

        let ([gallery_records, probe_records], [gallery_calibration, probe_calibration]) =
            (&records, &calibrations);
        let gallery: Vec<Record> =
            gallery_records.iter().map(|bytes| parse_record(bytes, &model).0).collect();
        let rank_probe = |bytes: &RecordBytes| {
            let probe = Probe::new(&model, parse_record(bytes, &model).0, probe_calibration);
            let score_entry =
                |(person, record)| Candidate { score: probe.score(record, gallery_calibration), person };
            let mut candidates: Vec<_> = gallery.iter().enumerate().map(score_entry).collect();
            let identified = Tally::from_iter(candidates.iter().copied()).named(&model);
            if self.max_candidate_count < candidates.len() {
                candidates.select_nth_unstable(self.max_candidate_count);
                candidates = candidates[..self.max_candidate_count].to_vec();
            }
            candidates.sort_unstable();
            IndexRanking { candidates, identified }
        };
        let progress_bar = progress::create_bar("ranking", probe_records.len());
        for (batch, first_index) in probe_records.chunks(BATCH_SIZE).zip((0..).step_by(BATCH_SIZE)) {
            let rankings: Vec<_> = batch.par_iter().map(rank_probe).collect();
            progress_bar.suspend(|| {
                (first_index..).zip(rankings).try_for_each(|(index, ranking)| on_ranking(index, ranking))
            })?;
            progress_bar.inc(batch.len() as u64);
        }
        Ok(())
    }

    /// As [`Self::match_on_host`], with all computation on `node`. Its feed must be started and
    /// its gallery empty.
    pub fn match_on_node(
        &self,
        node: &mut Client,
        mut on_ranking: impl FnMut(usize, IndexRanking) -> Result<()>,
    ) -> Result<()> {
        let (capacity, gallery_size) = (node.get_status()?.capacity, self.gallery.people.len());
        ensure!(
            gallery_size <= capacity.into(),
            "the gallery has {gallery_size} people, but this node's capacity is {capacity}; \
             `--node host` has no limit"
        );
        node.load_model(self.model.as_bytes(), false)?;

        let progress_bar = progress::create_bar("matching", gallery_size + 2 * self.probes.people.len());
        let mut extract_records = |dataset| -> Result<Vec<Vec<u8>>> {
            let (camera, person_tracks) = group_by_person(dataset);
            let needs_calibration = self.model.as_model().find_trained_calibration(camera).is_none();
            let describe_person = |tracks| {
                let record = node.describe_tracks(tracks, camera)?;
                if needs_calibration {
                    node.send_request(Request::Observe { record: &record })?;
                }
                progress_bar.inc(1);
                Ok(record)
            };
            person_tracks.into_iter().map(describe_person).collect()
        };
        let (gallery_records, probe_records) =
            (extract_records(self.gallery)?, extract_records(self.probes)?);

        // People are enrolled under their index, so the node's limit on name length does not apply. A node
        // allocates ids in ascending order, so it breaks ties as the host does.
        let enrol_record = |(index, record): (usize, &Vec<u8>)| node.enrol_person(&index.to_string(), record);
        let person_ids = gallery_records.iter().enumerate().map(enrol_record).collect::<Result<Vec<_>>>()?;
        let find_index = |id: PersonId| person_ids.partition_point(|&other| other < id);
        for (probe_index, record) in probe_records.iter().enumerate() {
            let ranking = node.rank_record(record, self.max_candidate_count)?;
            let candidates = ranking
                .candidates
                .into_iter()
                .map(|Candidate { score, person }| Candidate { score, person: find_index(person) })
                .collect();
            let identified = ranking.matched_id.map(find_index);
            progress_bar.suspend(|| on_ranking(probe_index, IndexRanking { candidates, identified }))?;
            progress_bar.inc(1);
        }
        Ok(())
    }
}

/// Returns the camera id of a single-camera `dataset`, and its tracks grouped by person.
fn group_by_person(dataset: &Dataset) -> (CameraId, Vec<&[Track]>) {
    let camera = camera_id(dataset.cameras.first().map_or("", String::as_str));
    (camera, dataset.tracks.chunk_by(|a, b| a.person_index == b.person_index).collect())
}
