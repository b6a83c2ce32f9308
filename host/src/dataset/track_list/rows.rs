//! Parses the text of a track list.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use passerby_core::id::TrackId;

use super::REQUIRED_COLUMNS;
use crate::dataset::table::{compute_line_number, create_reader};
use crate::dataset::track::TrackTiming;
use crate::io::time::parse_timestamp_ms;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The number of rows that are searched for the header. Those before it are titles.
const MAX_TITLE_ROW_COUNT: usize = 20;

/// The text is not a track list.
#[derive(Debug, thiserror::Error)]
#[error("expected a header with the columns {}, but the first line is {first_line:?}", REQUIRED_COLUMNS.join(","))]
pub(super) struct MissingHeader {
    first_line: String,
}

/// One data row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub camera: String,
    pub path: String,
    /// Empty if the row has no label.
    pub person: String,
    pub timing: TrackTiming,
}

/// The index of each column.
#[derive(PartialEq, Eq)]
struct Header {
    required_indices: [usize; REQUIRED_COLUMNS.len()],
    person_index: Option<usize>,
    /// The index of the last column that has a name.
    last_index: usize,
}

impl Header {
    /// Returns `None` unless `record` names each of [`REQUIRED_COLUMNS`].
    fn parse(record: &StringRecord) -> Option<Self> {
        let find_column = |name| record.iter().position(|cell| is_column_name(cell, name));
        let [camera, start, end, path] = REQUIRED_COLUMNS.map(find_column);
        Some(Self {
            required_indices: [camera?, start?, end?, path?],
            person_index: find_column("person"),
            last_index: find_last_value(record)?,
        })
    }

    fn parse_row(&self, record: &StringRecord, track_id: TrackId) -> Result<Row> {
        ensure!(
            find_last_value(record) <= Some(self.last_index),
            "it has more values than the header has columns; quote a value that contains the separator"
        );
        let get_cell = |index| record.get(index).map_or("", trim_cell);
        let cells @ [camera, start, end, path] = self.required_indices.map(get_cell);
        if let Some((_, name)) = cells.iter().zip(REQUIRED_COLUMNS).find(|(cell, _)| cell.is_empty()) {
            bail!("the {name} is missing");
        }
        let person = self.person_index.map_or("", get_cell);
        ensure!(
            ![camera, path, person].iter().any(|cell| cell.contains(char::REPLACEMENT_CHARACTER)),
            "it is not valid UTF-8; save the file as CSV in UTF-8"
        );
        let start_ms = parse_timestamp_ms(start).context("the start is invalid")?;
        let end_ms = parse_timestamp_ms(end).context("the end is invalid")?;
        ensure!(start_ms <= end_ms, "the end {end} is before the start {start}");
        let timing = TrackTiming { track_id, start_ms, end_ms };
        Ok(Row { camera: camera.into(), path: path.into(), person: person.into(), timing })
    }
}

/// Parses the data rows of `text`. Titles, blank rows and repetitions of the header are not data rows.
pub(super) fn parse_rows(text: &str) -> Result<Vec<Row>> {
    let find_header = |separator| {
        let mut records = create_reader(text, separator, None).into_records();
        let mut leading_records = records.by_ref().take(MAX_TITLE_ROW_COUNT).flatten();
        let header = leading_records.find_map(|record| Some((Header::parse(&record)?, record)))?;
        Some((header, records))
    };
    let ((header, header_record), records) =
        SEPARATORS.into_iter().find_map(find_header).with_context(|| {
            let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
            MissingHeader { first_line: format!("{first_line:.80}") }
        })?;
    for name in REQUIRED_COLUMNS.into_iter().chain(["person"]) {
        let column_count = header_record.iter().filter(|cell| is_column_name(cell, name)).count();
        ensure!(column_count <= 1, "the header has {column_count} columns called {name}");
    }

    let mut rows = Vec::new();
    for record in records {
        let record = record?;
        if find_last_value(&record).is_some() && Header::parse(&record).as_ref() != Some(&header) {
            let row = header.parse_row(&record, TrackId(rows.len() as u32 + 1));
            rows.push(row.with_context(|| format!("line {}", compute_line_number(text, &record)))?);
        }
    }
    Ok(rows)
}

/// Removes outer spaces, the NUL padding of fixed-width exports, and the byte order mark of a concatenated file.
fn trim_cell(cell: &str) -> &str {
    cell.trim_matches(|character: char| character.is_whitespace() || matches!(character, '\0' | '\u{feff}'))
}

fn is_column_name(cell: &str, name: &str) -> bool {
    trim_cell(cell).eq_ignore_ascii_case(name)
}

/// Returns the index of the last cell of `record` that is not blank.
fn find_last_value(record: &StringRecord) -> Option<usize> {
    (0..record.len()).rfind(|&index| !trim_cell(&record[index]).is_empty())
}
