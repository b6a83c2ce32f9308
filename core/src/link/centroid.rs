//! Updates an anonymous identity's embedding from its confident sightings.

use crate::signature::{Calibration, Embedding};

/// Returns the mean of `centroid`, which holds `track_count` tracks, and `track`. Each is uncentred and
/// comes with its camera's calibration. The result is uncentred for the camera of `track`.
pub fn merge_centroid(
    (centroid, centroid_calibration): (&Embedding, &Calibration),
    track_count: u8,
    (track, track_calibration): (&Embedding, &Calibration),
) -> Embedding {
    let (old, new) = (centroid_calibration.subtract_mean(centroid), track_calibration.subtract_mean(track));
    let (weight, total) = (i32::from(track_count), i32::from(track_count) + 1);
    Embedding(core::array::from_fn(|index| {
        let difference = (i32::from(old.0[index]) - i32::from(new.0[index])) * weight;
        // Halves round away from zero, so the mean has no drift.
        let shift = (2 * difference + difference.signum() * total) / (2 * total);
        (i32::from(track.0[index]) + shift).clamp(-128, 127) as i8
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn centroid_is_the_weighted_mean_in_the_new_cameras_frame() {
        let [first, second] =
            [20, -30].map(|offset| Calibration::from_embeddings(&[Embedding([offset; _]); 999]));
        let merged = merge_centroid((&Embedding([28; _]), &first), 3, (&Embedding([-34; _]), &second));
        assert_eq!(second.subtract_mean(&merged), Embedding([5; _]));
    }

    #[test]
    fn extreme_values_saturate() {
        let [low, high] =
            [-100, 100].map(|offset| Calibration::from_embeddings(&[Embedding([offset; _]); 999]));
        let merged = merge_centroid((&Embedding([127; _]), &low), u8::MAX, (&Embedding([127; _]), &high));
        assert_eq!(merged, Embedding([127; _]));
    }
}
