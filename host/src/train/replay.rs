//! Runs the node's linking over embedded tracks, with the gallery in memory.

use std::collections::BTreeMap;

use passerby_core::id::{CameraId, PersonId, TrackId};
use passerby_core::link::{
    Decision, ImpostorMonitor, Linker, ProbeTrack, ScoredEntry, Sighting, merge_centroid,
};
use passerby_core::model::linking::LinkModel;
use passerby_core::signature::{Appearance, Calibration, Embedding, Metric, Query};

/// The number of identities on a node.
const GALLERY_CAPACITY: usize = 2048;

/// One row of a track list, embedded.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddedTrack {
    /// Uncentred.
    pub embedding: Embedding,
    /// The time of its first frame.
    pub start_ms: u64,
    /// Its camera, and the time of its last frame.
    pub sighting: Sighting,
    /// Whether its frames have no colour.
    pub is_monochrome: bool,
}

/// What [`replay_tracks`] found for one track.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The index of the identity's first track.
    pub identity: usize,
    /// The index of the identity's previous track.
    pub previous_index: Option<usize>,
    /// The node's decision. An entry's `id` is the index of its first track.
    pub decision: Decision,
    /// The measured impostor distribution after this track.
    pub monitor: ImpostorMonitor,
}

struct Identity {
    first_index: usize,
    last_index: usize,
    /// The latest track in the centroid, whose camera it takes.
    record_index: usize,
    appearance: Appearance,
    track_count: u8,
}

/// Links `tracks`, which are in time order, starting from `calibrations`. `observe_pair` receives the index
/// of each track, and the index of the last track and the entry of each identity that it is compared with.
pub fn replay_tracks(
    tracks: &[EmbeddedTrack],
    metric: Metric,
    mut calibrations: BTreeMap<CameraId, Calibration>,
    model: LinkModel,
    mut observe_pair: impl FnMut(usize, usize, &ScoredEntry),
) -> Vec<Outcome> {
    let (mut linker, mut gallery, mut outcomes) = (Linker::new(), Vec::<Identity>::new(), Vec::new());
    for (index, &EmbeddedTrack { embedding, start_ms, sighting, is_monochrome }) in tracks.iter().enumerate()
    {
        let camera = sighting.camera;
        let appearance = metric.compute_appearance(embedding, calibrations.entry(camera).or_default());
        let query = Query::new(&appearance, &calibrations[&camera]);
        let id = TrackId(index as u32);
        let probe = ProbeTrack { id, sighting, start_ms, end_ms: sighting.time_ms, is_monochrome };
        linker.begin_scan(&model, probe, gallery.len() as u32);
        for identity in &gallery {
            let recorded = &tracks[identity.record_index];
            let entry = ScoredEntry {
                id: PersonId(identity.first_index as u64),
                score: query
                    .compute_similarity(&identity.appearance, &calibrations[&recorded.sighting.camera]),
                track_count: identity.track_count,
                last_sighting: tracks[identity.last_index].sighting,
                is_named: false,
                is_monochrome: recorded.is_monochrome,
            };
            observe_pair(index, identity.last_index, &entry);
            linker.add_entry(&model, &entry);
        }
        let decision = linker.compute_decision(&model);
        if decision.updates_calibration {
            calibrations.entry(camera).or_default().observe(&embedding);
        }

        let first_index = decision.linked_entry.map_or(index, |entry| entry.id.0 as usize);
        let mut previous_index = None;
        if let Some(identity) = gallery.iter_mut().find(|identity| identity.first_index == first_index) {
            previous_index = Some(std::mem::replace(&mut identity.last_index, index));
            if decision.updates_centroid {
                let centroid_calibration = &calibrations[&tracks[identity.record_index].sighting.camera];
                let centroid = (&identity.appearance.embedding, centroid_calibration);
                let merged =
                    merge_centroid(centroid, identity.track_count, (&embedding, &calibrations[&camera]));
                identity.appearance = metric.compute_appearance(merged, &calibrations[&camera]);
                (identity.record_index, identity.track_count) = (index, identity.track_count + 1);
            }
        } else {
            // As on a node, a full gallery evicts its oldest identity.
            if gallery.len() == GALLERY_CAPACITY {
                gallery.remove(0);
            }
            gallery.push(Identity {
                first_index,
                last_index: index,
                record_index: index,
                appearance,
                track_count: 1,
            });
        }
        linker.commit_decision(&decision, Some(PersonId(first_index as u64)));
        let monitor = linker.get_impostor_monitor();
        outcomes.push(Outcome { identity: first_index, previous_index, decision, monitor });
    }
    outcomes
}
