//! Tables whose cells are separated by tabs, commas or semicolons, as vendors publish them and spreadsheets save them.

use csv::StringRecord;

use crate::input::{self, InputError, Origin};

const DELIMITERS: [u8; 3] = *b"\t;,";

/// Gives `sink` the header and each later record. The header is the first line that has a cell called `column`.
pub fn read(
    text: &str,
    column: &str,
    origin: &Origin,
    mut sink: impl FnMut(&StringRecord, &StringRecord) -> Result<(), String>,
) -> Result<(), InputError> {
    let Some((start, delimiter)) = find_header(text, column) else {
        return Err(origin.error(format_args!("this is not a table: no line has a column called {column}")));
    };
    let mut header = None;
    records(text, start, delimiter, origin, |record| {
        let Some(header) = &header else {
            header = Some(record.clone());
            return Ok(());
        };
        // A row that ends early would lose its values in silence. Only its last cell may be missing.
        let columns = filled(header);
        if record.len() + 1 < columns || filled(record) > header.len() {
            return Err(format!("this row has {} cells, and the header has {columns}", record.len()));
        }
        sink(header, record)
    })
}

pub fn has_header(text: &str, column: &str) -> bool {
    find_header(text, column).is_some()
}

/// Gives `sink` each record of a table that has no header.
pub fn read_headless(
    text: &str,
    origin: &Origin,
    sink: impl FnMut(&StringRecord) -> Result<(), String>,
) -> Result<(), InputError> {
    let first = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#')).unwrap_or_default();
    let delimiter = first.bytes().find(|byte| DELIMITERS.contains(byte)).unwrap_or(b',');
    records(text, 0, delimiter, origin, sink)
}

/// How many cells there are up to the last one that is not empty.
pub fn filled(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count()
}

/// The records from the byte `start` on, without comments and empty rows.
fn records(
    text: &str,
    start: usize,
    delimiter: u8,
    origin: &Origin,
    mut sink: impl FnMut(&StringRecord) -> Result<(), String>,
) -> Result<(), InputError> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).trim(csv::Trim::All).flexible(true);
    let mut reader = builder.from_reader(&text.as_bytes()[start..]);
    let mut record = StringRecord::new();
    while reader.read_record(&mut record).map_err(|error| origin.error(error))? {
        if filled(&record) > 0 && !record[0].starts_with('#') {
            // The last byte that was read belongs to the record, whereas its first may be a skipped line's.
            let last = start + reader.position().byte() as usize - 1;
            sink(&record).map_err(|cause| origin.at_line(input::line_of(text, last)).error(cause))?;
        }
    }
    Ok(())
}

fn find_header(text: &str, column: &str) -> Option<(usize, u8)> {
    let mut start = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        let has_column = |&delimiter: &u8| {
            line.split(char::from(delimiter)).any(|cell| cell.trim().trim_matches('"').eq_ignore_ascii_case(column))
        };
        if let Some(delimiter) = DELIMITERS.into_iter().find(has_column) {
            return Some((start, delimiter));
        }
        start += line.len();
    }
    None
}
