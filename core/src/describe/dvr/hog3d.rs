//! Histograms of space-time gradients, after Kläser, Marszałek and Schmid (BMVC 2008).
//!
//! A sub-block is 4×5 pixels of one frame, and the unit of length along all three axes. Its mean
//! gradient votes for the faces of an icosahedron. A cell is 4×4 sub-blocks, and shares half of
//! them with each neighbour. The outermost sub-blocks, mostly background, are used only as borders.

use crate::crop::{Crop, HEIGHT, WIDTH};
use crate::math::fixed::{round_div, round_shift};
use crate::math::kernel::sum_4_wide;

/// Bins in a cell. Each holds two faces that mirror each other: eight compass directions in the
/// image, then brightening and darkening.
///
/// ```text
///  bin   faces (x, y, t)       bin   faces              bin   faces
///  0     ( 1,  1, ±1)          4     ( φ, 0, ±1/φ)      8     (0, ±1/φ,  φ)
///  1     (-1,  1, ±1)          5     (-φ, 0, ±1/φ)      9     (0, ±1/φ, -φ)
///  2     ( 1, -1, ±1)          6     (±1/φ,  φ, 0)
///  3     (-1, -1, ±1)          7     (±1/φ, -φ, 0)
/// ```
pub const BIN_COUNT: usize = 10;
/// Cells in one frame, in rows from the top.
pub const CELL_COUNT: usize = CELL_COLUMNS * CELL_ROWS;
const CELL_COLUMNS: usize = 2;
const CELL_ROWS: usize = 5;

const BLOCK_SIZE: (usize, usize) = (4, 5);
const BLOCK_COLUMNS: usize = WIDTH / BLOCK_SIZE.0;
const BLOCK_ROWS: usize = HEIGHT / BLOCK_SIZE.1;
const TOP_MARGIN: usize = HEIGHT % BLOCK_SIZE.1 / 2;

/// One frame's histograms. A value is about 1/4 of the sum of the gradient magnitudes in its bin.
pub type CellHistograms = [[u16; BIN_COUNT]; CELL_COUNT];

/// The sum of each sub-block's luma.
#[derive(Clone, Debug, Default)]
pub struct BlockSums([[u16; BLOCK_COLUMNS]; BLOCK_ROWS]);

impl BlockSums {
    /// Creates the sums of a black crop.
    pub const fn new() -> Self {
        Self([[0; BLOCK_COLUMNS]; BLOCK_ROWS])
    }

    /// Replaces the sums with those of `crop`.
    pub fn load_crop(&mut self, crop: &Crop) {
        for (sums, rows) in self.0.iter_mut().zip(crop.luma[TOP_MARGIN..].as_chunks::<{ BLOCK_SIZE.1 }>().0) {
            sum_4_wide(rows, sums);
        }
    }

    /// Loads `crop`, and fills `cells` with the histograms of its gradients, relative to the previous crop in
    /// time.
    pub fn compute_histograms(&mut self, crop: &Crop, cells: &mut CellHistograms) {
        let previous = self.0;
        self.load_crop(crop);
        // Each 2×2 sub-blocks is a quarter of up to four cells.
        let mut quarters = [[[0; BIN_COUNT]; CELL_COLUMNS + 1]; CELL_ROWS + 1];
        for (y, (row, previous)) in self.0.iter().zip(&previous).enumerate() {
            let (above, below) = (&self.0[y.saturating_sub(1)], &self.0[(y + 1).min(BLOCK_ROWS - 1)]);
            for x in 1..BLOCK_COLUMNS - 1 {
                let subtract = |to: u16, from: u16| i32::from(to) - i32::from(from);
                let bins = &mut quarters[y / 2][(x - 1) / 2];
                add_votes(
                    bins,
                    [
                        subtract(row[x + 1], row[x - 1]),
                        subtract(below[x], above[x]),
                        2 * subtract(row[x], previous[x]),
                    ],
                );
            }
        }
        for (index, cell) in cells.iter_mut().enumerate() {
            let (x, y) = (index % CELL_COLUMNS, index / CELL_COLUMNS);
            let parts = [&quarters[y][x], &quarters[y][x + 1], &quarters[y + 1][x], &quarters[y + 1][x + 1]];
            for (bin, votes) in cell.iter_mut().enumerate() {
                *votes = round_shift(parts.iter().map(|part| part[bin]).sum(), 10) as u16;
            }
        }
    }
}

/// Distributes the magnitude of `gradient`, times 255, among the `bins` of the faces near its direction.
///
/// The icosahedron is symmetric in each axis, so the magnitudes of the components determine the weights, and
/// their signs determine the bins.
#[inline]
fn add_votes(bins: &mut [u32; BIN_COUNT], gradient: [i32; 3]) {
    let [x_sign, y_sign, t_sign] = gradient.map(|component| usize::from(component < 0));
    let [x, y, t] = gradient.map(i32::unsigned_abs);
    let l1_norm = x + y + t;
    let Some(scale) = (DIRECTION_STEPS << 24).checked_div(l1_norm) else { return };
    let (row, column) = (round_shift((x + y) * scale, 24), round_shift(x * scale, 24));
    let corner = x_sign + 2 * y_sign;
    let bin_indices = [corner, corner ^ 1, corner ^ 2, 4 + x_sign, 6 + y_sign, 8 + t_sign];
    for (bin, weight) in bin_indices.into_iter().zip(VOTE_WEIGHTS[(row * (row + 1) / 2 + column) as usize]) {
        bins[bin] += l1_norm * u32::from(weight);
    }
}

/// Directions in the positive octant are rounded to integer x, y and t that sum to this.
const DIRECTION_STEPS: u32 = 32;
const DIRECTION_COUNT: usize = ((DIRECTION_STEPS + 1) * (DIRECTION_STEPS + 2) / 2) as usize;

/// [`compute_vote_weights`] of each direction, as a triangular matrix indexed by row x + y and column x.
static VOTE_WEIGHTS: [[u8; 6]; DIRECTION_COUNT] = {
    let mut table = [[0; 6]; DIRECTION_COUNT];
    let (mut index, mut row, mut x) = (0, 0, 0);
    while index < DIRECTION_COUNT {
        table[index] = compute_vote_weights(x, row - x, DIRECTION_STEPS as i64 - row);
        (index, row, x) = if x < row { (index + 1, row, x + 1) } else { (index + 1, row + 1, 0) };
    }
    table
};

/// Kläser's votes for a direction, in the six bins that it can reach, as 255ths of x + y + t.
const fn compute_vote_weights(x: i64, y: i64, t: i64) -> [u8; 6] {
    const ONE: i64 = 1_000_000;
    const PHI: i64 = 1_618_034;
    /// The projection of a unit vector through one face on the next face's axis.
    const THRESHOLD: i64 = 1_290_994;

    let length = ((x * x + y * y + t * t) * ONE * ONE).isqrt();
    // A bin's two faces project to the first of these, plus and minus the second.
    let faces = [
        (ONE * (x + y), ONE * t),
        (ONE * (y - x), ONE * t),
        (ONE * (x - y), ONE * t),
        (PHI * x, (PHI - ONE) * t),
        (PHI * y, (PHI - ONE) * x),
        (PHI * t, (PHI - ONE) * y),
    ];
    let (mut votes, mut total, mut face) = ([0; 6], 0, 0);
    while face < 12 {
        let (middle, offset) = faces[face / 2];
        let excess = middle + [offset, -offset][face % 2] - THRESHOLD * length / ONE;
        if excess > 0 {
            votes[face / 2] += excess;
            total += excess;
        }
        face += 1;
    }
    let (mut weights, mut bin, divisor) = ([0; 6], 0, total * (x + y + t) * ONE);
    while bin < 6 {
        weights[bin] = ((255 * votes[bin] * length + divisor / 2) / divisor) as u8;
        bin += 1;
    }
    weights
}

/// Scales `cell` to an L2 norm of 255. A cell of zeros is unchanged.
#[inline(never)]
pub fn normalise_cell(cell: [u32; BIN_COUNT]) -> [u8; BIN_COUNT] {
    // The sum of 10 squares of values of this many bits fits in a `u32`.
    const BITS: u32 = 14;
    let headroom = cell.iter().fold(1, |bits, bin| bits | bin).leading_zeros();
    let cell = cell.map(|bin| bin << headroom >> (u32::BITS - BITS));
    let length = cell.iter().map(|bin| bin * bin).sum::<u32>().isqrt().max(1);
    cell.map(|bin| round_div(255 * bin, length) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_votes(gradient: [i32; 3]) -> [u32; BIN_COUNT] {
        let mut bins = [0; BIN_COUNT];
        add_votes(&mut bins, gradient);
        bins
    }

    #[test]
    fn gradient_through_face_votes_for_its_bin() {
        let (phi, inverse) = (1618, 618);
        for sign in [1, -1] {
            let (one, minor) = (sign * 1000, sign * inverse);
            let faces = [
                [1000, 1000, one],
                [-1000, 1000, one],
                [1000, -1000, one],
                [-1000, -1000, one],
                [phi, 0, minor],
                [-phi, 0, minor],
                [minor, phi, 0],
                [minor, -phi, 0],
                [0, minor, phi],
                [0, minor, -phi],
            ];
            for (bin, face) in faces.into_iter().enumerate() {
                let weight = f64::from(compute_votes(face)[bin]) / (255.0 * 1732.0);
                assert!((0.9..1.02).contains(&weight), "{face:?}: {weight}");
            }
        }
    }

    #[test]
    fn votes_sum_to_gradient_magnitude() {
        let components = [-5100, -700, -31, -1, 0, 2, 9, 444, 5100];
        for gradient in components
            .iter()
            .flat_map(|&x| components.iter().flat_map(move |&y| components.map(|t| [x, y, 2 * t])))
        {
            let length =
                f64::from(gradient.iter().map(|component| component * component).sum::<i32>()).sqrt();
            let sum = f64::from(compute_votes(gradient).iter().sum::<u32>()) / 255.0;
            assert!((sum - length).abs() <= 0.03 * length, "{gradient:?}: {sum}");
        }
    }

    #[test]
    fn normalisation_is_scale_invariant() {
        for scale in [1, 1000, u32::MAX / 4] {
            let cell = [3 * scale, 0, 0, 0, 0, 0, 0, 0, 0, 4 * scale];
            assert_eq!(normalise_cell(cell), [153, 0, 0, 0, 0, 0, 0, 0, 0, 204]);
        }
        assert_eq!(normalise_cell([u32::MAX; BIN_COUNT]), [81; BIN_COUNT]);
        assert_eq!(normalise_cell([0; BIN_COUNT]), [0; BIN_COUNT]);
    }
}
