//! Row-major matrix products over slices.

use faer::{Accum, MatMut, MatRef, Par};

/// Views `values` as rows of `column_count`.
pub fn view_matrix(values: &[f32], column_count: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(values, values.len() / column_count, column_count)
}

/// Writes or adds `left × right` to the row-major `product`, on the calling thread.
pub fn multiply_matrices(product: &mut [f32], accumulation: Accum, left: MatRef<f32>, right: MatRef<f32>) {
    let product = MatMut::from_row_major_slice_mut(product, left.nrows(), right.ncols());
    faer::linalg::matmul::matmul(product, accumulation, left, right, 1.0, Par::Seq);
}

/// Adds `addend` to `sum`, element by element.
#[inline(always)]
pub fn add_assign(sum: &mut [f32], addend: &[f32]) {
    sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
}

/// Sums the rows of `column_count` values.
pub fn sum_rows(values: &[f32], column_count: usize) -> Vec<f32> {
    let mut sums = vec![0.0; column_count];
    values.chunks_exact(column_count).for_each(|row| add_assign(&mut sums, row));
    sums
}
