//! The differential spatiogram (Cardellicchio, D'Orazio, Politi and Renò, VISAPP 2015).
//!
//! The descriptor is a colour histogram for each horizontal strip. Two descriptors are compared by the
//! distances between corresponding strips (IrV), and by the distances among the strips of each (IaM). The
//! node uses 32 bins. The paper's colour models use the same code with 512.
//!
//! ```
//! use passerby_core::{crop::Crop, describe::spatiogram};
//!
//! let mut strips: spatiogram::Strips = spatiogram::Strips::new();
//! strips.push(&Crop::new(), &mut ());
//! let black = strips.finish(&mut ());
//! assert_eq!(spatiogram::compute_distance(&black, &black), 0);
//! ```

mod colour;
mod metric;
mod strips;

pub use metric::Spatiogram;
#[doc(hidden)]
pub use {
    colour::{COMPACT_BIN_COUNT, ColourModel, FULL_BIN_COUNT},
    metric::{Metric, ONE, PAIR_COUNT, STRIP_COUNT, compute_distance},
    strips::Strips,
};
