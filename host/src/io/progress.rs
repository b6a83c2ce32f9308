//! Progress indicators. They are drawn on standard error if it is a terminal, and cleared on drop.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Creates a progress bar of `step_count` steps.
pub(crate) fn create_bar(label: &'static str, step_count: usize) -> ProgressBar {
    apply_template(ProgressBar::new(step_count as u64), "{msg:12} {wide_bar} {pos}/{len} {eta}")
        .with_message(label)
}

/// Creates a step counter for work of unknown length.
pub(crate) fn create_counter(label: &'static str) -> ProgressBar {
    apply_template(ProgressBar::no_length(), "{msg:12} {pos} ({per_sec:0})").with_message(label)
}

fn apply_template(progress_bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    progress_bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
