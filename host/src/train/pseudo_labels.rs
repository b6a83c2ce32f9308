//! Pseudo-labels: estimates, without labels, which tracks in different cameras show the same person.

use faer::{Mat, Scale};

/// The number of nearest neighbours whose mean similarity measures a track's hubness.
const NEIGHBOUR_COUNT: usize = 5;
/// The number of gallery tracks in one matrix product, which keeps memory linear in the track count.
const BLOCK_SIZE: usize = 256;
/// A pseudo-label holds at most this many tracks for each camera. With many cameras, false pairs would
/// otherwise chain most tracks into one label, and leave no impostors to validate on.
const MAX_LABEL_TRACKS_PER_CAMERA: usize = 8;

/// Returns the pairs of tracks that are mutual nearest neighbours between their two cameras.
///
/// `embeddings` has one centred column per track, and `camera_tracks` lists each camera's track indices.
/// Similarity is the cosine minus a hubness penalty, the mean similarity of both tracks to their nearest
/// neighbours, so that a hub does not match many tracks (CSLS; Conneau et al., ICLR 2018).
pub fn find_mutual_neighbours(mut embeddings: Mat<f32>, camera_tracks: &[Vec<usize>]) -> Vec<Vec<usize>> {
    for mut column in embeddings.col_iter_mut() {
        let norm = column.norm_l2().max(f32::MIN_POSITIVE);
        column /= Scale(norm);
    }
    let gather_columns = |tracks: &Vec<usize>| {
        Mat::from_fn(embeddings.nrows(), tracks.len(), |row, column| embeddings[(row, tracks[column])])
    };
    let camera_embeddings: Vec<Mat<f32>> = camera_tracks.iter().map(gather_columns).collect();

    let mut pairs = Vec::new();
    for second in 0..camera_tracks.len() {
        for first in 0..second {
            let forward = find_best_matches(&camera_embeddings[first], &camera_embeddings[second]);
            let backward = find_best_matches(&camera_embeddings[second], &camera_embeddings[first]);
            let mutual = forward.into_iter().enumerate().filter(|&(from, to)| backward[to] == from);
            pairs
                .extend(mutual.map(|(from, to)| vec![camera_tracks[first][from], camera_tracks[second][to]]));
        }
    }
    pairs
}

/// Returns a label for each of `track_count` tracks: the connected components of `pairs`, each labelled with
/// one of its track indices.
pub fn merge_pairs(pairs: &[Vec<usize>], track_count: usize, camera_count: usize) -> Vec<usize> {
    let mut labels = Vec::from_iter(0..track_count);
    let mut members = Vec::from_iter((0..track_count).map(|track| vec![track]));
    for pair in pairs {
        let [kept, merged] = [labels[pair[0]], labels[pair[1]]];
        let merged_size = members[kept].len() + members[merged].len();
        if kept != merged && merged_size <= MAX_LABEL_TRACKS_PER_CAMERA * camera_count {
            let tracks = std::mem::take(&mut members[merged]);
            tracks.iter().for_each(|&track| labels[track] = kept);
            members[kept].extend(tracks);
        }
    }
    labels
}

/// Returns, for each column of `probes`, the index of the most similar column of `gallery`.
fn find_best_matches(probes: &Mat<f32>, gallery: &Mat<f32>) -> Vec<usize> {
    let mut best_matches = vec![(f32::MIN, 0); probes.ncols()];
    let mut block = Mat::zeros(0, 0);
    for gallery_index in 0..gallery.ncols() {
        if gallery_index % BLOCK_SIZE == 0 {
            let block_size = BLOCK_SIZE.min(gallery.ncols() - gallery_index);
            block = probes.transpose() * gallery.subcols(gallery_index, block_size);
        }
        let cosines = block.col(gallery_index % BLOCK_SIZE);
        let mut partitioned: Vec<f32> = cosines.iter().copied().collect();
        let neighbour_count = NEIGHBOUR_COUNT.min(partitioned.len());
        partitioned.select_nth_unstable_by(neighbour_count - 1, |a, b| b.total_cmp(a));
        let hubness_penalty =
            partitioned[..neighbour_count].iter().sum::<f32>() / neighbour_count as f32 / 2.0;
        for (best_match, cosine) in best_matches.iter_mut().zip(cosines.iter()) {
            if cosine - hubness_penalty > best_match.0 {
                *best_match = (cosine - hubness_penalty, gallery_index);
            }
        }
    }
    best_matches.into_iter().map(|(_, gallery_index)| gallery_index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_only_mutual_nearest_neighbours() {
        // Unit vectors at these angles. The nearest neighbour of track 2 is track 4, whose own is track 1.
        let angles = [0.0f32, 1.5, 2.0, 0.1, 1.4, 4.0];
        let embeddings = Mat::from_fn(2, 6, |row, track| [angles[track].cos(), angles[track].sin()][row]);
        let pairs = find_mutual_neighbours(embeddings.clone(), &[vec![0, 1, 2], vec![3, 4, 5]]);
        assert_eq!(pairs, [[0, 3], [1, 4]]);
        assert!(find_mutual_neighbours(embeddings, &[(0..6).collect()]).is_empty());
    }

    #[test]
    fn pairs_with_a_third_camera_keep_the_links_between_the_first_two() {
        // Tracks 0 and 1, 2 and 3, and 4 and 5 are in one camera each. Track 4 is paired with two people.
        let mut pairs = [vec![0, 2], vec![1, 3], vec![0, 4], vec![3, 4], vec![5, 2]];
        for _ in 0..pairs.len() {
            pairs.rotate_left(1);
            let labels = merge_pairs(&pairs, 7, 3);
            assert!(labels[..6].iter().all(|&label| label == labels[0]), "{pairs:?} give {labels:?}");
            assert_ne!(labels[6], labels[0]);
        }
    }

    #[test]
    fn chain_of_pairs_does_not_merge_all_tracks() {
        let pairs = Vec::from_iter((1..64).map(|track| vec![track - 1, track]));
        assert_eq!(merge_pairs(&pairs, 64, 4), [[0; 32], [32; 32]].concat());
    }
}
