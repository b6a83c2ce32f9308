//! The training options, which `train` and `eval` take as flags.

use passerby_core::describe::{Cue, Cues};
use passerby_core::model::Model;

use super::pm3ir;
use super::threshold::DEFAULT_FPIR;

/// The set of cues that a model may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The strip signature, plus each other cue that improves cross-validated accuracy
    #[default]
    Fused,
    /// Discriminative video ranking only
    Dvr,
    /// The differential spatiogram only
    Spatiogram,
}

impl Method {
    /// Returns the cues that the method may use.
    pub fn get_cues(self) -> Cues<bool> {
        match self {
            Self::Fused => Cues::splat(true),
            Self::Dvr => Cues::only(Cue::Dvr),
            Self::Spatiogram => Cues::only(Cue::Spatiogram),
        }
    }
}

/// Training options. The same options and tracks give the same model file.
#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "training")]
pub struct Options {
    /// The cues to use
    #[arg(long, value_enum, default_value_t)]
    pub method: Method,
    /// Use the images, camera names and times, but no identity labels
    #[arg(long)]
    pub no_labels: bool,
    /// The target percentage of unknown people who are identified as an enrolled person (FPIR)
    #[arg(
        long = "stranger-rate",
        value_name = "PERCENT",
        default_value_t = 100.0 * DEFAULT_FPIR,
        value_parser = parse_percentage
    )]
    pub fpir_percent: f64,
    /// The algorithm that learns DVR's weights
    #[arg(long, value_enum, default_value_t)]
    pub pm3ir: pm3ir::Variant,
    /// The random seed for folds, negative sampling and random splits
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Options {
    /// Returns the cues that training reads. Fusion weights need labels, so `no_labels` limits
    /// [`Method::Fused`] to the built-in model's cues.
    pub fn get_cues(&self) -> Cues<bool> {
        if self.no_labels { self.get_linking_cues() } else { self.method.get_cues() }
    }

    /// Returns the cues that training reads from tracks with times. An identity's centroid averages only the
    /// signature, so [`Method::Fused`] uses no other cue.
    pub fn get_linking_cues(&self) -> Cues<bool> {
        if self.method == Method::Fused { Model::BUILT_IN.cues() } else { self.method.get_cues() }
    }
}

impl Default for Options {
    fn default() -> Self {
        let (method, pm3ir) = Default::default();
        Self { method, no_labels: false, fpir_percent: 100.0 * DEFAULT_FPIR, pm3ir, seed: 0 }
    }
}

fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|percentage| *percentage > 0.0 && *percentage < 100.0)
        .ok_or("expected a number above 0 and below 100")
}
