//! Objects that are not people: the detector's hard negatives, and its occluders.

use super::random::Sampler;
use super::raster::Material;
use super::solid::Solid;

/// A vehicle, a trolley, a door, a dog or a random shape, and its speed in metres per second.
pub fn sample_moving_prop(sampler: &mut Sampler) -> (Vec<Solid>, f32) {
    let speed = sampler.sample_uniform(0.3, 2.0);
    match sampler.sample_index(7) {
        0..2 => (sample_vehicle(sampler), 5.0 * speed),
        2 => (sample_cuboid(sampler, [0.55, 0.9, 0.9], 0.15), speed),
        3 => (sample_cuboid(sampler, [0.05, 0.9, 2.0], 0.0), 0.5 * speed),
        4 => (sample_dog(sampler), speed),
        5 => (sample_cuboid(sampler, [1.0, 1.5, 1.0], 0.0), 2.0 * speed),
        _ => (sample_cluster(sampler, 6, 0.3), speed),
    }
}

/// A pole, a sign, a bollard, a tree, a tripod, a bin, a barrier, a parked vehicle or a random shape.
pub fn sample_static_prop(sampler: &mut Sampler) -> Vec<Solid> {
    let material = sample_paint(sampler);
    let make_post = |height: f32, low_radius: f32, high_radius: f32| {
        Solid::new_capsule(([0.0; 3], low_radius), ([0.0, 0.0, height], high_radius), material)
    };
    let (height, radius) = (sampler.sample_uniform(1.2, 3.5), sampler.sample_log_uniform(0.03, 0.15));
    match sampler.sample_index(10) {
        0 => vec![make_post(2.0 * height, radius, radius)],
        1 => [vec![make_post(height, 0.04, 0.04)], sample_cuboid(sampler, [0.7, 0.1, 0.6], height - 0.3)]
            .concat(),
        2 => vec![make_post(0.35 * height, 0.06 + radius, sampler.sample_uniform(0.03, 0.2))],
        3 => {
            let crown = sample_cluster(sampler, 7, 0.6).into_iter();
            let crown = crown.map(|solid| Solid {
                geometry: solid.geometry.transform(1.0, |[x, y, z]| [x, y, z + height]),
                ..solid
            });
            crown.chain([make_post(height, radius + 0.05, radius)]).collect()
        }
        4 => [[0.4, 0.0], [-0.2, 0.35], [-0.2, -0.35]]
            .map(|[x, y]| {
                Solid::new_capsule(([x, y, 0.0], 0.025), ([0.0, 0.0, 0.5 * height], 0.04), material)
            })
            .to_vec(),
        5 | 6 => sample_cuboid(sampler, [0.55, 0.5, 1.2], 0.0),
        7 => sample_cuboid(sampler, [0.4, 2.5, 0.7], 0.0),
        8 => sample_vehicle(sampler),
        _ => sample_cluster(sampler, 5, 0.3),
    }
}

fn sample_paint(sampler: &mut Sampler) -> Material {
    let colour = sampler.sample_colour(0.03, 0.95);
    Material::sample(sampler, colour, 0.2, 0.3)
}

/// One material for each axis, as if they were lit differently.
fn sample_faces(sampler: &mut Sampler, max_brightness: f32) -> [Material; 3] {
    let colour = sampler.sample_colour(0.03, max_brightness);
    [(); 3].map(|()| {
        let brightness = sampler.sample_uniform(0.7, 1.2);
        Material::sample(sampler, colour.map(|value| value * brightness), 0.3, 0.25)
    })
}

/// A box of about `size`, `elevation` above the ground.
fn sample_cuboid(sampler: &mut Sampler, size: [f32; 3], elevation: f32) -> Vec<Solid> {
    let [x, y, z] = size.map(|length| length * sampler.sample_log_uniform(0.6, 1.5));
    Solid::new_cuboid(
        [-x / 2.0, -y / 2.0, elevation],
        [x / 2.0, y / 2.0, elevation + z],
        sample_faces(sampler, 0.95),
    )
    .to_vec()
}

fn sample_vehicle(sampler: &mut Sampler) -> Vec<Solid> {
    let (half_length, roof) = (sampler.sample_uniform(1.7, 3.0), sampler.sample_uniform(1.35, 2.3));
    let (body, mut cabin) = (sample_faces(sampler, 0.95), sample_faces(sampler, 0.35));
    cabin[2] = body[2];
    let mut solids =
        Solid::new_cuboid([-0.85, -half_length, 0.25], [0.85, half_length, 0.65 * roof], body).to_vec();
    solids.extend(Solid::new_cuboid(
        [-0.75, -0.75 * half_length, 0.65 * roof],
        [0.75, 0.4 * half_length, roof],
        cabin,
    ));
    let tyre = Material::sample(sampler, [0.08; 3], 0.1, 0.2);
    for [x, y] in [[-0.8, -0.65], [-0.8, 0.65], [0.8, -0.65], [0.8, 0.65]] {
        let hub = ([x, y * half_length, 0.3], 0.3);
        solids.push(Solid::new_capsule(hub, hub, tyre));
    }
    solids
}

fn sample_dog(sampler: &mut Sampler) -> Vec<Solid> {
    let (fur, size) = (sample_paint(sampler), sampler.sample_uniform(0.25, 0.6));
    let mut solids = vec![
        Solid::new_capsule(
            ([0.0, -0.6 * size, size], 0.25 * size),
            ([0.0, 0.5 * size, size], 0.28 * size),
            fur,
        ),
        Solid::new_capsule(
            ([0.0, 0.7 * size, 1.3 * size], 0.2 * size),
            ([0.0, 1.1 * size, 1.25 * size], 0.1 * size),
            fur,
        ),
    ];
    solids.extend([-0.6, -0.55, 0.45, 0.5].map(|y| {
        let paw = [sampler.sample_offset(0.15 * size), (y + sampler.sample_offset(0.3)) * size, 0.0];
        Solid::new_capsule(([0.0, y * size, size], 0.1 * size), (paw, 0.06 * size), fur)
    }));
    solids
}

/// Up to `max_count` capsules, with radii of up to `max_radius`.
fn sample_cluster(sampler: &mut Sampler, max_count: usize, max_radius: f32) -> Vec<Solid> {
    let mut material = sample_paint(sampler);
    let (spread, height) = (sampler.sample_uniform(0.3, 1.0), sampler.sample_uniform(0.4, 2.0));
    let count = 1 + sampler.sample_index(max_count);
    let sample_capsule = |_| {
        if sampler.sample_bool(0.3) {
            material = sample_paint(sampler);
        }
        let [start, end] = [(); 2].map(|()| {
            let centre = [
                sampler.sample_offset(spread),
                sampler.sample_offset(spread),
                sampler.sample_uniform(0.0, height),
            ];
            (centre, max_radius * sampler.sample_log_uniform(0.15, 1.0))
        });
        Solid::new_capsule(start, end, material)
    };
    (0..count).map(sample_capsule).collect()
}
