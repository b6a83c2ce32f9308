//! The papers' own variants and baselines. They run the core's integer code, but do not fit in a
//! record, so only `eval` offers them.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use passerby_core::describe::dvr::{self, CandidateFragment, Fragment, Fragments, Gait, Weights};
use passerby_core::describe::spatiogram::{ColourModel, FULL_BIN_COUNT, Metric, Spatiogram, Strips};
use passerby_core::math::fixed::round_div;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::dataset::Track;
use crate::io::progress;
use crate::train::GaitAnalysis;
use crate::train::pm3ir::{self, Example};

/// Eq. 9 compares at most this many fragments of a track: about two minutes of walking.
const MAX_FRAGMENTS_PER_TRACK: usize = 512;

/// The flags that select a [`Variant`].
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(id = "paper")]
pub struct Options {
    /// Evaluate the full-size spatiogram in this colour model [default with --metric: fusion]
    #[arg(
        long,
        value_name = "MODEL",
        value_parser = create_enum_parser(
            ["rgb", "normalised-rgb", "hs", "log-chromaticity", "fusion"],
            ColourModel::ALL
        )
    )]
    pub colour: Option<ColourModel>,
    /// Evaluate the full-size spatiogram with this metric [default with --colour: sum]
    #[arg(long, value_parser = create_enum_parser(["trace", "determinant", "sum"], Metric::ALL))]
    pub metric: Option<Metric>,
    /// Evaluate DVR on these fragments of each track, instead of the two that a record keeps
    #[arg(long, value_name = "SELECTION", conflicts_with_all = ["colour", "metric"])]
    pub fragments: Option<FragmentSelection>,
}

impl Options {
    /// Returns the variant that the flags select, if any. `learner` trains DVR's weights; `None` gives
    /// the unweighted L1 distance.
    pub fn get_variant(self, learner: Option<pm3ir::Variant>) -> Option<Variant> {
        match (self.fragments, self.colour, self.metric) {
            (Some(selection), ..) => Some(Variant::Dvr(selection, learner)),
            (None, None, None) => None,
            (None, colour, metric) => Some(Variant::Spatiogram(
                colour.unwrap_or(ColourModel::Fusion),
                metric.unwrap_or(Metric::Sum),
            )),
        }
    }
}

/// Returns a parser that maps each of `names` to the element of `values` at the same index.
fn create_enum_parser<T: Copy + Send + Sync + 'static, const N: usize>(
    names: [&'static str; N],
    values: [T; N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names)
        .map(move |name| values[names.iter().take_while(|&&other| other != name).count()])
}

/// The fragments that represent a track.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FragmentSelection {
    /// One at every landmark, as in the paper
    All,
    /// One at a random frame: SS-HOG3D in the paper's Table 4
    Random,
    /// The mean of four, evenly spaced: MS-HOG3D in the paper's Table 4
    Mean,
}

/// One row of a paper's comparison tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// The full-size differential spatiogram.
    Spatiogram(ColourModel, Metric),
    /// DVR, with weights from this learner, or uniform weights for `None`. With one fragment per track
    /// there is no selection step, and the published learner reduces to RankSVM.
    Dvr(FragmentSelection, Option<pm3ir::Variant>),
}

/// The features of a list of tracks under one [`Variant`].
pub struct VariantFeatures<'a> {
    tracks: &'a [Track],
    descriptors: Descriptors,
}

enum Descriptors {
    Spatiograms(Vec<Spatiogram<FULL_BIN_COUNT>>, Metric),
    Gaits(Vec<GaitAnalysis>, Option<pm3ir::Variant>),
}

/// Maps two track indices to the distance between those tracks. Lower is more similar.
pub type DistanceFunction<'a> = Box<dyn Fn(usize, usize) -> u32 + Send + Sync + 'a>;

impl<'a> VariantFeatures<'a> {
    /// Reads each of `tracks` and extracts its features. `seed` drives [`FragmentSelection::Random`].
    pub fn extract(variant: Variant, tracks: &'a [Track], seed: u64) -> Result<Self> {
        let progress_bar = progress::create_bar("describing", tracks.len());
        let descriptors = match variant {
            Variant::Spatiogram(colour_model, metric) => {
                let spatiograms = tracks.par_iter().map(|track| extract_spatiogram(track, colour_model));
                Descriptors::Spatiograms(
                    spatiograms.inspect(|_| progress_bar.inc(1)).collect::<Result<_>>()?,
                    metric,
                )
            }
            Variant::Dvr(selection, learner) => {
                let gaits = tracks.par_iter().enumerate().map(|(index, track)| {
                    let mut rng = ChaCha8Rng::seed_from_u64(seed);
                    rng.set_stream(index as u64);
                    extract_fragments(track, selection, rng)
                });
                Descriptors::Gaits(gaits.inspect(|_| progress_bar.inc(1)).collect::<Result<_>>()?, learner)
            }
        };
        Ok(Self { tracks, descriptors })
    }

    /// Fits the variant's parameters, if it has any, to the tracks of `training_people`.
    pub fn fit_distance(&self, training_people: &[usize], seed: u64) -> DistanceFunction<'_> {
        let (gaits, learner) = match &self.descriptors {
            Descriptors::Spatiograms(spatiograms, metric) => {
                return Box::new(|a, b| spatiograms[a].compute_metric(&spatiograms[b], *metric));
            }
            Descriptors::Gaits(gaits, learner) => (gaits, *learner),
        };
        let weights = fit_dvr_weights(self.tracks, gaits, training_people, learner, seed);
        let weight_pair = |pair: &[&Fragment]| {
            let mut fragments = Fragments::new([*pair[0], *pair[pair.len() - 1]]);
            weights.fold_into(&mut fragments);
            fragments
        };
        let pools: Vec<Vec<_>> = gaits
            .iter()
            .map(|gait| {
                gait.subsample_fragments(MAX_FRAGMENTS_PER_TRACK).chunks(2).map(weight_pair).collect()
            })
            .collect();
        Box::new(move |a, b| {
            pools[a]
                .iter()
                .flat_map(|a| pools[b].iter().map(move |b| dvr::compute_distance(a, b)))
                .fold(u32::MAX, u32::min)
        })
    }
}

/// Fits DVR's weights to the `tracks` of `training_people`, or returns uniform weights if `learner` is
/// `None`. `gaits` has one entry for each track.
pub fn fit_dvr_weights(
    tracks: &[Track],
    gaits: &[GaitAnalysis],
    training_people: &[usize],
    learner: Option<pm3ir::Variant>,
    seed: u64,
) -> Weights {
    let examples: Vec<_> = tracks
        .iter()
        .zip(gaits)
        .filter(|(track, _)| training_people.contains(&track.person_index))
        .map(|(track, gait)| Example { person: track.person_index, camera: track.camera_index, gait })
        .collect();
    learner.map_or(Weights::UNIFORM, |learner| pm3ir::train_weights(&examples, learner, seed))
}

fn extract_spatiogram(track: &Track, colour_model: ColourModel) -> Result<Spatiogram<FULL_BIN_COUNT>> {
    let mut strips = Strips::new();
    track.for_each_crop(|crop| strips.push_with_model(colour_model, crop))?;
    Ok(strips.finish(&mut ()))
}

fn extract_fragments(track: &Track, selection: FragmentSelection, mut rng: impl Rng) -> Result<GaitAnalysis> {
    let frame_count = track.get_frame_count() as u64;
    // Centres stay `margin` frames from both ends, so fragments are complete if the track is long enough.
    let margin = u64::from(dvr::FRAGMENT_RADIUS).min(frame_count.saturating_sub(1) / 2);
    let span = frame_count.saturating_sub(2 * margin).max(1);
    let offsets = match selection {
        FragmentSelection::All => return GaitAnalysis::from_track(track),
        FragmentSelection::Random => vec![rng.random_range(0..span)],
        FragmentSelection::Mean => [1, 3, 5, 7].map(|eighths| span * eighths / 8).to_vec(),
    };
    let centres: Vec<_> = offsets.iter().map(|offset| (margin + offset) as u32).collect();

    let (mut gait, mut fragments) = (Gait::new(), Vec::new());
    track.for_each_crop(|crop| {
        gait.push(crop, &mut ());
        let history = gait.get_history();
        let completed = centres.iter().filter(|&&centre| history.get_completed_frame() == Some(centre));
        fragments.extend(completed.map(|&centre| history.compute_fragment(centre)));
    })?;
    let history = gait.get_history();
    let pending = centres.iter().filter(|centre| history.get_pending_frames().contains(centre));
    fragments.extend(pending.map(|&centre| history.compute_fragment(centre)));

    let compute_mean = |index: usize| {
        round_div(fragments.iter().map(|fragment| u32::from(fragment[index])).sum(), centres.len() as u32)
            as u8
    };
    let mean = CandidateFragment { frame: centres[0], fragment: std::array::from_fn(compute_mean) };
    Ok(GaitAnalysis { flow_energy: Vec::new(), candidates: Vec::new(), selected: [mean.clone(), mean] })
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::synthetic::Site;

    fn parse_variant(flags: &[&str]) -> Result<Option<Variant>, clap::Error> {
        let command = Options::augment_args(clap::Command::new("eval").no_binary_name(true));
        Ok(Options::from_arg_matches(&command.try_get_matches_from(flags)?)?.get_variant(None))
    }

    #[test]
    fn flags_select_a_variant() {
        assert_eq!(parse_variant(&[]).unwrap(), None);
        for (flags, expected) in [
            (["--colour", "hs"], Variant::Spatiogram(ColourModel::Hs, Metric::Sum)),
            (["--metric", "trace"], Variant::Spatiogram(ColourModel::Fusion, Metric::Trace)),
            (["--fragments", "mean"], Variant::Dvr(FragmentSelection::Mean, None)),
        ] {
            assert_eq!(parse_variant(&flags).unwrap(), Some(expected));
        }
        assert!(parse_variant(&["--colour", "cmyk"]).is_err());
        assert!(parse_variant(&["--colour", "hs", "--fragments", "all"]).is_err());
    }

    #[test]
    fn every_selection_gives_normalised_fragments_at_any_track_length() {
        for frame_count in [1, 2, 20, 21, 40] {
            let dataset = Site::new(0).generate_dataset(0..1, 1, frame_count);
            for selection in [FragmentSelection::All, FragmentSelection::Random, FragmentSelection::Mean] {
                let gait =
                    extract_fragments(&dataset.tracks[0], selection, ChaCha8Rng::seed_from_u64(0)).unwrap();
                let fragments = gait.subsample_fragments(MAX_FRAGMENTS_PER_TRACK);
                // A mean that lacked one of its four fragments would have a norm 25% too small.
                for cell in fragments.into_iter().flat_map(|fragment| fragment.chunks(10)) {
                    let norm = cell.iter().map(|&value| u32::from(value).pow(2)).sum::<u32>().isqrt();
                    assert!(
                        (230..=257).contains(&norm),
                        "{selection:?} of {frame_count} frames has norm {norm}"
                    );
                }
            }
        }
    }
}
