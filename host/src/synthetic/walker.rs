//! Generates and renders a person's body shape, gait and clothes.
//!
//! Body coordinates are in body heights: x is forwards and y is up, from the point between the feet.

use std::f32::consts::{PI, TAU};

use libm::{cosf, sinf};
use rand::{Rng, RngExt};

use super::canvas::{Canvas, Circle, Colour, Point, blend_colours, scale_colour, unpack_colour};
use super::random::choose_option;

const SKIN_COLOURS: [u32; 6] = [0xF6D3B8, 0xEBBE9A, 0xD9A277, 0xB87F55, 0x8D5B3C, 0x68422D];
const HAIR_COLOURS: [u32; 7] = [0x211C1B, 0x2E2420, 0x4B3122, 0x75492A, 0xC9A35C, 0xA2502A, 0xB9B7B4];
const TOP_COLOURS: [u32; 16] = [
    0xD23B37, 0xEE7B2E, 0xF0C037, 0x7FB241, 0x2B8A56, 0x1FA3A3, 0x3A8FDB, 0x2A4C9E, 0x7650B8, 0xD9589A,
    0x8A2740, 0xF1EEE6, 0x2B2D33, 0x6B7238, 0x93CBEA, 0x8A5A36,
];
const BOTTOM_COLOURS: [u32; 10] =
    [0x25272D, 0x24365E, 0x3F68A0, 0x7399C4, 0x53575F, 0x9C7B45, 0x5B3D2A, 0x3F5C3A, 0x7D2C36, 0xECE6D8];
const SHOE_COLOURS: [u32; 4] = [0x1E1E22, 0x4E3220, 0xF2F2F0, 0xB2302C];

/// The width of a person's bounding box, in body heights.
pub(super) const BOX_WIDTH: f32 = 0.42;
const THIGH_LENGTH: f32 = 0.245;
const SHIN_LENGTH: f32 = 0.235;
const ANKLE_HEIGHT: f32 = 0.035;

#[derive(Clone, Copy, Debug)]
enum Pattern {
    Plain,
    Stripes,
    Band,
    OpenJacket,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Legwear {
    Trousers,
    Shorts,
    Skirt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bag {
    None,
    Rucksack,
    Satchel,
}

/// The position and gait phase of a walker in one frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pose {
    /// The point on the ground below the hips, in pixels.
    pub position: Point,
    /// In pixels.
    pub height: f32,
    /// 1 if facing right, −1 if facing left.
    pub direction: f32,
    /// The number of completed gait cycles, of two steps each.
    pub stride_count: f32,
    /// From 0, standing, to 1, walking.
    pub gait_amplitude: f32,
}

impl Pose {
    fn project_point(&self, [forward, up]: Point) -> Point {
        [self.position[0] + self.direction * forward * self.height, self.position[1] - up * self.height]
    }
}

#[derive(Clone, Debug)]
pub(super) struct Walker {
    /// Height, relative to the average.
    pub relative_height: f32,
    /// Gait cycles per second.
    pub cadence: f32,
    relative_width: f32,
    /// The amplitudes of the hip and shoulder angles, in radians.
    leg_swing: f32,
    arm_swing: f32,
    forward_lean: f32,
    skin_colour: Colour,
    hair_colour: Colour,
    has_long_hair: bool,
    top_colour: Colour,
    accent_colour: Colour,
    pattern: Pattern,
    has_long_sleeves: bool,
    bottom_colour: Colour,
    legwear: Legwear,
    shoe_colour: Colour,
    bag: Bag,
    bag_colour: Colour,
}

impl Walker {
    pub fn new(rng: &mut impl Rng) -> Self {
        let mut sample_colour = |codes: &[u32]| {
            unpack_colour(choose_option(rng, codes)).map(|value| value * rng.random_range(0.88..1.08))
        };
        let [top_colour, accent_colour, bag_colour, bottom_colour] =
            [&TOP_COLOURS[..], &TOP_COLOURS, &TOP_COLOURS, &BOTTOM_COLOURS].map(&mut sample_colour);
        Self {
            relative_height: rng.random_range(0.91..1.07),
            cadence: rng.random_range(0.8..1.1),
            relative_width: rng.random_range(0.9..1.25),
            leg_swing: rng.random_range(0.27..0.38),
            arm_swing: rng.random_range(0.15..0.5),
            forward_lean: rng.random_range(0.0..0.025),
            skin_colour: unpack_colour(choose_option(rng, &SKIN_COLOURS)),
            hair_colour: unpack_colour(choose_option(rng, &HAIR_COLOURS)),
            has_long_hair: rng.random_ratio(2, 5),
            top_colour,
            accent_colour,
            pattern: choose_option(
                rng,
                &[Pattern::Plain, Pattern::Stripes, Pattern::Band, Pattern::OpenJacket],
            ),
            has_long_sleeves: rng.random_ratio(3, 5),
            bottom_colour,
            legwear: choose_option(
                rng,
                &[Legwear::Trousers, Legwear::Trousers, Legwear::Trousers, Legwear::Shorts, Legwear::Skirt],
            ),
            shoe_colour: unpack_colour(choose_option(rng, &SHOE_COLOURS)),
            bag: choose_option(rng, &[Bag::None, Bag::None, Bag::Rucksack, Bag::Satchel]),
            bag_colour: scale_colour(bag_colour, 0.8),
        }
    }

    /// Returns the distance per gait cycle at which the feet do not slide, in body heights.
    pub fn compute_stride_length(&self) -> f32 {
        4.0 * (THIGH_LENGTH + SHIN_LENGTH) * sinf(self.leg_swing)
    }

    pub fn draw_shadow(&self, canvas: &mut Canvas, pose: &Pose) {
        let centre = [pose.position[0] + 0.07 * pose.height, pose.position[1] - 0.01 * pose.height];
        canvas.draw_shadow(centre, [0.3 * pose.height, 0.045 * pose.height], 0.25);
    }

    pub fn draw_body(&self, canvas: &mut Canvas, pose: &Pose) {
        let phase = TAU * pose.stride_count;
        let [far_leg, near_leg] =
            [phase + PI, phase].map(|phase| self.compute_leg_joints(phase, pose.gait_amplitude));
        // The lower foot stays on the ground, so the hips oscillate vertically.
        let hip_height = ANKLE_HEIGHT - far_leg[1][1].min(near_leg[1][1]);
        let arm_angle = self.arm_swing * pose.gait_amplitude * sinf(phase);

        let mut renderer = BodyRenderer { walker: self, canvas, pose, hip_height };
        renderer.draw_arm(0.035, arm_angle, 0.78);
        renderer.draw_leg(0.018, far_leg, 0.8);
        renderer.draw_leg(-0.018, near_leg, 1.0);
        renderer.draw_torso();
        renderer.draw_head();
        renderer.draw_arm(-0.025, -arm_angle, 0.93);
    }

    /// Returns the knee, the ankle and the toe, relative to the hip.
    fn compute_leg_joints(&self, phase: f32, gait_amplitude: f32) -> [Point; 3] {
        let thigh_angle = gait_amplitude * (self.leg_swing * sinf(phase) + 0.08);
        // Knee flexion peaks at the start of the forward swing.
        let knee_flexion = cosf(phase + 0.5).max(0.0);
        let shin_angle = thigh_angle - gait_amplitude * (0.1 + 0.8 * knee_flexion * knee_flexion);
        let knee = compute_bone_end([0.0, 0.0], thigh_angle, THIGH_LENGTH);
        let ankle = compute_bone_end(knee, shin_angle, SHIN_LENGTH);
        [knee, ankle, compute_bone_end(ankle, 1.35 + 0.6 * shin_angle, 0.06)]
    }
}

/// Returns the end of a bone of `length` from `joint`, rotated forwards from straight down by `angle` radians.
fn compute_bone_end(joint: Point, angle: f32, length: f32) -> Point {
    [joint[0] + length * sinf(angle), joint[1] - length * cosf(angle)]
}

/// Draws one walker in one pose. The points passed to its methods are relative to the hips.
struct BodyRenderer<'a> {
    walker: &'a Walker,
    canvas: &'a mut Canvas,
    pose: &'a Pose,
    hip_height: f32,
}

impl BodyRenderer<'_> {
    fn draw_shaded_segment(&mut self, start: Circle, end: Circle, shader: impl Fn(Point) -> Colour) {
        let (pose, hip_height) = (self.pose, self.hip_height);
        let [start, end] = [start, end]
            .map(|([x, y], radius)| (pose.project_point([x, y + hip_height]), radius * pose.height));
        let origin = pose.project_point([0.0, hip_height]);
        let to_body_coordinates =
            |[x, y]: Point| [(x - origin[0]) * pose.direction / pose.height, (origin[1] - y) / pose.height];
        self.canvas.fill_capsule(start, end, |point| shader(to_body_coordinates(point)));
    }

    fn draw_segment(&mut self, start: Circle, end: Circle, colour: Colour) {
        self.draw_shaded_segment(start, end, |_| colour);
    }

    fn draw_leg(&mut self, offset: f32, joints: [Point; 3], brightness: f32) {
        let &Walker { relative_width, legwear, bottom_colour, skin_colour, shoe_colour, .. } = self.walker;
        let [knee, ankle, toe] = joints.map(|[x, y]| [x + offset, y]);
        let calf_colour = if legwear == Legwear::Trousers { bottom_colour } else { skin_colour };
        let thigh_colour = if legwear == Legwear::Skirt { skin_colour } else { bottom_colour };
        self.draw_segment(
            (knee, 0.035 * relative_width),
            (ankle, 0.024),
            scale_colour(calf_colour, brightness),
        );
        self.draw_segment(
            ([offset, -0.01], 0.053 * relative_width),
            (knee, 0.037 * relative_width),
            scale_colour(thigh_colour, brightness),
        );
        self.draw_segment(
            ([ankle[0], ankle[1] - 0.008], 0.026),
            (toe, 0.018),
            scale_colour(shoe_colour, brightness),
        );
    }

    fn draw_torso(&mut self) {
        let &Walker {
            relative_width,
            forward_lean,
            top_colour,
            accent_colour,
            pattern,
            bottom_colour,
            bag,
            bag_colour,
            skin_colour,
            ..
        } = self.walker;
        if self.walker.legwear == Legwear::Skirt {
            for hem_x in [-0.07, -0.035, 0.0, 0.035, 0.075] {
                self.draw_segment(
                    ([0.4 * hem_x, 0.02], 0.045 * relative_width),
                    ([hem_x * relative_width + 0.01, -0.17], 0.04),
                    bottom_colour,
                );
            }
        }
        if bag == Bag::Rucksack {
            let back_x = -0.085 * relative_width;
            self.draw_segment(
                ([back_x + forward_lean, 0.24], 0.048),
                ([back_x - 0.01, 0.12], 0.056),
                bag_colour,
            );
        }
        self.draw_segment(
            ([forward_lean, 0.32], 0.022),
            ([1.3 * forward_lean + 0.005, 0.38], 0.021),
            scale_colour(skin_colour, 0.88),
        );
        self.draw_shaded_segment(
            ([0.0, 0.03], 0.073 * relative_width),
            ([forward_lean, 0.335 - 0.08 * relative_width], 0.08 * relative_width),
            |[x, y]| {
                // Edges are blended over about one pixel, to avoid temporal aliasing.
                let compute_coverage = |signed_distance: f32| (0.5 + 90.0 * signed_distance).clamp(0.0, 1.0);
                let accent_fraction = match pattern {
                    Pattern::Plain => 0.0,
                    Pattern::Stripes => {
                        compute_coverage(0.013 - ((y.abs() / 0.06).fract() - 0.5).abs() * 0.06)
                    }
                    Pattern::Band => compute_coverage(0.035 - (y - 0.19).abs()),
                    Pattern::OpenJacket => {
                        compute_coverage(x - 0.03 * relative_width - 3.0 * forward_lean * y)
                    }
                };
                blend_colours(
                    bottom_colour,
                    blend_colours(top_colour, accent_colour, accent_fraction),
                    compute_coverage(y - 0.005),
                )
            },
        );
        if bag == Bag::Satchel {
            self.draw_segment(([forward_lean + 0.02, 0.32], 0.008), ([-0.06, 0.03], 0.008), bag_colour);
            self.draw_segment(([-0.085, -0.01], 0.046), ([-0.045, -0.015], 0.046), bag_colour);
        }
    }

    fn draw_head(&mut self) {
        let &Walker { forward_lean, skin_colour, hair_colour, has_long_hair, .. } = self.walker;
        let x = 1.5 * forward_lean + 0.008;
        if has_long_hair {
            self.draw_segment(([x - 0.018, 0.43], 0.046), ([x - 0.04, 0.33], 0.03), hair_colour);
        }
        self.draw_segment(([x - 0.006, 0.434], 0.054), ([x - 0.008, 0.42], 0.05), hair_colour);
        self.draw_segment(([x + 0.014, 0.416], 0.04), ([x + 0.018, 0.394], 0.034), skin_colour);
        self.draw_segment(([x - 0.016, 0.425], 0.026), ([x + 0.026, 0.459], 0.02), hair_colour);
    }

    fn draw_arm(&mut self, offset: f32, arm_angle: f32, brightness: f32) {
        let &Walker { relative_width, forward_lean, top_colour, skin_colour, has_long_sleeves, .. } =
            self.walker;
        let shoulder = [forward_lean + offset, 0.28];
        let elbow = compute_bone_end(shoulder, arm_angle - 0.05, 0.16);
        let [wrist, fingers] =
            [0.125, 0.16].map(|length| compute_bone_end(elbow, 1.3 * arm_angle + 0.3, length));
        self.draw_segment((wrist, 0.018), (fingers, 0.019), scale_colour(skin_colour, brightness));
        self.draw_segment(
            (elbow, 0.026 * relative_width),
            (wrist, 0.02),
            scale_colour(if has_long_sleeves { top_colour } else { skin_colour }, brightness),
        );
        self.draw_segment(
            (shoulder, 0.035 * relative_width),
            (elbow, 0.028 * relative_width),
            scale_colour(top_colour, brightness),
        );
    }
}
