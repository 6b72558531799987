//! A recording in which all events were counted at once.

use std::path::Path;

use corescope::input::{InputError, Origin, read_text};

const MAX_BYTES: u64 = 256 << 20;

/// Each column has a value for each row.
pub struct Trace {
    pub name: String,
    pub seconds: Vec<f64>,
    pub cycles: Vec<f64>,
    pub instructions: Option<Vec<f64>>,
    pub events: Vec<Vec<f64>>,
}

impl Trace {
    /// Reads columns separated by white space under the header `seconds cycles [instructions] EVENT…`. A line that
    /// starts with `#` is a comment.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let (text, origin) = (read_text(path, MAX_BYTES)?, Origin::new(path.display()));
        let mut lines =
            text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let (header, header_line) = lines.next().ok_or_else(|| origin.error("it is empty"))?;
        let header = header.to_lowercase();
        let names: Vec<_> = header.split_whitespace().collect();
        let has_instructions = names.get(2) == Some(&"instructions");
        if !names.starts_with(&["seconds", "cycles"]) || names.len() < 3 + usize::from(has_instructions) {
            let cause = "expected the header `seconds cycles [instructions] EVENT…`, separated by tabs";
            return Err(origin.at_line(header_line).error(cause));
        }

        let mut columns = vec![Vec::new(); names.len()];
        for (line, number) in lines {
            let row = row(line, names.len()).map_err(|cause| origin.at_line(number).error(cause))?;
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        Ok(Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            seconds: columns.remove(0),
            cycles: columns.remove(0),
            instructions: has_instructions.then(|| columns.remove(0)),
            events: columns,
        })
    }
}

fn row(line: &str, columns: usize) -> Result<Vec<f64>, String> {
    let number = |field: &str| {
        let value = field.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
        value.ok_or_else(|| format!("`{field}` is not a count"))
    };
    let row = line.split_whitespace().map(number).collect::<Result<Vec<f64>, _>>()?;
    if row.len() != columns {
        return Err(format!("the row has {} columns, and the header {columns}", row.len()));
    }
    if row[0] == 0.0 {
        return Err("the row lasts no time".to_owned());
    }
    Ok(row)
}
