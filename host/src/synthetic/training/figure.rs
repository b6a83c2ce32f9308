//! An articulated person: build, clothes, carried objects and gait.

use std::f32::consts::TAU;

use super::random::Sampler;
use super::raster::{Colour, Material, blend_colours, scale_colour};
use super::solid::{Geometry, Solid};
use super::viewpoint::Position;

const THIGH_LENGTH: f32 = 0.43;
const SHIN_LENGTH: f32 = 0.42;
const UPPER_ARM_LENGTH: f32 = 0.3;
const FOREARM_LENGTH: f32 = 0.27;
const TORSO_LENGTH: f32 = 0.48;

/// A person, 1.72 m tall before [`Self::scale`].
pub struct Figure {
    /// The factor by which every length is multiplied.
    pub scale: f32,
    /// The factor by which the body's thickness is multiplied.
    girth: f32,
    /// The thickness of the legs and their clothing, relative to `girth`.
    leg_girth: f32,
    head_radius: f32,
    /// The amplitude of a slow change in `lean`, which moves a standing person too.
    sway: f32,
    /// The torso's forward lean, in metres at the shoulders.
    lean: f32,
    /// The hip's swing in radians; zero when standing.
    stride_angle: f32,
    /// Gait cycles per second, and the phase at time zero.
    cadence: f32,
    phase: f32,
    /// Each foot's sideways offset from the centre.
    stance: f32,
    /// For an arm that does not swing: the angles of its upper arm and forearm from the vertical.
    fixed_arms: [Option<(f32, f32)>; 2],
    arm_spread: f32,
    materials: Materials,
    /// How far a coat or skirt hangs below the hips, and its material.
    hem: Option<(f32, Material)>,
    hair_length: f32,
    /// Parts that are fixed to the pelvis.
    attachments: Vec<Solid>,
}

struct Materials {
    skin: Material,
    hair: Material,
    torso: Material,
    upper_arm: Material,
    forearm: Material,
    thigh: Material,
    shin: Material,
    shoe: Material,
}

impl Figure {
    /// `speed` is in metres per second.
    pub fn sample(sampler: &mut Sampler, speed: f32) -> Self {
        let is_child = sampler.sample_bool(0.05);
        let materials = Materials::sample(sampler);
        let hem = match sampler.sample_index(10) {
            0..3 => Some((sampler.sample_uniform(0.05, 0.45), materials.torso)),
            3 => Some((sampler.sample_uniform(0.2, 0.7), sample_fabric(sampler))),
            _ => None,
        };
        let fixed_arms = [(); 2].map(|()| match sampler.sample_index(12) {
            0..3 => Some((sampler.sample_uniform(-0.4, -0.1), sampler.sample_uniform(0.3, 0.9))),
            3..5 => Some((sampler.sample_uniform(-0.1, 0.5), sampler.sample_uniform(1.2, 2.9))),
            _ => None,
        });
        Self {
            scale: if is_child {
                sampler.sample_uniform(0.6, 0.85)
            } else {
                sampler.sample_uniform(0.88, 1.12)
            },
            girth: sampler.sample_uniform(0.85, 1.3),
            leg_girth: sampler.sample_uniform(0.85, 1.25),
            sway: sampler.sample_uniform(0.0, 0.04),
            head_radius: sampler.sample_uniform(0.082, 0.105) * if is_child { 1.25 } else { 1.0 },
            lean: sampler.sample_uniform(-0.02, 0.09),
            stride_angle: (speed * sampler.sample_uniform(0.22, 0.34)).min(0.52),
            cadence: sampler.sample_uniform(0.8, 1.1),
            phase: sampler.sample_uniform(0.0, TAU),
            stance: sampler.sample_uniform(0.04, if speed == 0.0 { 0.19 } else { 0.1 }),
            fixed_arms,
            arm_spread: sampler.sample_uniform(-0.02, 0.06),
            hem,
            hair_length: if sampler.sample_bool(0.3) { sampler.sample_uniform(0.08, 0.3) } else { 0.02 },
            attachments: sample_attachments(sampler),
            materials,
        }
    }

    /// The parts at `time` seconds, standing on the ground.
    pub fn compute_pose(&self, time: f32) -> Vec<Solid> {
        let (materials, girth) = (&self.materials, self.girth);
        let (leg_girth, lean) =
            (girth * self.leg_girth, self.lean + self.sway * libm::sinf(self.phase + 2.0 * time));
        let phases = [0.0, 0.5].map(|cycle| self.phase + TAU * (cycle + self.cadence * time));
        let leg_angles = phases.map(|phase| {
            let hip_angle = self.stride_angle * (libm::sinf(phase) + 0.2);
            // The knee bends most as the leg swings forwards.
            (
                hip_angle,
                hip_angle - self.stride_angle * (0.25 + 2.2 * libm::cosf(phase + 0.5).max(0.0).powi(2)),
            )
        });
        let [left, right] =
            leg_angles.map(|(thigh, shin)| THIGH_LENGTH * libm::cosf(thigh) + SHIN_LENGTH * libm::cosf(shin));
        let pelvis_height = 0.07 + left.max(right);
        let shoulder_height = pelvis_height + TORSO_LENGTH;

        let mut solids = Vec::new();
        let mut add_capsule = |start, end, material| solids.push(Solid::new_capsule(start, end, material));
        for (index, side) in [-1.0, 1.0].into_iter().enumerate() {
            let (thigh_angle, shin_angle) = leg_angles[index];
            let hip = [side * 0.08 * girth, 0.0, pelvis_height];
            let sideways = (side * self.stance - hip[0]) / 2.0;
            let knee = extend_limb(hip, THIGH_LENGTH, thigh_angle, sideways);
            let ankle = extend_limb(knee, SHIN_LENGTH, shin_angle, sideways);
            let toe = extend_limb(ankle, 0.17, 1.35 + 0.7 * shin_angle, side * 0.03);
            add_capsule((hip, 0.092 * girth), (knee, 0.066 * leg_girth), materials.thigh);
            add_capsule((knee, 0.064 * leg_girth), (ankle, 0.046 * leg_girth), materials.shin);
            add_capsule((ankle, 0.05), (toe, 0.035), materials.shoe);

            let waist = [side * 0.06 * girth, 0.0, pelvis_height + 0.09];
            add_capsule(
                ([side * 0.08 * girth, lean, shoulder_height - 0.06], 0.118 * girth),
                (waist, 0.112 * girth),
                materials.torso,
            );
            if let Some((length, material)) = self.hem {
                let end = extend_limb(hip, length, 0.6 * thigh_angle, side * 0.02);
                add_capsule((waist, 0.115 * girth), (end, 0.115 * girth), material);
            }

            let swing = -0.8 * self.stride_angle * libm::sinf(phases[index]);
            let (upper_angle, lower_angle) =
                self.fixed_arms[index].unwrap_or((swing - 0.05, 1.3 * swing + 0.25));
            let shoulder = [side * (0.07 + 0.1 * girth), lean, shoulder_height - 0.02];
            let elbow = extend_limb(shoulder, UPPER_ARM_LENGTH, upper_angle, side * (0.03 + self.arm_spread));
            let inwards = if self.fixed_arms[index].is_some() { -0.09 } else { 0.0 };
            let wrist = extend_limb(elbow, FOREARM_LENGTH, lower_angle, side * inwards);
            add_capsule((shoulder, 0.056 * girth), (elbow, 0.048 * girth), materials.upper_arm);
            add_capsule((elbow, 0.046 * girth), (wrist, 0.036 * girth), materials.forearm);
            add_capsule((wrist, 0.03), (extend_limb(wrist, 0.07, lower_angle, 0.0), 0.03), materials.skin);
        }

        let (radius, head_y, head_z) = (self.head_radius, 1.5 * lean + 0.02, shoulder_height + 0.22);
        add_capsule(
            ([0.0, lean, shoulder_height + 0.05], 0.055),
            ([0.0, head_y, head_z], 0.05),
            materials.skin,
        );
        add_capsule(
            ([0.0, head_y + 0.02, head_z], 0.9 * radius),
            ([0.0, head_y + 0.04, head_z - 0.05], 0.8 * radius),
            materials.skin,
        );
        let [left_eye, right_eye] = [-0.04, 0.04].map(|x| ([x, head_y + 0.9 * radius, head_z], 0.013));
        add_capsule(left_eye, right_eye, materials.hair);
        let hair_end = [0.0, head_y - 0.03 - 0.2 * self.hair_length, head_z + 0.02 - self.hair_length];
        add_capsule(([0.0, head_y - 0.005, head_z + 0.02], radius), (hair_end, 0.9 * radius), materials.hair);

        solids.extend(self.attachments.iter().map(|solid| {
            Solid {
                geometry: solid
                    .geometry
                    .transform(1.0, |[x, y, z]| [x * girth, y * girth + lean * z, z + pelvis_height]),
                ..*solid
            }
        }));
        solids
    }
}

impl Materials {
    fn sample(sampler: &mut Sampler) -> Self {
        let skin_colour =
            blend_colours([0.28, 0.19, 0.15], [0.88, 0.72, 0.63], sampler.sample_uniform(0.0, 1.0).sqrt());
        let skin = Material::sample(sampler, skin_colour, 0.06, 0.0);
        let hair_colour = if sampler.sample_bool(0.15) {
            sample_fabric_colour(sampler)
        } else {
            scale_colour([1.0, 0.82, 0.68], sampler.sample_log_uniform(0.05, 0.6))
        };
        let torso = sample_fabric(sampler);
        let upper_arm = if sampler.sample_bool(0.12) { sample_fabric(sampler) } else { torso };
        let denim = scale_colour([0.72, 0.85, 1.1], sampler.sample_log_uniform(0.12, 0.6));
        let trouser_colour = if sampler.sample_bool(0.35) { denim } else { sample_fabric_colour(sampler) };
        let thigh = if sampler.sample_bool(0.1) {
            torso
        } else {
            Material::sample(sampler, trouser_colour, 0.12, 0.03)
        };
        Self {
            skin,
            hair: Material::sample(sampler, hair_colour, 0.06, 0.0),
            torso,
            upper_arm,
            forearm: if sampler.sample_bool(0.2) { skin } else { upper_arm },
            thigh,
            shin: if sampler.sample_bool(0.12) { skin } else { thigh },
            shoe: sample_fabric(sampler),
        }
    }
}

/// A schematic person, as test patterns draw one: a coat above narrower trousers, both flat rectangles seen
/// from the side.
pub fn sample_schematic_figure(sampler: &mut Sampler) -> Vec<Solid> {
    let height = sampler.sample_uniform(1.5, 1.9);
    let (waist, coat_width) =
        (height * sampler.sample_uniform(0.42, 0.58), height * sampler.sample_uniform(0.28, 0.42));
    let coat = (waist, height, coat_width, sampler.sample_colour(0.1, 0.9));
    let trousers =
        (0.0, waist, coat_width * sampler.sample_uniform(0.65, 0.9), sample_fabric_colour(sampler));
    let make_rectangle = |(bottom, top, width, colour): (f32, f32, f32, Colour)| {
        let corners =
            [(-0.5, bottom), (0.5, bottom), (0.5, top), (-0.5, top)].map(|(side, z)| [0.0, side * width, z]);
        Solid { geometry: Geometry::Face(corners), material: Material::new_flat(colour), is_accessory: false }
    };
    [coat, trousers].map(make_rectangle).to_vec()
}

/// The end of a limb at `angle` from straight down, towards the front, and shifted `sideways`.
fn extend_limb([x, y, z]: Position, length: f32, angle: f32, sideways: f32) -> Position {
    let (sine, cosine) = libm::sincosf(angle);
    [x + sideways, y + length * sine, z - length * cosine]
}

fn sample_fabric_colour(sampler: &mut Sampler) -> Colour {
    if sampler.sample_bool(0.55) {
        sampler.sample_colour(0.02, 0.25)
    } else {
        sampler.sample_colour(0.15, 0.9)
    }
}

fn sample_fabric(sampler: &mut Sampler) -> Material {
    let colour = sample_fabric_colour(sampler);
    Material::sample(sampler, colour, 0.1, 0.12)
}

/// Bags, an open jacket's shirt, a scarf and an umbrella, relative to the pelvis.
fn sample_attachments(sampler: &mut Sampler) -> Vec<Solid> {
    let side = if sampler.sample_bool(0.5) { 1.0 } else { -1.0 };
    // Each row is a probability, the two ends, a radius, and whether the part is an accessory.
    let candidates = [
        (0.25, [0.0, -0.18, 0.38], [0.0, -0.19, 0.16], 0.13, true),
        (0.2, [0.22 * side, -0.06, 0.02], [0.22 * side, 0.06, 0.0], 0.11, true),
        (0.12, [-0.26 * side, 0.0, -0.25], [-0.26 * side, 0.03, -0.42], 0.12, true),
        (0.03, [0.3 * side, -0.45, -0.45], [0.3 * side, -0.6, -0.72], 0.17, true),
        (0.02, [-0.25, 0.1, 0.98], [0.25, 0.0, 0.98], 0.14, true),
        (0.3, [0.0, 0.09, 0.46], [0.0, 0.09, 0.1], 0.05, false),
        (0.15, [0.0, -0.09, 0.36], [0.0, -0.09, 0.3], 0.06, false),
        (0.2, [0.0, -0.11, 0.56], [0.0, -0.13, 0.48], 0.09, false),
        (0.2, [0.0, -0.05, 0.55], [0.0, 0.04, 0.53], 0.08, false),
    ];
    let sample_attachment =
        |(probability, start, end, radius, is_accessory): (f32, Position, Position, f32, bool)| {
            sampler.sample_bool(probability).then(|| {
                let radius = radius * sampler.sample_uniform(0.7, 1.25);
                Solid {
                    is_accessory,
                    ..Solid::new_capsule((start, radius), (end, radius), sample_fabric(sampler))
                }
            })
        };
    candidates.into_iter().filter_map(sample_attachment).collect()
}
