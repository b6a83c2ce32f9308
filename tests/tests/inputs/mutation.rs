//! Seeded mutation fuzzing of MOTChallenge and split files.
//!
//! Each input must give either an error that names the file, or a valid result.

use std::fs;

use passerby::dataset::{Dataset, Protocol};
use passerby::synthetic::Site;
use passerby_tests::fuzz::iter_soak_seeds;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fixtures::{MOT_ROWS, TestDirectory, assert_contains, decode_tracks, encode_mat_file};

const JSON_SPLITS: &str =
    r#"[{"train":["walker_1"],"test":["walker_2","walker_3"]},{"train":[],"test":["walker_4"]}]"#;
const TOKENS: &[&[u8]] = &[
    b"0",
    b"1",
    b"-",
    b",",
    b";",
    b"\t",
    b"\"",
    b"\n",
    b"\r",
    b"[",
    b"{",
    b".",
    b"e308",
    b"4294967295",
    b"NaN",
    b"\xFF\xFE",
    b"\xC3\xA9",
    b"\0\0\0\0",
    b"\xFF\xFF\xFF\x7F",
    b"frame,id,top,left,width,height\n",
];

fn mutate_bytes(original: &[u8], rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=bytes.len());
        let (replacement, replaced_length) = match rng.random_range(0..4) {
            0 => (vec![rng.random()], 1),
            1 => (vec![rng.random_range(0..20)], 1),
            2 => (original[rng.random_range(0..original.len())..].into(), rng.random_range(0..40)),
            _ => {
                let token = TOKENS.choose(rng).unwrap();
                (token.to_vec(), token.len() * rng.random_range(0..2))
            }
        };
        bytes.splice(start..bytes.len().min(start + replaced_length), replacement);
    }
    bytes
}

/// Mutates the file `name` once per seed and calls `read_file`, which must both succeed and fail at least once.
fn fuzz_file(
    directory: &TestDirectory,
    name: &str,
    seeds: impl Iterator<Item = u64>,
    read_file: impl Fn() -> anyhow::Result<()>,
) {
    let (original, mut outcome_counts) = (fs::read(directory.prepare_path(name)).unwrap(), [0; 2]);
    for seed in seeds {
        let bytes = mutate_bytes(&original, &mut ChaCha8Rng::seed_from_u64(seed));
        directory.write_file(name, &bytes);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&read_file));
        let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed}: {}", bytes.escape_ascii()));
        outcome_counts[usize::from(outcome.is_ok())] += 1;
    }
    println!("{name}: {} rejected, {} accepted", outcome_counts[0], outcome_counts[1]);
    assert!(outcome_counts.iter().all(|&count| count > 0));
}

fn fuzz_boxes(seeds: impl Iterator<Item = u64>) {
    let directory = TestDirectory::new();
    directory.write_sequence("s", 2, MOT_ROWS);
    fuzz_file(&directory, "s/gt/gt.txt", seeds, || {
        let dataset = Dataset::open(directory.prepare_path("s"))
            .inspect_err(|error| assert_contains(&format!("{error:#}"), &["gt.txt"]))?;
        for (_, crops) in decode_tracks(&dataset) {
            assert!(!crops.is_empty() && crops.iter().all(|crop| crop.width() <= 32 && crop.height() <= 24));
        }
        Ok(())
    });
}

fn fuzz_splits(name: &str, seeds: impl Iterator<Item = u64>) {
    let (directory, dataset) = (TestDirectory::new(), Site::new(1).generate_dataset(0..4, 2, 1));
    let mat = encode_mat_file(&[&[1.0, 2.0, 3.0, 4.0], &[4.0, 2.0, 1.0, 3.0]]);
    let path = directory.write_file(name, if name.ends_with("mat") { mat } else { JSON_SPLITS.into() });
    fuzz_file(&directory, name, seeds, || {
        let protocol = Protocol::new(&dataset, Some(&path), 1, None);
        for trial in protocol.inspect_err(|error| assert_contains(&format!("{error:#}"), &[name]))?.trials {
            assert!(
                trial.comparisons[0]
                    .gallery
                    .iter()
                    .all(|&track| !trial.training_people.contains(&dataset.tracks[track].person_index))
            );
        }
        Ok(())
    });
}

#[test]
fn mutated_files_are_rejected_or_valid() {
    fuzz_boxes(0..2000);
    fuzz_splits("s.json", 0..2000);
    fuzz_splits("s.mat", 0..2000);
}

#[test]
#[ignore = "runs for minutes"]
fn soak_mutated_boxes() {
    fuzz_boxes(iter_soak_seeds());
}

#[test]
#[ignore = "runs for minutes"]
fn soak_mutated_json_splits() {
    fuzz_splits("s.json", iter_soak_seeds());
}

#[test]
#[ignore = "runs for minutes"]
fn soak_mutated_mat_splits() {
    fuzz_splits("s.mat", iter_soak_seeds());
}
