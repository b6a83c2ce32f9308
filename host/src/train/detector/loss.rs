//! The detector's loss: a quality focal loss for the scores (Li et al., 2020), and an L1 loss for the boxes.

use super::architecture::{HEAD_CHANNEL_COUNT, Head};
use crate::synthetic::training::Annotation;
use crate::train::network::Shape;

/// A person with at least this visibility must be detected.
const MIN_TARGET_VISIBILITY: f32 = 0.25;
/// A person with less visibility counts as background. Between the two limits, the score has no loss.
const MIN_IGNORED_VISIBILITY: f32 = 0.1;
/// The half-axes of the ellipse of positive cells, as fractions of the box's size, and their minimum in
/// strides.
const POSITIVE_RADII: [f32; 2] = [0.3, 0.15];
const MIN_POSITIVE_RADIUS: f32 = 0.75;
/// The weight of the score's loss, relative to that of the box.
const SCORE_LOSS_WEIGHT: f32 = 4.0;

/// The box that a head predicts in one cell.
pub struct Prediction {
    /// The column and the row, in input pixels.
    pub centre: [f32; 2],
    /// The width and the height, in input pixels.
    pub size: [f32; 2],
}

impl Prediction {
    /// Decodes the `values` of the cell at `cell_index`, in a head that is `head_width` cells wide.
    pub fn decode(head: &Head, head_width: usize, cell_index: usize, values: &[f32]) -> Self {
        let (stride, cell) = (head.stride as f32, [cell_index % head_width, cell_index / head_width]);
        Self {
            centre: [0, 1].map(|axis| (cell[axis] as f32 + 0.5 + values[1 + axis]) * stride),
            size: [0, 1].map(|axis| libm::exp2f(values[3 + axis].min(8.0)) * stride),
        }
    }

    fn compute_iou(&self, target: &Annotation) -> f32 {
        let [width, height] = [0, 1].map(|axis| {
            let overlap =
                (self.size[axis] + target.size[axis]) / 2.0 - (self.centre[axis] - target.centre[axis]).abs();
            overlap.clamp(0.0, self.size[axis].min(target.size[axis]))
        });
        width * height / (self.size[0] * self.size[1] + target.size[0] * target.size[1] - width * height)
    }
}

/// Returns one image's summed loss at `head`, and writes its gradient.
pub fn compute_head_loss(
    head: &Head,
    shape: Shape,
    annotations: &[Annotation],
    output: &[f32],
    gradient: &mut [f32],
) -> f32 {
    let image_size = [shape.width, shape.height].map(|length| length * head.stride);
    let assignments = assign_cells(head, shape, image_size, annotations);
    let mut cell_counts = vec![0f32; annotations.len()];
    assignments.iter().flatten().for_each(|&index| cell_counts[index] += 1.0);

    let mut loss = 0.0;
    let cells = output.as_chunks::<HEAD_CHANNEL_COUNT>().0.iter();
    let cells = cells.zip(gradient.as_chunks_mut::<HEAD_CHANNEL_COUNT>().0);
    for (cell_index, (values, gradient)) in cells.enumerate() {
        let (mut quality, mut score_weight) = (0.0, SCORE_LOSS_WEIGHT);
        if let Some(index) = assignments[cell_index] {
            let (target, prediction) =
                (&annotations[index], Prediction::decode(head, shape.width, cell_index, values));
            // A large person has more positive cells, and each of them has less weight.
            let weight = (2.0 / cell_counts[index]).sqrt();
            for axis in 0..2 {
                let centre_error = (prediction.centre[axis] - target.centre[axis]) / target.size[axis];
                let size_error = libm::logf(prediction.size[axis] / target.size[axis]);
                loss += weight * (centre_error.abs() + size_error.abs());
                gradient[1 + axis] = weight * centre_error.signum() * head.stride as f32 / target.size[axis];
                gradient[3 + axis] = weight * size_error.signum() * std::f32::consts::LN_2;
            }
            quality = prediction.compute_iou(target);
            let is_required = target.compute_visibility(image_size) >= MIN_TARGET_VISIBILITY
                && (head.height_range.0..head.height_range.1).contains(&target.size[1]);
            score_weight *= if is_required { weight } else { 0.0 };
        }
        let (score_loss, score_gradient) = compute_quality_focal_loss(values[0], quality);
        loss += score_weight * score_loss;
        gradient[0] = score_weight * score_gradient;
    }
    loss
}

/// For each cell, the index of the annotation whose centre is nearest, if the cell lies in its ellipse.
fn assign_cells(
    head: &Head,
    shape: Shape,
    image_size: [usize; 2],
    annotations: &[Annotation],
) -> Vec<Option<usize>> {
    /// A person this far beyond the head's height range has no score loss, rather than being background.
    const HEIGHT_MARGIN: f32 = 1.2;
    let mut nearest = vec![(1.0, None); shape.count_pixels()];
    let heights = head.height_range.0 / HEIGHT_MARGIN..head.height_range.1 * HEIGHT_MARGIN;
    for (index, target) in annotations.iter().enumerate() {
        if target.compute_visibility(image_size) < MIN_IGNORED_VISIBILITY
            || !heights.contains(&target.size[1])
        {
            continue;
        }
        let [columns, rows] = [(0, shape.width), (1, shape.height)].map(|(axis, length)| {
            // A person whose centre is outside the image belongs to the cells at its edge.
            let centre = (target.centre[axis] / head.stride as f32 - 0.5).clamp(0.0, length as f32 - 1.0);
            let radius =
                (POSITIVE_RADII[axis] * target.size[axis] / head.stride as f32).max(MIN_POSITIVE_RADIUS);
            ((centre - radius) as usize..length.min((centre + radius) as usize + 1))
                .map(move |cell| (cell, ((cell as f32 - centre) / radius).powi(2)))
        });
        for (y, row_distance) in rows {
            for (x, column_distance) in columns.clone() {
                let cell = &mut nearest[y * shape.width + x];
                if row_distance + column_distance < cell.0 {
                    *cell = (row_distance + column_distance, Some(index));
                }
            }
        }
    }
    nearest.into_iter().map(|(_, index)| index).collect()
}

/// The cross-entropy between the score and `quality`, times their squared difference; and its derivative by
/// `logit`.
fn compute_quality_focal_loss(logit: f32, quality: f32) -> (f32, f32) {
    let score = compute_sigmoid(logit);
    let cross_entropy = logit.max(0.0) - libm::logf(score.max(1.0 - score)) - quality * logit;
    let error = score - quality;
    (cross_entropy * error * error, error * (error * error + 2.0 * cross_entropy * score * (1.0 - score)))
}

fn compute_sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-logit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::training::Sampler;
    use crate::train::network::TensorId;

    const HEAD: Head = Head { tensor: TensorId::INPUT, stride: 4, height_range: (0.0, 40.0) };
    const SHAPE: Shape = Shape { height: 8, width: 6, channel_count: HEAD_CHANNEL_COUNT };
    const PERSON: Annotation =
        Annotation { centre: [11.0, 15.0], size: [10.0, 28.0], unoccluded_fraction: 1.0 };

    fn compute_loss_and_gradient(person: Annotation, output: &[f32]) -> (f32, Vec<f32>) {
        let mut gradient = vec![0.0; output.len()];
        (compute_head_loss(&HEAD, SHAPE, &[person], output, &mut gradient), gradient)
    }

    #[test]
    fn gradient_matches_finite_differences() {
        const STEP: f32 = 4e-3;
        let mut sampler = Sampler::new(1);
        let sample_cell = |_| [-1.0, 0.0, 0.0, 1.3, 2.8].map(|mean| mean + sampler.sample_offset(1.0));
        let output: Vec<_> = (0..SHAPE.count_pixels()).flat_map(sample_cell).collect();
        // The gradient treats the score's target as a constant, although it depends on the box. So the box's
        // channels are checked on a person who is too occluded to have a score loss.
        let occluded_person = Annotation { unoccluded_fraction: 0.2, ..PERSON };
        let mut nonzero_counts = [0; HEAD_CHANNEL_COUNT];
        for index in 0..output.len() {
            let channel = index % HEAD_CHANNEL_COUNT;
            let person = if channel == 0 { PERSON } else { occluded_person };
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut perturbed = output.clone();
                perturbed[index] += step;
                compute_loss_and_gradient(person, &perturbed).0
            });
            let (gradient, expected) =
                (compute_loss_and_gradient(person, &output).1[index], (above - below) / (2.0 * STEP));
            assert!((gradient - expected).abs() < 2e-3, "index {index}: {gradient} != {expected}");
            nonzero_counts[channel] += usize::from(expected.abs() > 0.02);
        }
        assert!(nonzero_counts.iter().all(|&count| count > 0), "{nonzero_counts:?}");
    }

    #[test]
    fn small_person_between_four_cells_is_assigned_to_all_of_them() {
        let person = Annotation { centre: [8.0, 4.0], size: [3.0, 8.0], ..PERSON };
        let assignments = assign_cells(&HEAD, SHAPE, [24, 32], &[person]);
        let cells: Vec<_> = (0..assignments.len()).filter(|&cell| assignments[cell].is_some()).collect();
        assert_eq!(cells, [1, 2, 7, 8]);
    }
}
