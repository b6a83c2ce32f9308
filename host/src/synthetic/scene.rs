//! Renders full frames from a list of walks.

use std::ops::Range;
use std::sync::Arc;

use image::RgbImage;
use passerby_core::frame::{CAMERA_HEIGHT, CAMERA_WIDTH, Rect};

use super::camera::{Camera, FRAME_WIDTH, project_lane};
use super::canvas::Canvas;
use super::random::Seed;
use super::walker::{BOX_WIDTH, Pose, Walker};
use crate::media::{CameraFrame, FrameSource};

/// Frames per second.
pub const FRAME_RATE: usize = 25;

/// The number of empty frames after the last walk, in which a tracker can close its tracks.
const TRAILING_FRAME_COUNT: usize = 2 * FRAME_RATE;
/// The number of frames over which the gait amplitude ramps down before a pause, and up after it.
const EASING_FRAME_COUNT: f32 = 5.0;

/// The direction of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heading {
    /// From the right edge to the left edge.
    Left,
    /// From the left edge to the right edge.
    Right,
}

/// One crossing of the frame, which takes three to nine seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    /// The same index denotes the same person in every scene and data set of a site.
    pub person_index: usize,
    /// The frame in which the person starts, just outside the field of view.
    pub start_frame: usize,
    /// The depth: from 0, the farthest (about 70 pixels tall), to 1, the nearest (about 110).
    pub lane: f32,
    /// The direction.
    pub heading: Heading,
    /// The frames, relative to `start_frame`, in which the person is stationary. The range may be empty.
    pub pause_frames: Range<usize>,
}

impl Walk {
    /// Creates a walk without a pause.
    pub fn new(person_index: usize, start_frame: usize, lane: f32, heading: Heading) -> Self {
        Self { person_index, start_frame, lane, heading, pause_frames: 0..0 }
    }
}

/// The true bounding box of one person in one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroundTruthBox {
    /// Index into the walks of the scene.
    pub walk_index: usize,
    /// The [`Walk::person_index`] of that walk.
    pub person_index: usize,
    /// Clipped to the frame. Nearer people may occlude it.
    pub rect: Rect,
}

/// A person's appearance and trajectory.
#[derive(Clone, Debug)]
pub(super) struct Actor {
    pub walker: Walker,
    pub walk: Walk,
}

impl Actor {
    /// Returns the height in pixels.
    fn compute_height(&self) -> f32 {
        project_lane(self.walk.lane).1 * self.walker.relative_height
    }

    /// Returns how far outside the frame the walk starts and ends, so that no limb or shadow is visible.
    fn compute_margin(&self) -> f32 {
        0.4 * self.compute_height()
    }

    /// Returns the speed in pixels per frame.
    fn compute_speed(&self) -> f32 {
        self.walker.compute_stride_length() * self.compute_height() * self.walker.cadence / FRAME_RATE as f32
    }

    /// Returns the frames of the scene that the walk spans.
    fn compute_frame_range(&self) -> Range<usize> {
        let Walk { start_frame, pause_frames, .. } = &self.walk;
        let moving_count = ((FRAME_WIDTH + 2.0 * self.compute_margin()) / self.compute_speed()) as usize + 1;
        let paused_count = if pause_frames.start < moving_count { pause_frames.len() } else { 0 };
        *start_frame..start_frame + moving_count + paused_count
    }

    /// Returns the pose `elapsed_frames` after the start of the walk.
    pub fn compute_pose(&self, elapsed_frames: usize) -> Pose {
        let Walk { lane, heading, pause_frames: ref pause, .. } = self.walk;
        let moving_frames = (elapsed_frames - (pause.start..elapsed_frames.min(pause.end)).len()) as f32;
        let frames_from_pause =
            pause.start.saturating_sub(elapsed_frames).max(elapsed_frames.saturating_sub(pause.end));
        let direction = if heading == Heading::Right { 1.0 } else { -1.0 };
        let centre_offset = moving_frames * self.compute_speed() - self.compute_margin() - FRAME_WIDTH / 2.0;
        Pose {
            position: [FRAME_WIDTH / 2.0 + direction * centre_offset, project_lane(lane).0],
            height: self.compute_height(),
            direction,
            stride_count: moving_frames * self.walker.cadence / FRAME_RATE as f32,
            gait_amplitude: if pause.is_empty() {
                1.0
            } else {
                (frames_from_pause as f32 / EASING_FRAME_COUNT).min(1.0)
            },
        }
    }
}

/// Returns the columns and rows of the bounding box of a pose, clipped to the frame.
pub(super) fn compute_bounds(&Pose { position: [x, y], height, .. }: &Pose) -> [Range<usize>; 2] {
    let clip_span = |start: f32, end: f32, limit: u16| {
        let [start, end] = [start, end].map(|edge| usize::from(limit).min((edge + 0.5) as usize));
        start..end
    };
    let half_width = BOX_WIDTH * height / 2.0;
    [
        clip_span(x - half_width, x + half_width, CAMERA_WIDTH),
        clip_span(y - 1.01 * height, y + 0.01 * height, CAMERA_HEIGHT),
    ]
}

/// Draws all shadows, and then `walkers`, which must be sorted from farthest to nearest.
pub(super) fn draw_walkers(canvas: &mut Canvas, walkers: &[(&Walker, Pose)]) {
    walkers.iter().for_each(|(walker, pose)| walker.draw_shadow(canvas, pose));
    walkers.iter().for_each(|(walker, pose)| walker.draw_body(canvas, pose));
}

/// A synthetic video of 320×240 pixels and 25 frames per second, with its ground truth.
#[derive(Clone, Debug)]
pub struct Scene {
    pub(super) camera: Arc<Camera>,
    pub(super) actors: Vec<Actor>,
    pub(super) noise_seed: Seed,
}

impl Scene {
    /// Returns the number of frames, including two seconds after the last walk.
    pub fn get_frame_count(&self) -> usize {
        self.actors.iter().map(|actor| actor.compute_frame_range().end).max().unwrap_or(0)
            + TRAILING_FRAME_COUNT
    }

    /// Iterates over the walk index, the actor and the pose of each walk that spans `frame_index`.
    fn iter_poses(&self, frame_index: usize) -> impl Iterator<Item = (usize, &Actor, Pose)> {
        let actors = self.actors.iter().enumerate();
        actors.filter(move |(_, actor)| actor.compute_frame_range().contains(&frame_index)).map(
            move |(walk_index, actor)| {
                (walk_index, actor, actor.compute_pose(frame_index - actor.walk.start_frame))
            },
        )
    }

    /// Renders a frame as RGB888. Frames may be rendered in any order.
    pub fn render_image(&self, frame_index: usize) -> RgbImage {
        let mut walkers: Vec<_> =
            self.iter_poses(frame_index).map(|(_, actor, pose)| (&actor.walker, pose)).collect();
        walkers.sort_by(|a, b| a.1.position[1].total_cmp(&b.1.position[1]));
        let mut canvas = self.camera.background.clone();
        draw_walkers(&mut canvas, &walkers);
        self.camera.capture_image(&canvas, &mut self.noise_seed.derive_child(frame_index).create_rng())
    }

    /// Renders a frame in the sensor's format.
    pub fn render_frame(&self, frame_index: usize) -> CameraFrame {
        CameraFrame::new(&self.render_image(frame_index), frame_index as u64 * 1000 / FRAME_RATE as u64)
    }

    /// Returns the bounding boxes that intersect a frame, in the order of the walks.
    pub fn get_ground_truth(&self, frame_index: usize) -> Vec<GroundTruthBox> {
        let to_box = |(walk_index, actor, pose): (usize, &Actor, Pose)| {
            let [[x, width], [y, height]] =
                compute_bounds(&pose).map(|span| [span.start as u16, span.len() as u16]);
            let rect = Rect { x, y, width, height };
            (width > 0).then_some(GroundTruthBox { walk_index, person_index: actor.walk.person_index, rect })
        };
        self.iter_poses(frame_index).filter_map(to_box).collect()
    }

    /// Returns a source that renders every frame in order.
    pub fn to_source(&self) -> FrameSource {
        let scene = self.clone();
        let frames = (0..self.get_frame_count()).map(move |frame_index| Ok(scene.render_frame(frame_index)));
        FrameSource::new((CAMERA_WIDTH.into(), CAMERA_HEIGHT.into()), FRAME_RATE as f64, frames)
    }
}
