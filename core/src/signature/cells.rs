//! Computes colour and edge features in cells of 2×2 pixels.
//!
//! Colour is logarithmic, so a change of exposure or white balance is an offset, which subtracting the crop's
//! mean removes. Every feature is scaled to vary by roughly [`UNIT`].

use core::ops::Range;

use crate::crop::{Crop, HEIGHT, WIDTH};
use crate::frame::Rgb565;
use crate::math::fixed::ln;
use crate::math::kernel::{MATRIX_ORDER, Plane, SAMPLE_COUNT, get_sample_weight};

/// Pixel rows in a strip.
pub const STRIP_ROWS: usize = 2 * ROW_COUNT;
const COLUMN_COUNT: usize = WIDTH / 2;
const ROW_COUNT: usize = SAMPLE_COUNT / COLUMN_COUNT;
/// The scale of every feature. For brightness it is a factor of e.
const UNIT: i32 = 32;
/// Quantisation levels along each axis of the colour histogram.
pub const LEVEL_COUNT: usize = 7;

/// Counts of cells by white-balanced colour: red against blue, green against both, and brightness.
pub type ColourHistogram = [u16; LEVEL_COUNT * LEVEL_COUNT * LEVEL_COUNT];

/// Column indices from the centre outwards, where background is more likely. A strip's cells are stored
/// column by column in this order, so their weights of 4, 2 and 1 approximate a Gaussian of σ = 8 pixels.
const COLUMN_ORDER: [u8; COLUMN_COUNT] = [7, 8, 6, 9, 5, 10, 4, 11, 3, 12, 2, 13, 1, 14, 0, 15];
/// The total weight of a strip's cells.
pub const STRIP_WEIGHT: u32 = (4 + 4 + 2 + 1) * SAMPLE_COUNT as u32 / 4;

/// Builds a table from a formula.
macro_rules! table {
    ($len:expr, |$index:ident| $entry:expr) => {{
        let mut table = [0; $len];
        let mut $index: i32 = 0;
        while $index < $len as i32 {
            table[$index as usize] = $entry as _;
            $index += 1;
        }
        table
    }};
}

/// Lookup tables, in one struct so that one base register addresses all of them.
struct Tables {
    /// `64 ln(1 + level / 16)`. The offset suppresses chroma noise in dark pixels.
    log: [u8; 256],
    /// By saturation, the Q6 factor that scales a chroma to a hue of about [`UNIT`], or less near grey.
    hue_scale: [u8; 256],
    /// The level of a chroma, offset by 128. Levels are finest near grey, where most clothes are.
    chroma_level: [u8; 256],
    /// The level of a brightness, by its two's complement.
    brightness_level: [u8; 256],
    /// `8 √difference`, indexed by half of a luma difference. The square root increases the weight of weak
    /// edges.
    root: [u8; 256],
    /// The weight of each cell.
    weight: [u8; SAMPLE_COUNT],
}

static TABLES: Tables = Tables {
    log: table!(256, |level| (ln(level as u64 + 16) - ln(16) + 512) >> 10),
    hue_scale: table!(256, |saturation| (UNIT << 6) / (saturation + 10)),
    chroma_level: table!(256, |index| quantise_level(index - 128, (index - 128).abs() + 14)),
    brightness_level: table!(256, |index| quantise_level(index as i8 as i32, 42)),
    root: table!(256, |half| (128 * half).isqrt()),
    weight: table!(SAMPLE_COUNT, |cell| get_sample_weight(cell as usize)),
};

/// Rounds `value / range` to a level. The outer levels start at ±⅝.
const fn quantise_level(value: i32, range: i32) -> i32 {
    let level = (8 * value + 7 * range) / (2 * range);
    if level < 0 {
        0
    } else if level >= LEVEL_COUNT as i32 {
        LEVEL_COUNT as i32 - 1
    } else {
        level
    }
}

/// A colour in logarithmic opponent axes.
#[derive(Clone, Copy, Default)]
pub struct OpponentColour {
    /// Eight times the brightness.
    brightness: i32,
    red_blue: i32,
    green_magenta: i32,
}

impl OpponentColour {
    /// The mean colour of four pixels, given as two pairs.
    #[inline]
    fn from_cell(upper: [Rgb565; 2], lower: [Rgb565; 2]) -> Self {
        // Selects one pixel's green and the other's red and blue, with headroom above each for the sum.
        const CHANNEL_MASK: u32 = 0x07E0_F81F;
        let sum_pair = |[left, right]: [Rgb565; 2]| {
            let pair = u32::from(left.0) | u32::from(right.0) << 16;
            (pair & CHANNEL_MASK) + (pair.rotate_right(16) & CHANNEL_MASK)
        };
        let sum = sum_pair(upper) + sum_pair(lower);
        let log = |level: u32| i32::from(TABLES.log[level as usize & 255]);
        let (red, green, blue) = (log(sum >> 10), log(sum >> 21), log(sum << 1));
        Self {
            brightness: red + 2 * green + blue,
            red_blue: red - blue,
            green_magenta: 2 * green - red - blue,
        }
    }

    /// The mean over every second row of the central cells of `crop`, as an estimate of the illumination.
    fn estimate_illumination(crop: &Crop) -> Self {
        const CENTRAL_COLUMNS: Range<usize> = 2..COLUMN_COUNT - 2;
        let mut sum = Self::default();
        for [upper, lower, ..] in crop.colour.as_chunks::<4>().0 {
            for column in CENTRAL_COLUMNS {
                let cell = Self::from_cell(upper.as_chunks().0[column], lower.as_chunks().0[column]);
                sum.brightness += cell.brightness;
                sum.red_blue += cell.red_blue;
                sum.green_magenta += cell.green_magenta;
            }
        }
        let mean = |sum: i32| sum / (HEIGHT / 4 * CENTRAL_COLUMNS.len()) as i32;
        Self {
            brightness: mean(sum.brightness),
            red_blue: mean(sum.red_blue),
            green_magenta: mean(sum.green_magenta),
        }
    }
}

/// The planes of [`Scratch`]. The first 8 are the colour features and the last 8 the edge features, so 3 are
/// in both groups.
enum CellFeature {
    RedBlue,
    GreenMagenta,
    Saturation,
    HueRedBlue,
    HueGreenMagenta,
    Brightness,
    /// Its products with the others are their means.
    Constant,
    /// The row within the strip.
    Row,
    /// The horizontal distance from the centre.
    CentreDistance,
    /// Distance from the mean brightness.
    Contrast,
    HorizontalGradient,
    VerticalGradient,
    /// The signed vertical gradient, which is invariant to a horizontal flip.
    SignedVerticalGradient,
}

/// Working memory for adding a crop to a track's signature. Any number of tracks can share one.
#[derive(Clone, Debug)]
pub struct Scratch {
    /// Each feature of each cell of one strip.
    planes: [Plane; CellFeature::SignedVerticalGradient as usize + 1],
}

impl Scratch {
    /// All zeros.
    pub const fn new() -> Self {
        Self { planes: [Plane([0; SAMPLE_COUNT]); _] }
    }

    /// Sets the features that are equal in every strip, and returns the mean colour of `crop`.
    pub(super) fn prepare_crop(&mut self, crop: &Crop) -> OpponentColour {
        for cell in 0..SAMPLE_COUNT {
            self.set_feature(CellFeature::Constant, cell, UNIT / 2);
            self.set_feature(CellFeature::Row, cell, 8 * (cell % ROW_COUNT) as i32 - 12);
            self.set_feature(CellFeature::CentreDistance, cell, 6 * (cell / (2 * ROW_COUNT)) as i32 + 3);
        }
        OpponentColour::estimate_illumination(crop)
    }

    /// Computes the features of strip index `strip`, and adds its cells to `colours`. Returns the colour
    /// planes and the edge planes, whose values are within ±192.
    pub(super) fn compute_strip_features(
        &mut self,
        crop: &Crop,
        strip: usize,
        mean: OpponentColour,
        colours: &mut ColourHistogram,
    ) -> [&[Plane; MATRIX_ORDER]; 2] {
        // Separate passes, so that the variables of each fit in registers.
        self.compute_colour_features(&crop.colour.as_chunks().0[strip], mean.brightness);
        self.count_colours(mean, colours);
        self.compute_edge_features(&crop.luma.as_chunks().0[strip]);
        [self.planes.first_chunk(), self.planes.last_chunk()].map(|group| group.expect("there are 13 planes"))
    }

    #[inline(never)]
    fn compute_colour_features(&mut self, pixels: &[[Rgb565; WIDTH]; STRIP_ROWS], mean_brightness: i32) {
        for_each_cell(pixels, |cell, upper, lower| {
            let colour = OpponentColour::from_cell(upper, lower);
            let brightness = (colour.brightness - mean_brightness) >> 3;
            self.set_feature(CellFeature::Brightness, cell, brightness);
            self.set_feature(CellFeature::Contrast, cell, brightness.abs());
            let (u, v) = (colour.red_blue.clamp(-128, 127), colour.green_magenta.clamp(-128, 127));
            let saturation = (3 * (u.abs() + v.abs())) >> 2;
            let hue_scale = i32::from(TABLES.hue_scale[saturation as usize & 255]);
            self.set_feature(CellFeature::RedBlue, cell, u);
            self.set_feature(CellFeature::GreenMagenta, cell, v);
            self.set_feature(CellFeature::Saturation, cell, saturation);
            self.set_feature(CellFeature::HueRedBlue, cell, (u * hue_scale) >> 6);
            self.set_feature(CellFeature::HueGreenMagenta, cell, (v * hue_scale) >> 6);
        });
    }

    #[inline(never)]
    fn count_colours(&self, mean: OpponentColour, colours: &mut ColourHistogram) {
        let plane = |feature: CellFeature| &self.planes[feature as usize].0;
        let (u_offset, v_offset) = (128 - mean.red_blue, 128 - mean.green_magenta);
        let level = |table: &[u8; 256], index: i32| usize::from(table[index.clamp(0, 255) as usize]);
        for cell in 0..SAMPLE_COUNT {
            let u = level(&TABLES.chroma_level, i32::from(plane(CellFeature::RedBlue)[cell]) + u_offset);
            let v = level(&TABLES.chroma_level, i32::from(plane(CellFeature::GreenMagenta)[cell]) + v_offset);
            let brightness =
                usize::from(TABLES.brightness_level[usize::from(plane(CellFeature::Brightness)[cell] as u8)]);
            colours[(u * LEVEL_COUNT + v) * LEVEL_COUNT + brightness] += u16::from(TABLES.weight[cell]);
        }
    }

    #[inline(never)]
    fn compute_edge_features(&mut self, luma: &[[u8; WIDTH]; STRIP_ROWS]) {
        for_each_cell(luma, |cell, upper, lower| {
            let [a, b, c, d] = [upper[0], upper[1], lower[0], lower[1]].map(i32::from);
            let root = |difference: i32| i32::from(TABLES.root[difference.unsigned_abs() as usize / 2]);
            let (dx, dy) = ((d - a) + (b - c), (d - a) - (b - c));
            self.set_feature(CellFeature::HorizontalGradient, cell, root(dx));
            self.set_feature(CellFeature::VerticalGradient, cell, root(dy));
            self.set_feature(
                CellFeature::SignedVerticalGradient,
                cell,
                if dy < 0 { -root(dy) } else { root(dy) } >> 1,
            );
        });
    }

    #[inline(always)]
    fn set_feature(&mut self, feature: CellFeature, cell: usize, value: i32) {
        self.planes[feature as usize].0[cell] = value as i16;
    }
}

/// Calls `visit` with the index, the upper pixels and the lower pixels of each cell of `strip`.
#[inline(always)]
fn for_each_cell<T: Copy>(strip: &[[T; WIDTH]; STRIP_ROWS], mut visit: impl FnMut(usize, [T; 2], [T; 2])) {
    for (index, &column) in COLUMN_ORDER.iter().enumerate() {
        for row in 0..ROW_COUNT {
            let pair = |y: usize| strip[y].as_chunks().0[usize::from(column) % COLUMN_COUNT];
            visit(index * ROW_COUNT + row, pair(2 * row), pair(2 * row + 1));
        }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}
