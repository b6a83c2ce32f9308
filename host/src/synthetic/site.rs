//! Generates the people, cameras, data sets and scenes of a site from one seed.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use image::RgbImage;
use rand::RngExt;

use super::camera::{Camera, FRAME_WIDTH};
use super::random::{Seed, choose_option};
use super::scene::{self, Actor, Heading, Scene, Walk};
use super::walker::Walker;
use crate::dataset::{Dataset, DatasetBuilder, ImageSequence, Layout};

/// A generator of people and cameras.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    person_seed: Seed,
    camera_seed: Seed,
    track_seed: Seed,
    noise_seed: Seed,
}

impl Site {
    /// Creates the site that `seed` determines.
    pub fn new(seed: u64) -> Self {
        let [person_seed, camera_seed, track_seed, noise_seed] =
            [0, 1, 2, 3].map(|index| Seed(seed).derive_child(index));
        Self { person_seed, camera_seed, track_seed, noise_seed }
    }

    /// Returns the name of a camera in a data set: `cam1` for `camera_index` 0.
    pub fn format_camera_name(camera_index: usize) -> String {
        format!("cam{}", camera_index + 1)
    }

    /// Returns the name of a person in a data set: `walker_1` for `person_index` 0.
    pub fn format_person_name(person_index: usize) -> String {
        format!("walker_{}", person_index + 1)
    }

    /// Generates a track of `frame_count` crops, at least one, for each of `people` in `camera_count` cameras.
    ///
    /// Crops are rendered on demand, so they use no memory. [`Dataset::save_images`] writes them to disk.
    pub fn generate_dataset(&self, people: Range<usize>, camera_count: usize, frame_count: usize) -> Dataset {
        let mut builder = DatasetBuilder::default();
        for camera_index in 0..camera_count {
            let camera = self.generate_camera(camera_index);
            let camera_name = Self::format_camera_name(camera_index);
            for person_index in people.clone() {
                let seed = self.track_seed.derive_child(camera_index).derive_child(person_index);
                let rng = &mut seed.create_rng();
                let heading = choose_option(rng, &[Heading::Left, Heading::Right]);
                let actor = self.generate_actor(Walk::new(person_index, 0, rng.random(), heading));
                let track = SyntheticTrack {
                    camera: camera.clone(),
                    actor,
                    first_frame: rng.random_range(0..100),
                    frame_count,
                    trim_fractions: [0; 2].map(|_| rng.random_range(-0.1..0.15f32).max(0.0)),
                    seed,
                };
                builder.add_track(&camera_name, &Self::format_person_name(person_index), "", track);
            }
        }
        builder.build(Layout::Generic, Path::new("synthetic"))
    }

    /// Generates the video of `walks` from the camera with `camera_index`.
    pub fn generate_scene(&self, camera_index: usize, walks: &[Walk]) -> Scene {
        Scene {
            camera: self.generate_camera(camera_index),
            actors: walks.iter().map(|walk| self.generate_actor(walk.clone())).collect(),
            noise_seed: self.noise_seed.derive_child(camera_index),
        }
    }

    fn generate_camera(&self, camera_index: usize) -> Arc<Camera> {
        Arc::new(Camera::new(camera_index, &mut self.camera_seed.derive_child(camera_index).create_rng()))
    }

    fn generate_actor(&self, walk: Walk) -> Actor {
        Actor {
            walker: Walker::new(&mut self.person_seed.derive_child(walk.person_index).create_rng()),
            walk,
        }
    }
}

/// The crops of one walker in one camera.
#[derive(Debug)]
struct SyntheticTrack {
    camera: Arc<Camera>,
    actor: Actor,
    /// The frame of the walk at which the track starts.
    first_frame: u32,
    frame_count: usize,
    /// The fractions of the height that are removed from the top and the bottom of the box.
    trim_fractions: [f32; 2],
    seed: Seed,
}

impl ImageSequence for SyntheticTrack {
    fn get_image_count(&self) -> usize {
        self.frame_count.max(1)
    }

    fn read_image(&self, index: usize) -> Result<RgbImage> {
        let rng = &mut self.seed.derive_child(index).create_rng();
        let mut pose = self.actor.compute_pose(self.first_frame as usize + index);
        // The x coordinate wraps around, so that a track of any length stays inside the frame.
        let margin = pose.height / 4.0;
        pose.position[0] = margin + pose.position[0].rem_euclid(FRAME_WIDTH - 2.0 * margin);
        let [columns, rows] = scene::compute_bounds(&pose);
        // Trimming and jitter model a tracker's box, which is off-centre and may exclude the head or the feet.
        let [top_trim, bottom_trim] = self.trim_fractions.map(|fraction| (fraction * pose.height) as usize);
        let rows = rows.start + top_trim..rows.end - bottom_trim;
        pose.position = pose.position.map(|coordinate| coordinate + rng.random_range(-0.6..0.6));

        let mut canvas = self.camera.background.copy_region(columns, rows);
        scene::draw_walkers(&mut canvas, &[(&self.actor.walker, pose)]);
        Ok(self.camera.capture_image(&canvas, rng))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::scene::FRAME_RATE;

    fn compute_digest(bytes: &[u8]) -> u64 {
        bytes.iter().fold(0, |digest, &byte| digest.wrapping_mul(1_000_003) ^ u64::from(byte))
    }

    #[test]
    fn seed_determines_every_byte() {
        let compute_frame_digest = |seed| {
            let scene = Site::new(seed).generate_scene(1, &[Walk::new(3, 0, 0.5, Heading::Left)]);
            compute_digest(scene.render_frame(50).as_bytes())
        };
        // Recorded on x86-64 Linux. Every other platform must give the same value.
        assert_eq!(compute_frame_digest(1), 11_468_125_576_527_852_109);
        assert_ne!(compute_frame_digest(2), compute_frame_digest(1));
    }

    #[test]
    fn seed_determines_every_crop() {
        let tracks = Site::new(1).generate_dataset(0..8, 4, 3).tracks;
        let bytes: Vec<_> =
            tracks.iter().flat_map(|track| track.read_middle_image().unwrap().into_raw()).collect();
        assert_eq!(compute_digest(&bytes), 3_217_841_736_216_741_345);
    }

    #[test]
    fn track_is_independent_of_the_other_tracks() {
        let read_crops = |people, track_index: usize| {
            Site::new(1).generate_dataset(people, 2, 3).tracks[track_index].read_crops().unwrap()
        };
        assert_eq!(read_crops(0..5, 9), read_crops(4..5, 1));
        assert_ne!(read_crops(4..5, 0), read_crops(4..5, 1));
    }

    #[test]
    fn ground_truth_box_contains_the_walker() {
        let site = Site::new(4);
        let background = site.generate_scene(0, &[]).render_image(55);
        for person_index in 0..8 {
            let walk = Walk::new(person_index, 0, person_index as f32 / 7.0, Heading::Right);
            let scene = site.generate_scene(0, &[walk]);
            let (rect, image) = (scene.get_ground_truth(55)[0].rect, scene.render_image(55));
            let is_inside = |x: u32, y: u32| {
                x.wrapping_sub(rect.x.into()) < rect.width.into()
                    && y.wrapping_sub(rect.y.into()) < rect.height.into()
            };
            // A shadow removes at most a quarter of the brightness, which is below this threshold.
            let is_foreground = |x, y| {
                (0..3).any(|channel| image[(x, y)][channel].abs_diff(background[(x, y)][channel]) > 60)
            };
            let foreground = image.enumerate_pixels().filter(|&(x, y, _)| is_foreground(x, y));
            let (inside, outside): (Vec<_>, Vec<_>) = foreground.partition(|&(x, y, _)| is_inside(x, y));
            assert!(
                inside.len() > 200 && outside.len() < inside.len() / 15,
                "{} foreground pixels inside the box, {} outside",
                inside.len(),
                outside.len()
            );
        }
    }

    #[test]
    fn walker_crosses_the_frame_and_is_stationary_during_a_pause() {
        let walk = Walk { pause_frames: 40..100, ..Walk::new(0, 10, 0.3, Heading::Left) };
        let scene = Site::new(1).generate_scene(0, &[walk]);
        let get_x = |frame_index| scene.get_ground_truth(frame_index).first().map(|truth| truth.rect.x);
        let positions: Vec<_> = (0..scene.get_frame_count()).filter_map(get_x).collect();
        assert!(positions.is_sorted_by(|a, b| a >= b) && positions[0] > 310 && positions.ends_with(&[0]));
        assert!(get_x(49) > get_x(50) && get_x(50) == get_x(110) && get_x(110) > get_x(111));
        assert_eq!((get_x(10), get_x(scene.get_frame_count() - 2 * FRAME_RATE)), (None, None));
        assert_eq!(scene.to_source().nth(2).unwrap().unwrap().timestamp_ms, 80);
    }
}
