//! The strip signature: an appearance descriptor that is robust to a change of camera.
//!
//! ```text
//! Crop ─▶ Histograms ─▶ Signature ─▶ Embedding ─▶ Appearance ─▶ Query ─▶ score
//! ```
//!
//! An [`Embedding`] includes the bias of its camera. The bias is subtracted only when two embeddings are
//! compared, with each camera's current [`Calibration`], so stored records stay valid when a calibration
//! changes.
//!
//! ```
//! use passerby_core::{crop::Crop, signature::*};
//!
//! let (mut histograms, mut signature) = (Histograms::new(), Signature::new());
//! histograms.push(&Crop::new(), &mut Scratch::new(), &mut ());
//! histograms.finish(&mut signature, &mut ());
//!
//! let (metric, mut calibration) = (Metric::BuiltIn, Calibration::new());
//! let embedding = metric.compute_embedding(&signature, &mut ());
//! calibration.observe(&embedding);
//! let appearance = metric.compute_appearance(embedding, &calibration);
//! assert_eq!(Query::new(&appearance, &calibration).compute_similarity(&appearance, &calibration), ONE);
//! ```

mod calibration;
mod cells;
mod histograms;
mod logarithm;
mod metric;
mod projection;
mod similarity;

pub use calibration::Calibration;
pub use cells::Scratch;
pub use histograms::Signature;
#[doc(hidden)]
pub use histograms::{FEATURE_COUNT, Histograms, STRIP_COUNT};
#[doc(hidden)]
pub use metric::{LearnedMetric, Metric};
pub use projection::Embedding;
#[doc(hidden)]
pub use projection::{COMPONENT_COUNT, DIMENSION_COUNT, Output, Projection, TARGET_VARIANCE};
pub use similarity::Appearance;
#[doc(hidden)]
pub use similarity::{Cohort, ONE, Query};
