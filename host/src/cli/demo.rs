//! `passerby demo`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Output;
use crate::demo::{DemoSummary, run_demo};

/// Train, recognise people across two emulated cameras, verify and report, on synthetic footage
#[derive(clap::Args)]
pub struct DemoArgs {
    /// The output directory for the report, the model and the events
    #[arg(short, long = "output", value_name = "DIR", default_value = "passerby-demo")]
    output_directory: PathBuf,
    /// The random seed of the synthetic site and its people
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl DemoArgs {
    pub fn run_command(self, output: &Output) -> Result<()> {
        let summary = run_demo(&self.output_directory, self.seed)?;
        output.print_result(&summary, || format_summary(&summary))?;
        let mismatch_count = summary.mismatch_count;
        ensure!(
            mismatch_count == 0,
            "the node's results differ from the host's: {mismatch_count} mismatches"
        );
        Ok(())
    }
}

fn format_summary(summary: &DemoSummary) -> String {
    let DemoSummary {
        training_person_count,
        traveller_count,
        enrolled_count,
        recognised_count,
        unknown_count,
        unknown_new_count,
        median_travel_time_s,
        verified_frame_count,
        mismatch_count,
        report_path,
    } = summary;
    let travel_time =
        median_travel_time_s.map(|median| format!(" Median travel time: {median:.0} s.")).unwrap_or_default();
    format!(
        "Trained on {training_person_count} synthetic people, and booted two Cortex-M7 nodes in QEMU.\n\
         {traveller_count} other people walked past the first camera, which enrolled {enrolled_count}.\n\
         The second camera recognised {recognised_count} of them, and reported {unknown_new_count} of \
         {unknown_count} unknown people as new.{travel_time}\n\
         Node against host, on {verified_frame_count} frames: {mismatch_count} mismatches.\n\
         Report: {}",
        report_path.display()
    )
}
