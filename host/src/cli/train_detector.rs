//! `passerby train-detector`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::Output;
use crate::io::files;
use crate::train::detector::{DEFAULT_STEP_COUNT, train_detector};

/// Train the built-in person detector on generated scenes, and write its int8 weights
///
/// The weights are compiled into the firmware and into this command. In a checkout, `make detector` replaces them.
#[derive(clap::Args)]
pub struct TrainDetectorArgs {
    /// The output weights file
    #[arg(short, long = "output", value_name = "FILE")]
    output_path: PathBuf,
    /// The number of training steps. The default gives the built-in weights
    #[arg(long = "steps", value_name = "COUNT", default_value_t = NonZeroUsize::new(DEFAULT_STEP_COUNT).unwrap())]
    step_count: NonZeroUsize,
}

impl TrainDetectorArgs {
    pub fn run_command(self, output: &Output) -> Result<()> {
        files::check_writable(&self.output_path)?;
        let (weights, loss) = train_detector(self.step_count);
        files::write_atomic(&self.output_path, &weights)?;
        let (step_count, weights_bytes) = (self.step_count, weights.len());
        output.print_result(
            &json!({ "steps": step_count, "loss": loss, "weights_bytes": weights_bytes }),
            || {
                let path = self.output_path.display();
                format!(
                    "Wrote {path}: {weights_bytes} bytes, with a loss of {loss:.2} after {step_count} steps."
                )
            },
        )
    }
}
