//! Wang, Gong, Zhu and Wang (2014), with Kläser's HOG3D.

use passerby_core::crop::Crop;

/// The paper's L: the number of frames on each side of a fragment's centre.
const FRAGMENT_RADIUS: usize = 10;

/// Returns the mean luma of block (`x`, `y`) in a grid of `width` × `height` blocks that starts at row `top`.
fn compute_block_mean(crop: &Crop, top: usize, (width, height): (usize, usize), x: usize, y: usize) -> f64 {
    let pixels = crop.luma[top + y * height..][..height].iter().flat_map(|row| &row[x * width..][..width]);
    pixels.map(|&luma| f64::from(luma)).sum::<f64>() / (width * height) as f64
}

/// Returns the Lucas–Kanade flow in nine windows of the lower half, in crop pixels per frame.
pub fn compute_flow(previous: &Crop, current: &Crop) -> Vec<[f64; 2]> {
    let solve_window = |left: usize, top: usize| {
        // The normal equations `a`·flow = `b`, regularised by a unit gradient at each of the 20 points.
        let (mut a, mut b) = ([[20.0, 0.0], [0.0, 20.0]], [0.0; 2]);
        for (x, y) in (left..left + 4).flat_map(|x| (top..top + 5).map(move |y| (x, y))) {
            let mut gradient = [0.0; 3];
            for corner in 0..8 {
                let offset = [corner % 2, corner / 2 % 2, corner / 4];
                let luma = compute_block_mean(
                    [previous, current][offset[2]],
                    32,
                    (2, 2),
                    x + offset[0],
                    y + offset[1],
                );
                (0..3).for_each(|axis| gradient[axis] += [-luma, luma][offset[axis]] / 4.0);
            }
            for i in 0..2 {
                (0..2).for_each(|j| a[i][j] += gradient[i] * gradient[j]);
                b[i] -= gradient[i] * gradient[2];
            }
        }
        let v = (b[1] - a[1][0] / a[0][0] * b[0]) / (a[1][1] - a[1][0] / a[0][0] * a[0][1]);
        [(b[0] - a[0][1] * v) / a[0][0], v].map(|velocity: f64| 2.0 * velocity.clamp(-4.0, 4.0))
    };
    [0, 5, 10].into_iter().flat_map(|top| [2, 6, 10].map(|left| solve_window(left, top))).collect()
}

/// Returns the smoothed flow energy (Eq. 2) of each frame.
pub fn compute_energy_profile(crops: &[Crop]) -> Vec<f64> {
    let compute_energy =
        |pair: &[Crop]| compute_flow(&pair[0], &pair[1]).iter().map(|[u, v]| u.hypot(*v)).sum();
    let energies: Vec<f64> = crops.windows(2).map(compute_energy).collect();
    // Eight passes of a two-point mean equal the nine-tap binomial filter.
    let padded = (0..crops.len() + 8).map(|t| energies.get(t.saturating_sub(5)).or(energies.last()));
    let padded: Vec<_> = padded.map(|energy| energy.copied().unwrap_or(0.0)).collect();
    (0..8).fold(padded, |signal, _| signal.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).collect())
}

/// Returns the frame indices of the local minima of `profile`, and those of its local maxima.
pub fn find_landmarks(profile: &[f64]) -> [Vec<usize>; 2] {
    [-1.0, 1.0].map(|sign| {
        let is_extremum = |&t: &usize| {
            sign * profile[t] > sign * profile[t - 1] && sign * profile[t] >= sign * profile[t + 1]
        };
        (1..profile.len() - 1).filter(is_extremum).collect()
    })
}

/// The mapping of the icosahedron's 20 faces to histogram bins.
#[derive(Clone, Copy, Debug)]
pub enum Binning {
    /// Ten bins of mirror-image faces, as in the core.
    Mirrored,
    /// Ten bins of opposite faces: Kläser's half orientation.
    Unsigned,
    /// One bin per face: Kläser's full orientation.
    Signed,
}

/// Returns each face's axis and bin.
fn list_faces(binning: Binning) -> Vec<([f64; 3], usize)> {
    let phi = (1.0 + 5f64.sqrt()) / 2.0;
    let iter_half_axes = |sign: f64| {
        let corners = [[1.0, 1.0, sign], [-1.0, 1.0, sign], [1.0, -1.0, sign], [-1.0, -1.0, sign]];
        let others = [phi, -phi].map(|p| [[p, 0.0, sign / phi], [sign / phi, p, 0.0], [0.0, sign / phi, p]]);
        corners.into_iter().chain((0..6).map(move |index| others[index % 2][index / 2]))
    };
    let first_half = iter_half_axes(1.0).zip(0..);
    match binning {
        Binning::Mirrored => first_half.chain(iter_half_axes(-1.0).zip(0..)).collect(),
        Binning::Unsigned => {
            first_half.flat_map(|(axis, bin)| [(axis, bin), (axis.map(|x| -x), bin)]).collect()
        }
        Binning::Signed => first_half.chain(iter_half_axes(-1.0).zip(10..)).collect(),
    }
}

/// The histograms of one frame's ten cells.
pub type CellHistograms = Vec<Vec<f64>>;

/// Returns each frame's histograms, in grey levels per sub-block.
pub fn compute_histograms(crops: &[Crop], binning: Binning) -> Vec<CellHistograms> {
    let faces = list_faces(binning);
    let bin_count = faces.iter().map(|(_, bin)| bin + 1).max().unwrap();
    let compute_frame_histograms = |t: usize| {
        let get_luma = |t: usize, x, y: usize| compute_block_mean(&crops[t], 2, (4, 5), x, y.min(11));
        let mut cells = vec![vec![0.0; bin_count]; 10];
        for (x, y) in (1..7).flat_map(|x| (0..12usize).map(move |y| (x, y))) {
            let gradient = [
                (get_luma(t, x + 1, y) - get_luma(t, x - 1, y)) / 2.0,
                (get_luma(t, x, y + 1) - get_luma(t, x, y.saturating_sub(1))) / 2.0,
                get_luma(t, x, y) - get_luma(t.saturating_sub(1), x, y),
            ];
            let project_gradient = |axis: &[f64; 3]| (0..3).map(|k| axis[k] * gradient[k]).sum::<f64>();
            let magnitude = project_gradient(&gradient).sqrt();
            let votes: Vec<_> = faces
                .iter()
                .map(|(axis, _)| (project_gradient(axis) - 1.290994 * magnitude).max(0.0))
                .collect();
            let scale = magnitude / votes.iter().sum::<f64>().max(1e-12);
            for (index, cell) in cells.iter_mut().enumerate() {
                let (left, top) = (1 + index % 2 * 2, index / 2 * 2);
                if (left..left + 4).contains(&x) && (top..top + 4).contains(&y) {
                    faces.iter().zip(&votes).for_each(|((_, bin), vote)| cell[*bin] += vote * scale);
                }
            }
        }
        cells
    };
    (0..crops.len()).map(compute_frame_histograms).collect()
}

/// Returns the weighted sum of the histograms of `frames`, with each cell L2-normalised.
fn pool_histograms(frames: &[CellHistograms], get_weight: impl Fn(usize) -> f64) -> Vec<f64> {
    let pool_cell = |cell: usize| {
        let sum_bin =
            |bin: usize| frames.iter().enumerate().map(|(t, cells)| get_weight(t) * cells[cell][bin]).sum();
        let sums: Vec<f64> = (0..frames[0][cell].len()).map(sum_bin).collect();
        let norm = sums.iter().map(|sum| sum * sum).sum::<f64>().sqrt().max(1e-12);
        sums.into_iter().map(move |sum| sum / norm)
    };
    (0..10).flat_map(pool_cell).collect()
}

/// Returns the descriptor of the frames within L of `centre`: the first two thirds of them, then the last two.
pub fn compute_fragment(frames: &[CellHistograms], centre: usize) -> Vec<f64> {
    let pool_range = |before: usize, after: usize| {
        pool_histograms(&frames[centre.saturating_sub(before)..frames.len().min(centre + after + 1)], |_| 1.0)
    };
    [pool_range(FRAGMENT_RADIUS, 3), pool_range(3, FRAGMENT_RADIUS)].concat()
}

/// Returns the fragments that a record keeps.
pub fn select_fragments(crops: &[Crop], binning: Binning) -> Vec<Vec<f64>> {
    let frames = compute_histograms(crops, binning);
    let select_nearer_to_mean = |selected: usize, candidate: usize| {
        let frame_count = frames.len().min(candidate + FRAGMENT_RADIUS + 1);
        let get_decay = |t| (255.0f64 / 256.0).powi((frame_count - t) as i32);
        let mean = pool_histograms(&frames[..frame_count], get_decay).repeat(2);
        let compute_similarity = |centre| {
            compute_score(&[compute_fragment(&frames, centre)], std::slice::from_ref(&mean), |_| -1.0)
        };
        if compute_similarity(candidate) > compute_similarity(selected) { candidate } else { selected }
    };
    let mut centres: Vec<_> = find_landmarks(&compute_energy_profile(crops))
        .into_iter()
        .filter_map(|landmarks| landmarks.into_iter().reduce(select_nearer_to_mean))
        .collect();
    if centres.is_empty() {
        centres.push((crops.len() / 2).max(crops.len().saturating_sub(FRAGMENT_RADIUS + 1)));
    }
    centres.into_iter().map(|centre| compute_fragment(&frames, centre)).collect()
}

/// Eq. 9. `get_weight` maps a value's index to its weight.
pub fn compute_score(probe: &[Vec<f64>], gallery: &[Vec<f64>], get_weight: impl Fn(usize) -> f64) -> f64 {
    let score_pair = |x: &[f64], y: &[f64]| {
        x.iter().zip(y).enumerate().map(|(k, (x, y))| get_weight(k) * (x - y).abs()).sum()
    };
    probe.iter().flat_map(|x| gallery.iter().map(|y| score_pair(x, y))).fold(f64::MIN, f64::max)
}
