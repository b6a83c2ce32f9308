//! Delimited text, as scripts and spreadsheets write it.

/// Returns a reader of `text` that treats headers as rows, and accepts rows of any length.
pub(super) fn create_reader(text: &str, separator: u8, comment: Option<u8>) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .comment(comment)
        .from_reader(text.as_bytes())
}

/// Returns the one-based line of `text` on which `record` starts.
pub(super) fn compute_line_number(text: &str, record: &csv::StringRecord) -> usize {
    // The record's position precedes the line endings and empty lines that the reader skipped.
    let offset = record.position().map_or(0, |position| position.byte() as usize);
    let skipped_bytes = text.bytes().skip(offset).take_while(|byte| b"\r\n".contains(byte)).count();
    1 + text.bytes().take(offset + skipped_bytes).filter(|&byte| byte == b'\n').count()
}
