//! Tensors, which are stored by row, then column, then channel.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::math::kernel::network::copy_values;

/// The size of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
pub struct Shape {
    /// Rows.
    pub height: usize,
    /// Pixels in a row.
    pub width: usize,
    /// Values in a pixel.
    pub channel_count: usize,
}

impl Shape {
    /// Pixels in the tensor.
    pub const fn count_pixels(self) -> usize {
        self.height * self.width
    }

    /// Values in one row.
    pub const fn count_row_values(self) -> usize {
        self.width * self.channel_count
    }

    /// Values in the tensor.
    pub const fn count_values(self) -> usize {
        self.height * self.count_row_values()
    }
}

/// Identifies the input (0), or the output of the layer at index `self.0 - 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorId(pub usize);

impl TensorId {
    /// The network's input.
    pub const INPUT: Self = Self(0);
}

/// A borrowed tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor<'a> {
    /// The size of `values`.
    pub shape: Shape,
    /// The rows, with no padding between them.
    pub values: &'a [i8],
}

impl<'a> Tensor<'a> {
    /// The row at index `y`, if there is one.
    pub(super) fn get_row(&self, y: usize) -> Option<&'a [i8]> {
        let row_len = self.shape.count_row_values();
        (y < self.shape.height).then(|| &self.values[y * row_len..][..row_len])
    }

    /// Fills `line` from pixel (`x`, `y`) onwards, in the coordinates of this tensor with `margin` pixels of
    /// padding above it and to its left. Every value outside the tensor is `padding`.
    #[inline(never)]
    pub(super) fn copy_padded_line(&self, [x, y]: [usize; 2], margin: usize, padding: i8, line: &mut [i8]) {
        let row = self.get_row(y.wrapping_sub(margin)).unwrap_or_default();
        let values = row.get(x.saturating_sub(margin) * self.shape.channel_count..).unwrap_or_default();
        let (left, rest) = line.split_at_mut(margin.saturating_sub(x) * self.shape.channel_count);
        let (middle, right) = rest.split_at_mut(values.len().min(rest.len()));
        left.fill(padding);
        copy_values(&values[..middle.len()], middle);
        right.fill(padding);
    }
}

/// Views a layer's part of the arena as its packed filters.
pub(super) fn view_packed_mut<T: FromBytes + IntoBytes>(packed: &mut [i8]) -> &mut [T] {
    <[T]>::mut_from_bytes(packed.as_mut_bytes()).unwrap_or_else(|_| panic!("the plan aligns the filters"))
}
