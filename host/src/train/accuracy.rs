//! Measures identification accuracy on the held-out people of cross-validation.
//!
//! A fold's gallery has one track of each person. That person's other tracks are probes: those from other
//! cameras, if there are any. Each probe also counts as an unknown person, with its own entry removed.

use passerby_core::model::Header;
use serde::Serialize;

use super::cross_validation::ValidationFold;
use super::grouping::group_indices;
use super::sample::Sample;

/// Cross-validated rates, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ValidationAccuracy {
    /// Probes whose true match scores above every impostor.
    pub rank1: f64,
    /// Probes whose true match also exceeds the threshold.
    pub recall: f64,
    /// Probes whose best impostor exceeds the threshold.
    pub false_positive_rate: f64,
    /// The number of people in the largest gallery.
    #[serde(rename = "gallery_people")]
    pub gallery_size: usize,
}

/// Returns the accuracy on `folds` under the fusion weights and thresholds of `header`, or `None` if no
/// held-out person has two tracks.
pub fn measure_accuracy(
    folds: &[ValidationFold],
    samples: &[&Sample],
    header: &Header,
) -> Option<ValidationAccuracy> {
    let [mut probe_count, mut rank1_count, mut recall_count, mut false_positive_count] = [0; 4];
    let mut gallery_size = 0;
    for ValidationFold { tracks, scores, .. } in folds {
        let people = Vec::from_iter(group_indices(&scores.labels, |&label| label).into_values());
        gallery_size = gallery_size.max(people.len());
        let get_camera = |index: usize| samples[tracks.validation[index]].camera;
        let get_threshold = |size: usize| header.thresholds.get_threshold(size as u32);
        for person in &people {
            let (cross_camera, same_camera): (Vec<usize>, Vec<usize>) =
                person[1..].iter().partition(|&&index| get_camera(index) != get_camera(person[0]));
            for probe in if cross_camera.is_empty() { same_camera } else { cross_camera } {
                let score_entry = |entry: usize| header.fusion.fuse_scores(scores.get_scores(probe, entry));
                let impostors = people.iter().map(|other| other[0]).filter(|&entry| entry != person[0]);
                let impostor_score = impostors.map(score_entry).fold(i32::MIN, i32::max);
                let genuine_score = score_entry(person[0]);
                probe_count += 1;
                rank1_count += u32::from(genuine_score > impostor_score);
                recall_count += u32::from(genuine_score > impostor_score.max(get_threshold(people.len())));
                false_positive_count += u32::from(impostor_score > get_threshold(people.len() - 1));
            }
        }
    }
    let compute_rate = |count: u32| (1000.0 * f64::from(count) / f64::from(probe_count)).round() / 10.0;
    (probe_count > 0).then(|| ValidationAccuracy {
        rank1: compute_rate(rank1_count),
        recall: compute_rate(recall_count),
        false_positive_rate: compute_rate(false_positive_count),
        gallery_size,
    })
}
