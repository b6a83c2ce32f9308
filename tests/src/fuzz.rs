//! Seeded byte mutation, and the drivers that run a fuzz target once or as a soak test.

use std::time::{Duration, Instant};

use passerby_core::math::checksum::CRC;
use rand::{Rng, RngExt};

/// Overwrites single bytes or runs with random or extreme values. One call in ten also changes the length.
pub fn mutate_bytes(bytes: &[u8], rng: &mut impl Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.random_range(1..4) {
        // `start` and `length` are log-uniform, so that headers are mutated often.
        let mut sample_size = || ((bytes.len() as f64).powf(rng.random()) as usize).min(bytes.len());
        let (start, length) = (sample_size() - 1, sample_size());
        let fill_value = [None, Some(0), Some(0x7F), Some(0x80), Some(0xFF)][rng.random_range(0..5)];
        let length = if rng.random() { 1 } else { length };
        for byte in bytes.iter_mut().skip(start).take(length) {
            *byte = fill_value.unwrap_or_else(|| rng.random());
        }
    }
    if rng.random_ratio(1, 10) {
        bytes.resize(rng.random_range(0..bytes.len() + 8), 0xFF);
    }
    bytes
}

/// As [`mutate_bytes`], for a `file` that ends in its CRC-32, which is recomputed.
pub fn mutate_file(file: &[u8], rng: &mut impl Rng) -> Vec<u8> {
    let mut bytes = mutate_bytes(&file[..file.len() - 4], rng);
    bytes.extend(CRC.checksum(&bytes).to_le_bytes());
    bytes
}

/// Yields consecutive seeds from 1 for `$PASSERBY_SOAK_SECONDS`, by default 300 s.
pub fn iter_soak_seeds() -> impl Iterator<Item = u64> {
    let seconds = std::env::var("PASSERBY_SOAK_SECONDS")
        .map_or(300, |text| text.parse().expect("PASSERBY_SOAK_SECONDS must be an integer"));
    let deadline = Instant::now() + Duration::from_secs(seconds);
    (1..).take_while(move |_| Instant::now() < deadline)
}

/// Runs `target` with each of [`iter_soak_seeds`], and reports the first seed that fails.
pub fn run_soak(name: &str, target: fn(u64)) {
    let run_seed =
        |seed| assert!(std::panic::catch_unwind(|| target(seed)).is_ok(), "{name} failed at seed {seed}");
    println!("{name}: {} seeds passed", iter_soak_seeds().map(run_seed).count());
}

/// For each function that takes a seed, defines a test of seed 0 and an ignored soak test.
#[macro_export]
macro_rules! fuzz_targets {
    ($($target:ident, $quick_test:ident, $soak_test:ident;)*) => {$(
        #[test]
        fn $quick_test() {
            $target(0);
        }

        #[test]
        #[ignore = "runs for minutes"]
        fn $soak_test() {
            $crate::fuzz::run_soak(stringify!($target), $target);
        }
    )*};
}
