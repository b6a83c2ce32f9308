//! The built-in model on a new node: one camera, whose calibration starts empty and is updated by each track.

use passerby::dataset::Dataset;
use passerby_core::crop::Crop;
use passerby_core::model::Thresholds;
use passerby_core::signature::{Calibration, Embedding, Histograms, Metric, Query, Scratch, Signature};
use passerby_tests::find_real_data;

/// The limit on the FPIR, in percent.
const MAX_FPIR: f64 = 6.5;

fn compute_embedding(crops: &[Crop]) -> Embedding {
    let (mut histograms, mut scratch, mut signature) = (Histograms::new(), Scratch::new(), Signature::new());
    crops.iter().for_each(|crop| histograms.push(crop, &mut scratch, &mut ()));
    histograms.finish(&mut signature, &mut ());
    Metric::BuiltIn.compute_embedding(&signature, &mut ())
}

/// Simulates two visits with one track: returns the embeddings of its first third and its last third.
fn split_into_visits(crops: &[Crop]) -> [Embedding; 2] {
    let third = crops.len() / 3;
    [compute_embedding(&crops[..third]), compute_embedding(&crops[crops.len() - third..])]
}

/// Enrols the first visits of `gallery_size` people, and identifies every person's second visit. Returns the
/// false negative and false positive identification rates in percent, over every camera and every cyclic
/// run of `gallery_size` people.
fn compute_error_rates(camera_visits: &[Vec<[Embedding; 2]>], gallery_size: usize) -> [f64; 2] {
    let threshold = Thresholds::BUILT_IN.get_threshold(gallery_size as u32);
    let (mut error_counts, mut probe_counts) = ([0, 0], [0, 0]);
    for visits in camera_visits {
        for first_index in 0..visits.len() {
            let people: Vec<_> = visits.iter().cycle().skip(first_index).take(visits.len()).collect();
            let mut calibration = Calibration::new();
            people[..gallery_size].iter().for_each(|[first_visit, _]| calibration.observe(first_visit));
            let compute_appearance = |embedding| Metric::BuiltIn.compute_appearance(embedding, &calibration);
            for (person_index, &&[_, second_visit]) in people.iter().enumerate() {
                let query = Query::new(&compute_appearance(second_visit), &calibration);
                let scores = (0..gallery_size).map(|index| {
                    (query.compute_similarity(&compute_appearance(people[index][0]), &calibration), index)
                });
                let identified = scores.max().filter(|&(score, _)| score > threshold).map(|(_, index)| index);
                let is_unknown = person_index >= gallery_size;
                let expected = (!is_unknown).then_some(person_index);
                probe_counts[usize::from(is_unknown)] += 1;
                error_counts[usize::from(is_unknown)] += u32::from(identified != expected);
            }
        }
    }
    [0, 1].map(|index| 100.0 * f64::from(error_counts[index]) / f64::from(probe_counts[index]))
}

#[test]
fn error_rates_on_a_new_node_are_within_their_limits() {
    let Some(ward_path) = find_real_data("ward") else { return };
    let dataset = Dataset::open(ward_path).unwrap();
    let mut camera_visits = vec![Vec::new(); dataset.cameras.len()];
    for track in &dataset.tracks {
        camera_visits[track.camera_index].push(split_into_visits(&track.read_crops().unwrap()));
    }
    for (gallery_size, max_fnir) in [(1, 11.5), (5, 18.5), (10, 28.0), (35, 53.5)] {
        let [fnir, fpir] = compute_error_rates(&camera_visits, gallery_size);
        println!("gallery size {gallery_size}: FNIR {fnir:.1}%, FPIR {fpir:.1}%");
        assert!(fnir < max_fnir && fpir < MAX_FPIR);
    }
}
