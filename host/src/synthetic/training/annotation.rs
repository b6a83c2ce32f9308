//! The ground truth of a generated scene.

use super::raster::Point;

/// The ratio of width to height that a box is moved halfway towards, so that its width varies less with the
/// gait.
const TYPICAL_ASPECT_RATIO: f32 = 0.35;

/// A person's box, which includes the parts that are hidden or outside the image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Annotation {
    /// The column and the row of the box's centre, in pixels.
    pub centre: Point,
    /// The box's width and height, in pixels.
    pub size: [f32; 2],
    /// The fraction of the person's pixels in the image that nothing nearer covers.
    pub unoccluded_fraction: f32,
}

impl Annotation {
    /// The annotation of a person whose body extends from `low` to `high`.
    pub(super) fn from_bounds([low, high]: [Point; 2], unoccluded_fraction: f32) -> Self {
        let [width, height] = [0, 1].map(|axis| high[axis] - low[axis]);
        Self {
            centre: [0, 1].map(|axis| low[axis].midpoint(high[axis])),
            size: [width.midpoint(TYPICAL_ASPECT_RATIO * height), height],
            unoccluded_fraction,
        }
    }

    /// The fraction of the person that is within an image of `image_size` (width, height), and not occluded.
    pub fn compute_visibility(&self, image_size: [usize; 2]) -> f32 {
        let [across, down] = [0, 1].map(|axis| {
            let [low, high] = [-0.5, 0.5]
                .map(|side| (self.centre[axis] + side * self.size[axis]).clamp(0.0, image_size[axis] as f32));
            (high - low) / self.size[axis]
        });
        self.unoccluded_fraction * across * down
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visibility_combines_occlusion_and_truncation() {
        for (centre, expected) in
            [([50.0, 30.0], 0.5), ([0.0, 30.0], 0.25), ([100.0, 70.0], 0.0625), ([-9.0, 30.0], 0.0)]
        {
            let annotation = Annotation { centre, size: [16.0, 40.0], unoccluded_fraction: 0.5 };
            assert_eq!(annotation.compute_visibility([100, 60]), expected, "centre {centre:?}");
        }
    }
}
