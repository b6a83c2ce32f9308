//! What one layer computes.

use super::tensor::{Shape, TensorId};
use crate::math::kernel::network::{BLOCK_LEN, Requantisation};

/// A square window with an odd `size`, centred on every `stride`th pixel of a zero-padded input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The width and height in pixels.
    pub size: usize,
    /// The distance between the centres of adjacent windows.
    pub stride: usize,
}

impl Window {
    /// Each pixel by itself.
    pub const POINTWISE: Self = Self { size: 1, stride: 1 };

    /// The shape with one pixel of `channel_count` values for each window in `input`.
    pub fn compute_output_shape(self, input: Shape, channel_count: usize) -> Shape {
        let (height, width) = (input.height.div_ceil(self.stride), input.width.div_ceil(self.stride));
        Shape { height, width, channel_count }
    }

    /// The input columns that `window_count` adjacent windows cover. `window_count` is at least 1.
    pub(super) fn count_columns(self, window_count: usize) -> usize {
        (window_count - 1) * self.stride + self.size
    }
}

/// The kind of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Each output channel is a weighted sum of every input channel in the window.
    Convolution(Window),
    /// Each output channel is a weighted sum of the same input channel in the window.
    Depthwise(Window),
    /// Each channel of a single output pixel is a weighted sum of the whole input.
    Linear,
    /// Adds this tensor to the input.
    Add(TensorId),
    /// Repeats each pixel twice along both axes, cropped to the height and width of this tensor.
    Upsample(TensorId),
    /// Averages each of this many horizontal strips of equal height.
    Pool(usize),
}

/// One layer, with borrowed parameters.
///
/// A tensor's *zero point* is the value that stands for zero. It is −128 in a tensor that cannot be negative,
/// so saturation implements ReLU, and 0 in any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer<'a> {
    /// What the layer computes.
    pub operation: Operation,
    /// An earlier tensor.
    pub input: TensorId,
    /// 0 or −128. A window pads its input with this value, and an addition subtracts it from each sum.
    pub zero_point: i8,
    /// Channels of the output.
    pub channel_count: usize,
    /// Weights behind one output value. It is 0 for an operation without weights.
    pub fan_in: usize,
    /// One for each output channel, if the operation has weights.
    pub requantisations: &'a [Requantisation],
    /// Indexed by output channel, window row, window column and input channel. See [`Self::get_filter_layout`].
    pub weights: &'a [i8],
}

impl Layer<'_> {
    /// A layer without weights.
    pub const fn new(operation: Operation, input: TensorId, channel_count: usize) -> Self {
        Self { operation, input, zero_point: 0, channel_count, fan_in: 0, requantisations: &[], weights: &[] }
    }

    /// The number of rows in the weights of one output channel, and the length of each. Convolutions and
    /// linear layers pad each row with zeros to a multiple of [`BLOCK_LEN`].
    pub fn get_filter_layout(&self) -> (usize, usize) {
        match self.operation {
            Operation::Convolution(Window { size, .. }) => {
                (size, (self.fan_in / size).next_multiple_of(BLOCK_LEN))
            }
            Operation::Linear => (1, self.fan_in.next_multiple_of(BLOCK_LEN)),
            _ => (1, self.fan_in),
        }
    }

    /// The stored weights of one output channel, with padding.
    #[inline(never)]
    pub(super) fn count_filter_weights(&self) -> usize {
        let (row_count, row_len) = self.get_filter_layout();
        row_count * row_len
    }
}
