//! Equivalence of the names of people and of cameras.
//!
//! People's names are equal if their Unicode normalisation is. Camera names also ignore case and outer spaces.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use passerby_core::id::CameraId;
use passerby_core::record::camera_id;
use passerby_core::store::MAX_NAME_BYTES;
use unicode_normalization::UnicodeNormalization;

/// The number of spellings of one camera name that are tried. It bounds the time, and the probability that
/// a spelling has the id of an unrelated camera.
const MAX_SPELLING_COUNT: usize = 1 << 16;

/// Returns `name` in Normalisation Form C.
pub fn normalise_name(name: &str) -> String {
    name.nfc().collect()
}

/// Returns the spelling under which a new camera is stored and displayed.
pub fn normalise_camera_name(name: &str) -> String {
    normalise_name(name.trim())
}

/// Fails if a node cannot store the camera `name`, once it is normalised.
pub fn check_camera_name(name: &str) -> Result<()> {
    let byte_count = normalise_camera_name(name).len();
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&byte_count),
        "the name has {byte_count} bytes, but must have 1 to {MAX_NAME_BYTES} bytes"
    );
    Ok(())
}

/// Returns a key that is equal for equivalent camera names.
pub fn compute_camera_key(name: &str) -> String {
    // The pass through upper case unifies `ß` with `ss`, and `ς` with `σ`.
    normalise_name(&name.trim().nfd().collect::<String>().to_uppercase().to_lowercase())
}

/// Assigns one spelling to all equivalent camera names.
///
/// Models, records and calibrations identify a camera by the checksum of its spelling, and do not store the
/// name. So the spelling that they know is found by trying equivalent ones.
#[derive(Debug, Default)]
pub struct CameraNames {
    known_ids: HashSet<CameraId>,
    spellings_by_key: HashMap<String, String>,
}

impl CameraNames {
    /// Prefers the spellings that have one of `known_ids`.
    pub fn new(known_ids: impl IntoIterator<Item = CameraId>) -> Self {
        Self { known_ids: known_ids.into_iter().collect(), spellings_by_key: HashMap::new() }
    }

    /// Returns the spelling of an earlier equivalent name; otherwise a known one; otherwise `name`, normalised.
    pub fn resolve_name(&mut self, name: &str) -> String {
        let key = compute_camera_key(name);
        if !self.spellings_by_key.contains_key(&key) {
            let spelling = self.find_known_spelling(name).unwrap_or_else(|| normalise_camera_name(name));
            self.spellings_by_key.insert(key.clone(), spelling);
        }
        self.spellings_by_key[&key].clone()
    }

    /// Returns a spelling of `name` that has a known id. `name` itself takes precedence.
    pub fn find_known_spelling(&self, name: &str) -> Option<String> {
        if self.known_ids.is_empty() {
            return None;
        }
        let trimmed = normalise_camera_name(name);
        let padded = [format!(" {trimmed}"), format!("{trimmed} "), format!(" {trimmed} ")];
        [name.to_owned(), trimmed.clone()]
            .into_iter()
            .chain(padded)
            .chain(iter_case_variants(&trimmed))
            .flat_map(|spelling| {
                let forms =
                    (!spelling.is_ascii()).then(|| [spelling.nfc().collect(), spelling.nfd().collect()]);
                [spelling].into_iter().chain(forms.into_iter().flatten())
            })
            .find(|spelling| self.known_ids.contains(&camera_id(spelling)))
    }
}

/// Iterates over `name` with each letter in either case. If those are too many, it varies whole words.
fn iter_case_variants(name: &str) -> impl Iterator<Item = String> {
    let count_variants = |parts: &[Vec<String>]| parts.iter().map(Vec::len).fold(1, usize::saturating_mul);
    let mut parts: Vec<_> = name.split_inclusive(|_| true).map(list_cases).collect();
    if count_variants(&parts) > MAX_SPELLING_COUNT {
        parts = name.split_inclusive(|letter: char| !letter.is_alphabetic()).map(list_cases).collect();
    }
    (0..count_variants(&parts).min(MAX_SPELLING_COUNT)).map(move |mut variant_index| {
        let mut spelling = String::new();
        for cases in &parts {
            spelling += &cases[variant_index % cases.len()];
            variant_index /= cases.len();
        }
        spelling
    })
}

/// Returns the distinct spellings of `text` in lower case, capitalised, and in upper case.
fn list_cases(text: &str) -> Vec<String> {
    let (initial, remainder) = text.split_at(text.ceil_char_boundary(1));
    let capitalised = initial.to_uppercase() + &remainder.to_lowercase();
    let mut cases = vec![text.to_lowercase(), capitalised, text.to_uppercase()];
    cases.dedup();
    cases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_names_get_the_first_spelling() {
        let mut names = CameraNames::default();
        let actual =
            [" Cafe\u{301}", "CAFÉ ", "cafe", "Straße", "STRASSE"].map(|name| names.resolve_name(name));
        assert_eq!(actual, ["Café", "Café", "cafe", "Straße", "Straße"]);
    }

    #[test]
    fn known_spelling_is_recovered_from_its_id() {
        for (stored, input) in [
            ("Door", " door "),
            ("door", "DOOR"),
            ("FrontDoorB2", "frontdoorb2"),
            ("Entre\u{301}e", "ENTRÉE"),
            ("Café", "cafe\u{301}"),
            ("till ", "till"),
            ("Main Entrance NORTH by the lifts", "main entrance north by the lifts"),
        ] {
            let mut names = CameraNames::new([camera_id("other"), camera_id(stored)]);
            assert_eq!(names.resolve_name(input), stored);
            assert_eq!(names.resolve_name("Hall"), "Hall");
        }
    }

    #[test]
    fn exact_spelling_takes_precedence() {
        assert_eq!(CameraNames::new(["door", "DOOR"].map(camera_id)).resolve_name("DOOR"), "DOOR");
    }
}
