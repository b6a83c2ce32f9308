//! Cardellicchio, D'Orazio, Politi and Renò (2015).

use std::array::from_fn;

use passerby_core::crop::Crop;
use passerby_core::describe::spatiogram::{ColourModel, Metric};

const STRIP_COUNT: usize = 8;

/// A lookup table from colours to the histogram bins of one colour model.
pub struct BinTable {
    /// The bins of each RGB565 value.
    pub bins: Vec<Vec<usize>>,
    bin_count: usize,
}

impl BinTable {
    /// `colour_model` is one of the paper's models, or `None` for the node's compact model.
    pub fn new(colour_model: Option<ColourModel>) -> Self {
        let bins: Vec<_> = (0..=u16::MAX).map(|colour| compute_bins(colour_model, colour)).collect();
        Self { bin_count: bins.iter().flatten().max().unwrap() + 1, bins }
    }
}

fn compute_bins(colour_model: Option<ColourModel>, colour: u16) -> Vec<usize> {
    let extract_channel = |shift: u16, level_count: u16| {
        (f64::from((colour >> shift) % level_count) + 0.5) / f64::from(level_count)
    };
    let (r, g, b) = (extract_channel(11, 32), extract_channel(5, 64), extract_channel(0, 32));
    // Each axis is a value from 0 to 1 and a bin count. A value on a boundary belongs to the upper bin.
    let compute_bin = |axes: &[(f64, usize)]| {
        axes.iter().fold(0, |bin, &(value, count)| {
            bin * count + ((value * count as f64 + 1e-9) as usize).min(count - 1)
        })
    };
    let compute_hs_bin = || {
        let (max, min) = (r.max(g).max(b), r.min(g).min(b));
        let sectors = [(r, 0.0, g - b), (g, 120.0, b - r), (b, 240.0, r - g)];
        let (_, sector_hue, difference) = sectors.into_iter().find(|&(channel, ..)| channel == max).unwrap();
        let hue_degrees = (sector_hue + 60.0 * difference / (max - min)).rem_euclid(360.0);
        compute_bin(&[(hue_degrees / 360.0, 16), (1.0 - min / max, 16)])
    };
    let compute_log_bin = || compute_bin(&[r, b].map(|channel| (((channel / g).ln() + 1.0) / 2.0, 16)));
    match colour_model {
        None => vec![compute_bin(&[(r, 4), (g, 4), (b, 2)])],
        Some(ColourModel::Rgb) => vec![compute_bin(&[(r, 8), (g, 8), (b, 8)])],
        Some(ColourModel::NormalisedRgb) => {
            vec![compute_bin(&[r, g].map(|channel| (channel / (r + g + b), 16)))]
        }
        Some(ColourModel::Hs) => vec![compute_hs_bin()],
        Some(ColourModel::LogChromaticity) => vec![compute_log_bin()],
        Some(ColourModel::Fusion) => vec![compute_hs_bin(), 256 + compute_log_bin()],
    }
}

/// One track's strip histograms.
pub struct Spatiogram {
    /// The square root of each strip's normalised histogram.
    roots: Vec<Vec<f64>>,
    /// IaM: the distance between each pair of this track's strips.
    pub intra_distances: [[f64; STRIP_COUNT]; STRIP_COUNT],
}

impl Spatiogram {
    /// Pools the histograms of all `crops`.
    pub fn new(crops: &[Crop], bin_table: &BinTable) -> Self {
        let compute_roots = |strip: usize| {
            let mut histogram = vec![0.0; bin_table.bin_count];
            let pixels =
                crops.iter().flat_map(|crop| &crop.colour[8 * strip..][..8]).flat_map(|row| &row[8..24]);
            pixels
                .flat_map(|pixel| &bin_table.bins[usize::from(pixel.0)])
                .for_each(|&bin| histogram[bin] += 1.0);
            let total: f64 = histogram.iter().sum();
            histogram.iter().map(|count| (count / total).sqrt()).collect()
        };
        let roots: Vec<Vec<_>> = (0..STRIP_COUNT).map(compute_roots).collect();
        let intra_distances = from_fn(|i| from_fn(|j| compute_bhattacharyya_distance(&roots[i], &roots[j])));
        Self { roots, intra_distances }
    }

    /// IrV: the distance between each strip and the same strip of `other`.
    pub fn compute_inter_distances(&self, other: &Self) -> [f64; STRIP_COUNT] {
        from_fn(|i| compute_bhattacharyya_distance(&self.roots[i], &other.roots[i]))
    }

    /// Returns `metric` of the differential spatiogram of `self` and `other`.
    pub fn compute_metric(&self, other: &Self, metric: Metric) -> f64 {
        let inter = self.compute_inter_distances(other);
        let compute_entry = |i: usize, j: usize| {
            let intra_difference = self.intra_distances[i][j] - other.intra_distances[i][j];
            if i == j { inter[i] } else { (intra_difference.powi(2) * inter[i] * inter[j]).sqrt() }
        };
        match metric {
            Metric::Trace => (0..STRIP_COUNT).map(|i| compute_entry(i, i)).sum(),
            Metric::Determinant => (0..STRIP_COUNT).map(|i| compute_entry(i, i).max(1.0 / 255.0)).product(),
            Metric::Sum => {
                (0..STRIP_COUNT).flat_map(|i| (i..STRIP_COUNT).map(move |j| compute_entry(i, j))).sum()
            }
        }
    }
}

fn compute_bhattacharyya_distance(root_p: &[f64], root_q: &[f64]) -> f64 {
    (1.0 - root_p.iter().zip(root_q).map(|(p, q)| p * q).sum::<f64>()).max(0.0).sqrt()
}
