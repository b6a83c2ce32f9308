//! Exports an evaluation's records and distance matrices as NumPy files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use passerby_core::rank::SCORE_ONE;
use serde_json::json;

use crate::dataset::{Dataset, Protocol};
use crate::eval::Evaluation;
use crate::io::files;

const INDEX_FILE_NAME: &str = "index.json";

/// Returns the paths of the files that [`export_evaluation`] may write.
pub fn list_export_paths(output_directory: &Path, protocol: &Protocol) -> Vec<PathBuf> {
    let names = protocol.trials.iter().enumerate().flat_map(|(split_index, trial)| {
        let distances =
            (0..trial.comparisons.len()).map(move |index| format_distances_name(split_index, index));
        distances.chain([format_records_name(split_index)])
    });
    names.chain([INDEX_FILE_NAME.into()]).map(|name| output_directory.join(name)).collect()
}

fn format_records_name(split_index: usize) -> String {
    format!("split{split_index}-records.npy")
}

fn format_distances_name(split_index: usize, comparison_index: usize) -> String {
    format!("split{split_index}-distances{comparison_index}.npy")
}

/// Writes `split<S>-records.npy` for each detailed split, `split<S>-distances<C>.npy` for each of its
/// comparisons, and `index.json`, which names their rows and columns.
pub fn export_evaluation(
    output_directory: &Path,
    dataset: &Dataset,
    protocol: &Protocol,
    evaluation: &Evaluation,
) -> Result<()> {
    files::create_directory(output_directory)?;
    let get_track_names =
        |indices: &[usize]| indices.iter().map(|&index| &dataset.tracks[index].name).collect::<Vec<_>>();
    let mut index_entries = Vec::new();
    for (split_index, (trial, split)) in protocol.trials.iter().zip(&evaluation.splits).enumerate() {
        if let Some(first_record) = split.records.values().next() {
            let file_name = format_records_name(split_index);
            let shape = [split.records.len(), first_record.len()];
            let npy = encode_matrix("|u1", shape, split.records.values().flatten().copied());
            files::write_atomic(&output_directory.join(&file_name), &npy)?;
            let rows = get_track_names(&Vec::from_iter(split.records.keys().copied()));
            index_entries.push(json!({ "file": file_name, "split": split_index, "rows": rows }));
        }
        for (comparison_index, (comparison, result)) in
            trial.comparisons.iter().zip(&split.comparisons).enumerate()
        {
            let file_name = format_distances_name(split_index, comparison_index);
            let distances =
                result.scores.iter().flatten().map(|&score| -f64::from(score) / f64::from(SCORE_ONE));
            let shape = [result.scores.len(), comparison.gallery.len()];
            let npy = encode_matrix("<f8", shape, distances.flat_map(f64::to_le_bytes));
            files::write_atomic_unsynced(&output_directory.join(&file_name), &npy)?;
            index_entries.push(json!({
                "file": file_name, "split": split_index, "pair": comparison.name,
                "rows": get_track_names(&comparison.probes), "columns": get_track_names(&comparison.gallery),
            }));
        }
    }
    files::write_atomic(&output_directory.join(INDEX_FILE_NAME), &serde_json::to_vec(&index_entries)?)
}

/// Encodes a row-major matrix in `.npy` format 1.0, whose header is padded to a multiple of 64 bytes.
fn encode_matrix(
    dtype: &str,
    [row_count, column_count]: [usize; 2],
    bytes: impl Iterator<Item = u8>,
) -> Vec<u8> {
    let header =
        format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({row_count}, {column_count}), }}");
    let mut npy = [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes()].concat();
    npy.extend(bytes);
    npy
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `expected` is the output of `numpy.save` for `arange(6, dtype="u1").reshape(2, 3)`.
    #[test]
    fn encoded_matrix_matches_numpy() {
        let mut expected =
            b"\x93NUMPY\x01\x00v\x00{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3), }".to_vec();
        expected.resize(127, b' ');
        expected.extend(b"\n\x00\x01\x02\x03\x04\x05");
        assert_eq!(encode_matrix("|u1", [2, 3], 0..6), expected);
    }
}
