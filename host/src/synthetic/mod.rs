//! Synthetic footage, for the demo and for tests. It supports no claim of accuracy.
//!
//! A [`Site`] has an unbounded number of people and cameras, identified by index. It generates cropped tracks
//! as a data set, and full frames as a [`Scene`]. The same seed gives the same bytes on every platform.
//!
//! ```
//! use passerby::synthetic::{Heading, Site, Walk};
//!
//! let site = Site::new(1);
//! let training_set = site.generate_dataset(0..20, 2, 30);
//! assert_eq!(training_set.tracks.len(), 40);
//!
//! let walks = [Walk::new(20, 0, 0.5, Heading::Right), Walk::new(21, 10, 0.9, Heading::Left)];
//! assert_eq!(site.generate_scene(0, &walks).get_ground_truth(60).len(), 2);
//! ```

mod camera;
mod canvas;
mod random;
mod scene;
mod site;
pub(crate) mod training;
mod walker;

pub use self::scene::{FRAME_RATE, GroundTruthBox, Heading, Scene, Walk};
pub use self::site::Site;
