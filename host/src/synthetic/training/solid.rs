//! The three-dimensional parts that figures and props consist of.

use super::raster::{Material, Outline};
use super::viewpoint::{Position, Viewpoint};

/// A part's geometry. Within a figure or a prop, the axes point right, forwards and up, in metres.
#[derive(Clone, Copy)]
pub enum Geometry {
    /// A segment with a radius at each end.
    Capsule([(Position, f32); 2]),
    /// A flat, convex quadrilateral.
    Face([Position; 4]),
}

impl Geometry {
    /// Maps each position through `transform`, and multiplies each radius by `scale`.
    pub fn transform(self, scale: f32, transform: impl Fn(Position) -> Position) -> Self {
        match self {
            Self::Capsule(ends) => {
                Self::Capsule(ends.map(|(centre, radius)| (transform(centre), scale * radius)))
            }
            Self::Face(corners) => Self::Face(corners.map(transform)),
        }
    }

    /// The outline in the image, and the mean pixels per metre, which is greater for a nearer part.
    pub fn project(self, viewpoint: &Viewpoint) -> (Outline, f32) {
        match self {
            Self::Capsule(ends) => {
                let [start, end] = ends.map(|(centre, _)| viewpoint.project(centre));
                (
                    Outline::Capsule([(start.0, start.1 * ends[0].1), (end.0, end.1 * ends[1].1)]),
                    (start.1 + end.1) / 2.0,
                )
            }
            Self::Face(corners) => {
                let corners = corners.map(|corner| viewpoint.project(corner));
                (
                    Outline::Quad(corners.map(|corner| corner.0)),
                    corners.iter().map(|corner| corner.1).sum::<f32>() / 4.0,
                )
            }
        }
    }
}

/// A textured part, with texture coordinates in metres.
#[derive(Clone, Copy)]
pub struct Solid {
    pub geometry: Geometry,
    pub material: Material,
    /// A carried object, which lies outside a person's annotated box.
    pub is_accessory: bool,
}

impl Solid {
    /// A capsule between two spheres, each given by its centre and radius.
    pub fn new_capsule(start: (Position, f32), end: (Position, f32), material: Material) -> Self {
        Self { geometry: Geometry::Capsule([start, end]), material, is_accessory: false }
    }

    /// The four sides and the top of an axis-aligned box.
    pub fn new_cuboid(low: Position, high: Position, materials: [Material; 3]) -> [Self; 5] {
        let get_corner = |bits: usize| [0, 1, 2].map(|axis| [low, high][bits >> axis & 1][axis]);
        let faces =
            [([0, 2, 6, 4], 0), ([1, 3, 7, 5], 0), ([0, 1, 5, 4], 1), ([2, 3, 7, 6], 1), ([4, 5, 7, 6], 2)];
        faces.map(|(corners, axis)| Self {
            geometry: Geometry::Face(corners.map(get_corner)),
            material: materials[axis],
            is_accessory: false,
        })
    }
}
