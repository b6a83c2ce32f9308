//! Discriminative video ranking (Wang, Gong, Zhu and Wang, ECCV 2014).
//!
//! The optical flow energy of the legs is periodic with the gait. Its local extrema are landmarks, and
//! the frames around each form a fragment, which has a HOG3D descriptor. The distance between two tracks
//! is the minimum over their pairs of fragments, under weights that the host learns.
//!
//! ```
//! use passerby_core::{crop::Crop, describe::dvr};
//!
//! let mut gait = dvr::Gait::new();
//! gait.push(&Crop::new(), &mut ());
//! let mut fragments = gait.finish(&mut ());
//! dvr::Weights::UNIFORM.fold_into(&mut fragments);
//! assert_eq!(dvr::compute_distance(&fragments, &fragments), 0);
//! ```

#[doc(hidden)]
pub mod flow;
mod gait;
mod history;
#[doc(hidden)]
pub mod hog3d;
mod score;
#[cfg(test)]
mod test_images;

pub use score::Fragments;
#[doc(hidden)]
pub use {
    gait::{CandidateFragment, Gait},
    history::{FRAGMENT_RADIUS, History, Landmark},
    score::{FRAGMENT_LEN, Fragment, Weights, compute_distance},
};
