//! A scene's people and props, and how they are drawn at any time.

use std::f32::consts::{PI, TAU};

use super::Annotation;
use super::figure::{Figure, sample_schematic_figure};
use super::props::{sample_moving_prop, sample_static_prop};
use super::random::Sampler;
use super::raster::{Canvas, Point, blend_colours, dot, merge_bounds, scale_colour};
use super::solid::Solid;
use super::viewpoint::{Position, Viewpoint};

/// The least height of a person, in pixels.
const MIN_PERSON_HEIGHT: f32 = 10.0;
/// The least distance between two people at time zero, in metres.
const MIN_PERSON_DISTANCE: f32 = 0.4;
/// The greatest area of a prop's bounding box, as a fraction of the image's area.
const MAX_PROP_AREA_FRACTION: f32 = 0.25;
/// The owner of a pixel that shows no actor.
const NO_OWNER: usize = usize::MAX;
/// The identity of [`merge_bounds`].
const EMPTY_BOUNDS: [Point; 2] = [[f32::MAX; 2], [f32::MIN; 2]];

enum Model {
    Person(Box<Figure>),
    /// A person without a gait.
    RigidPerson(Vec<Solid>),
    Prop(Vec<Solid>),
}

/// Something that moves along the ground in a straight line.
struct Actor {
    model: Model,
    /// At time zero.
    position: Position,
    /// The angle of its forward axis, in radians.
    heading: f32,
    /// In metres per second.
    speed: f32,
    /// The actor is absent before this time, and so from a background model that is older.
    arrival_time: f32,
}

impl Actor {
    /// The parts at `time`, in the viewpoint's coordinates.
    fn compute_solids(&self, time: f32) -> Vec<Solid> {
        let (mut solids, scale) = match &self.model {
            Model::Person(figure) => (figure.compute_pose(time), figure.scale),
            Model::RigidPerson(solids) | Model::Prop(solids) => (solids.clone(), 1.0),
        };
        let (sine, cosine) = libm::sincosf(self.heading);
        for solid in &mut solids {
            solid.geometry = solid.geometry.transform(scale, |position| {
                let [x, y, z] = position.map(|length| length * scale);
                let y = y + self.speed * time;
                [self.position[0] + x * cosine + y * sine, self.position[1] - x * sine + y * cosine, z]
            });
        }
        solids
    }

    /// The distance ahead of the camera at `time`, in metres along the ground.
    fn compute_depth(&self, time: f32) -> f32 {
        self.position[1] + self.speed * time * libm::cosf(self.heading)
    }
}

struct Lighting {
    /// The change in brightness along the image-plane part of a surface normal.
    gradient: Point,
    /// How much darker a rounded part is at its edge.
    edge_darkening: f32,
    /// The shadow's offset along the ground for each metre of height.
    shadow_direction: Point,
    shadow_opacity: f32,
    reflection_opacity: f32,
}

/// The camera, the light and the actors of one scene.
pub struct World {
    pub viewpoint: Viewpoint,
    lighting: Lighting,
    actors: Vec<Actor>,
}

impl World {
    /// If `is_schematic`, the people are rectangles that move across the view.
    pub fn sample(sampler: &mut Sampler, size: [usize; 2], is_schematic: bool) -> Self {
        let is_sunny = sampler.sample_bool(0.25);
        let (shadow_length, shading) = if is_sunny { (1.5, 0.5) } else { (0.3, 0.25) };
        let lighting = Lighting {
            gradient: [sampler.sample_offset(shading), -sampler.sample_uniform(0.0, shading)],
            edge_darkening: sampler.sample_uniform(-0.15, 0.25),
            shadow_direction: [(); 2].map(|()| sampler.sample_offset(shadow_length)),
            shadow_opacity: sampler.sample_uniform(0.0, 0.3) + if is_sunny { 0.3 } else { 0.0 },
            reflection_opacity: sampler.sample_uniform(-1.0, 0.35),
        };
        let mut world = Self { viewpoint: Viewpoint::sample(sampler, size), lighting, actors: Vec::new() };
        let group_count =
            if sampler.sample_bool(0.08) { 0 } else { sampler.sample_log_uniform(3.0, 14.0) as usize };
        let main_heading = if sampler.sample_bool(0.5) { PI / 2.0 } else { sampler.sample_uniform(0.0, PI) };
        (0..group_count).for_each(|_| world.add_group(sampler, main_heading, is_schematic));
        for _ in 0..sampler.sample_index(8) {
            let solids = sample_static_prop(sampler);
            world.add_prop(sampler, solids, 0.0);
        }
        while sampler.sample_bool(0.35) {
            let (solids, speed) = sample_moving_prop(sampler);
            world.add_prop(sampler, solids, speed);
        }
        world
    }

    /// Adds one to four people who walk or stand together.
    fn add_group(&mut self, sampler: &mut Sampler, main_heading: f32, is_schematic: bool) {
        let Some(mut position) = self.viewpoint.sample_ground_position(sampler, MIN_PERSON_HEIGHT) else {
            return;
        };
        let spread = if sampler.sample_bool(0.6) { 0.25 } else { PI };
        let heading = main_heading + PI * sampler.sample_index(2) as f32 + sampler.sample_offset(spread);
        let speed = if sampler.sample_bool(0.15) { 0.0 } else { sampler.sample_uniform(0.3, 1.9) };
        let arrival_time = if speed == 0.0 && sampler.sample_bool(0.6) { -1.0 } else { f32::NEG_INFINITY };
        for _ in 0..4 {
            let (model, heading) = if is_schematic {
                (
                    Model::RigidPerson(sample_schematic_figure(sampler)),
                    (PI / 2.0).copysign(libm::sinf(heading)),
                )
            } else {
                let figure = Box::new(Figure::sample(sampler, speed));
                (Model::Person(figure), heading + sampler.sample_offset(if speed == 0.0 { PI } else { 0.1 }))
            };
            let is_apart = |other: &Actor| {
                libm::hypotf(other.position[0] - position[0], other.position[1] - position[1])
                    > MIN_PERSON_DISTANCE
            };
            if self.actors.iter().all(is_apart) {
                self.actors.push(Actor { model, position, heading, speed, arrival_time });
            }
            if sampler.sample_bool(0.65) {
                break;
            }
            let ((sine, cosine), gap) =
                (libm::sincosf(sampler.sample_uniform(0.0, TAU)), sampler.sample_uniform(0.45, 1.0));
            position = [position[0] + gap * sine, position[1] + gap * cosine, 0.0];
        }
    }

    /// Adds a prop at a random position, unless it would exceed [`MAX_PROP_AREA_FRACTION`] there.
    fn add_prop(&mut self, sampler: &mut Sampler, solids: Vec<Solid>, speed: f32) {
        let arrival_time = if sampler.sample_bool(0.08) { -1.0 } else { f32::NEG_INFINITY };
        let heading = sampler.sample_uniform(0.0, TAU);
        let Some(position) = self.viewpoint.sample_ground_position(sampler, MIN_PERSON_HEIGHT) else {
            return;
        };
        let actor = Actor { model: Model::Prop(solids), position, heading, speed, arrival_time };
        let bounds = actor
            .compute_solids(0.0)
            .into_iter()
            .map(|solid| solid.geometry.project(&self.viewpoint).0.compute_bounds());
        let [low, high] = bounds.fold(EMPTY_BOUNDS, merge_bounds);
        let [width, height] = self.viewpoint.size;
        if (high[0] - low[0]) * (high[1] - low[1]) < MAX_PROP_AREA_FRACTION * (width * height) as f32 {
            self.actors.push(actor);
        }
    }

    /// Draws the scene at `time` seconds on `canvas`, and returns the people's boxes.
    ///
    /// Without `has_moving_actors`, it draws only what has always been stationary.
    pub fn render(&self, canvas: &mut Canvas, time: f32, has_moving_actors: bool) -> Vec<Annotation> {
        let is_present = |actor: &&Actor| {
            time >= actor.arrival_time
                && (has_moving_actors || actor.speed == 0.0)
                && actor.compute_depth(time) > 0.8
        };
        let mut actors: Vec<_> = self.actors.iter().filter(is_present).collect();
        actors.sort_by(|a, b| b.compute_depth(time).total_cmp(&a.compute_depth(time)));
        let solids: Vec<_> = actors.iter().map(|actor| actor.compute_solids(time)).collect();
        self.draw_ground_effects(canvas, solids.iter().flatten());

        let mut owners = vec![NO_OWNER; canvas.pixels.len()];
        let draw_actor =
            |(index, solids): (usize, &Vec<Solid>)| self.draw_actor(canvas, solids, index, &mut owners);
        let (bounds, pixel_counts): (Vec<_>, Vec<_>) = solids.iter().enumerate().map(draw_actor).unzip();
        let mut visible_counts = vec![0; actors.len()];
        owners.iter().filter(|&&owner| owner != NO_OWNER).for_each(|&owner| visible_counts[owner] += 1);
        let people = (0..actors.len()).filter(|&index| !matches!(actors[index].model, Model::Prop(_)));
        let annotate_person = |index: usize| {
            Annotation::from_bounds(
                bounds[index],
                visible_counts[index] as f32 / pixel_counts[index].max(1) as f32,
            )
        };
        people.map(annotate_person).collect()
    }

    /// Draws reflections and shadows.
    fn draw_ground_effects<'a>(&self, canvas: &mut Canvas, solids: impl Iterator<Item = &'a Solid>) {
        let Lighting { shadow_direction: [across, ahead], shadow_opacity, reflection_opacity, .. } =
            self.lighting;
        let mut shadow = vec![0f32; canvas.pixels.len()];
        for solid in solids {
            if reflection_opacity > 0.0 {
                let reflection =
                    solid.geometry.transform(1.0, |[x, y, z]| [x, y, -z]).project(&self.viewpoint).0;
                canvas.draw_outline(&reflection, &solid.material, 0.6 * reflection_opacity);
            }
            let outline = solid
                .geometry
                .transform(0.7, |[x, y, z]| [x + across * z, y + ahead * z, 0.0])
                .project(&self.viewpoint)
                .0;
            outline.rasterise(canvas.size, |fragment| {
                shadow[fragment.index] = shadow[fragment.index].max(fragment.coverage)
            });
        }
        canvas
            .pixels
            .iter_mut()
            .zip(shadow)
            .for_each(|(pixel, shadow)| *pixel = scale_colour(*pixel, 1.0 - shadow_opacity * shadow));
    }

    /// Marks the actor's pixels in `owners`. Returns its bounds without accessories, and its pixel count.
    fn draw_actor(
        &self,
        canvas: &mut Canvas,
        solids: &[Solid],
        actor_index: usize,
        owners: &mut [usize],
    ) -> ([Point; 2], usize) {
        let mut projections: Vec<_> =
            solids.iter().map(|solid| (solid.geometry.project(&self.viewpoint), solid)).collect();
        projections.sort_by(|((_, a), _), ((_, b), _)| a.total_cmp(b));
        let (mut bounds, mut pixel_count) = (EMPTY_BOUNDS, 0);
        for ((outline, scale), solid) in projections {
            if !solid.is_accessory {
                bounds = merge_bounds(bounds, outline.compute_bounds());
            }
            outline.rasterise(canvas.size, |fragment| {
                let brightness = 1.0 + dot(self.lighting.gradient, fragment.normal)
                    - self.lighting.edge_darkening * dot(fragment.normal, fragment.normal);
                let colour = solid
                    .material
                    .compute_colour([fragment.position[0] / scale, fragment.position[1] / scale]);
                let pixel = &mut canvas.pixels[fragment.index];
                *pixel = blend_colours(*pixel, scale_colour(colour, brightness), fragment.coverage);
                if fragment.coverage > 0.5 {
                    pixel_count += usize::from(
                        std::mem::replace(&mut owners[fragment.index], actor_index) != actor_index,
                    );
                }
            });
        }
        (bounds, pixel_count)
    }
}

#[cfg(test)]
mod tests {
    use super::super::raster::Material;
    use super::*;

    const SIZE: [usize; 2] = [160, 120];
    /// No material has this colour.
    const BACKDROP: [f32; 3] = [-1.0; 3];

    /// A world without shadows or reflections, with one person who carries nothing at the centre of the
    /// image.
    fn sample_single_person(seed: u64) -> Option<World> {
        let sampler = &mut Sampler::new(seed);
        let mut world = World::sample(sampler, SIZE, false);
        (world.lighting.shadow_opacity, world.lighting.reflection_opacity) = (0.0, 0.0);
        let mut solids = Figure::sample(sampler, 1.0).compute_pose(0.0);
        solids.retain(|solid| !solid.is_accessory);
        let position = world.viewpoint.unproject([80.0, 100.0], 0.0)?;
        let model = Model::RigidPerson(solids);
        world.actors = vec![Actor {
            model,
            position,
            heading: seed as f32,
            speed: 1.0,
            arrival_time: f32::NEG_INFINITY,
        }];
        Some(world)
    }

    fn render_on_flat_backdrop(world: &World, has_moving_actors: bool) -> (Canvas, Vec<Annotation>) {
        let mut canvas = Canvas::from_fn(SIZE, |_| BACKDROP);
        let annotations = world.render(&mut canvas, 0.0, has_moving_actors);
        (canvas, annotations)
    }

    #[test]
    fn box_matches_the_drawn_pixels() {
        let mut checked_count = 0;
        for world in (0..30).filter_map(sample_single_person) {
            let (mut canvas, annotations) = render_on_flat_backdrop(&world, true);
            let Some(person) = annotations.iter().find(|person| person.compute_visibility(SIZE) > 0.999)
            else {
                continue;
            };
            let mut bounds = EMPTY_BOUNDS;
            canvas.modify_pixels(|[x, y], pixel| {
                if *pixel != BACKDROP {
                    bounds = merge_bounds(bounds, [[x, y], [x + 1.0, y + 1.0]]);
                }
            });
            let expected = Annotation::from_bounds(bounds, 1.0);
            for axis in 0..2 {
                assert!(
                    (person.centre[axis] - expected.centre[axis]).abs() < 1.0,
                    "{person:?} != {expected:?}"
                );
                assert!((person.size[axis] - expected.size[axis]).abs() < 2.0, "{person:?} != {expected:?}");
            }
            checked_count += 1;
        }
        assert!(checked_count >= 15, "only {checked_count} people were wholly in view");
    }

    #[test]
    fn nearer_prop_occludes_a_person_and_has_no_annotation() {
        let mut world = (0..).find_map(sample_single_person).unwrap();
        assert_eq!(render_on_flat_backdrop(&world, true).1[0].unoccluded_fraction, 1.0);
        let material = Material::new_flat([0.5; 3]);
        let wall = Solid::new_cuboid([-2.0, -0.4, -0.5], [2.0, -0.3, 2.5], [material; 3]).to_vec();
        let [x, y, z] = world.actors[0].position;
        world.actors.push(Actor {
            model: Model::Prop(wall),
            position: [x, y - 0.1, z],
            heading: 0.0,
            ..world.actors[0]
        });
        let annotations = render_on_flat_backdrop(&world, true).1;
        assert_eq!(annotations.iter().map(|person| person.unoccluded_fraction).collect::<Vec<_>>(), [0.0]);
    }

    #[test]
    fn converged_background_omits_moving_people() {
        let (canvas, annotations) =
            render_on_flat_backdrop(&(0..).find_map(sample_single_person).unwrap(), false);
        assert!(annotations.is_empty() && canvas.pixels.iter().all(|&pixel| pixel == BACKDROP));
    }
}
