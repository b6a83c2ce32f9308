//! Groups tracks by person or by camera.

use std::collections::BTreeMap;

/// Maps each key to the indices of the `items` that have it, in ascending order.
pub fn group_indices<T, K: Ord>(items: &[T], get_key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, item) in items.iter().enumerate() {
        groups.entry(get_key(item)).or_default().push(index);
    }
    groups
}

/// Returns the `items` at `indices`, in that order.
pub fn select_items<T: Copy>(items: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|&index| items[index]).collect()
}
