//! Reads a trace of buffer lifetimes, as programs write it and as spreadsheets save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

const MOST_BYTES: u64 = 256 << 20;
/// The header is among this many rows.
const MOST_TITLE_ROWS: usize = 100;
/// What spreadsheets call their last row.
const TOTALS: [&str; 3] = ["total", "totals", "grand total"];
const DELIMITERS: [u8; 3] = *b",;\t";

/// A buffer that lives from `lower` up to but not including `upper`.
pub(super) struct Lifetime {
    pub(super) id: Option<String>,
    pub(super) line: usize,
    pub(super) lower: i64,
    pub(super) upper: i64,
    pub(super) size: usize,
}

pub(super) fn read(path: &Path) -> Result<Vec<Lifetime>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MOST_BYTES {
        return Err(format!("a trace may have {} MiB at most", MOST_BYTES >> 20));
    }
    parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn parse(text: &str) -> Result<Vec<Lifetime>, String> {
    let from_header = |delimiter| {
        let mut rows = rows(text, delimiter);
        let header = rows.by_ref().take(MOST_TITLE_ROWS).find(|(_, row)| is_header(row))?;
        Some((header, rows))
    };
    let ((line, header), rows) = DELIMITERS.into_iter().find_map(from_header).ok_or(
        "no header names the columns lower, upper and size, between commas, semicolons or tabs",
    )?;
    let columns = Columns::new(&header).map_err(|cause| format!("line {line}: {cause}"))?;
    let lifetimes: Vec<_> = rows
        .map(|(line, row)| {
            columns.read(&row, line).map_err(|cause| format!("line {line}: {cause}"))
        })
        .collect::<Result<_, _>>()?;
    if lifetimes.is_empty() {
        return Err(format!("no buffers follow the header on line {line}"));
    }
    Ok(lifetimes)
}

/// The rows that are not empty, each with the line on which it starts.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let records = builder.from_reader(text.as_bytes()).into_records();
    // The reader's own line numbers are off after an empty line or a carriage return.
    let (bytes, mut counted, mut line) = (text.as_bytes(), 0, 1);
    let numbered = records.map(move |row| {
        let row = row.expect("text in memory, in rows of any length, cannot be misread");
        let start = row.position().map_or(counted, |position| position.byte() as usize);
        while counted < start || matches!(bytes.get(counted), Some(b'\r' | b'\n')) {
            line += usize::from(match bytes[counted] {
                b'\r' => bytes.get(counted + 1) != Some(&b'\n'),
                byte => byte == b'\n',
            });
            counted += 1;
        }
        (line, row)
    });
    numbered.filter(|(_, row)| !row.as_slice().is_empty())
}

fn is_header(row: &StringRecord) -> bool {
    ["lower", "upper", "size"].iter().all(|name| columns_named(row, name).next().is_some())
}

fn columns_named(header: &StringRecord, name: &str) -> impl Iterator<Item = usize> {
    (0..header.len()).filter(move |&column| unquoted(&header[column]).eq_ignore_ascii_case(name))
}

/// After a space, the reader takes quotes for a part of the cell.
fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}

struct Columns {
    id: Option<usize>,
    lower: usize,
    upper: usize,
    size: usize,
    count: usize,
}

impl Columns {
    fn new(header: &StringRecord) -> Result<Self, String> {
        let only = |name| match columns_named(header, name).collect::<Vec<_>>()[..] {
            [column] => Ok(column),
            _ => Err(format!("more than one column is named {name}")),
        };
        let id = columns_named(header, "id").next();
        let (lower, upper, size) = (only("lower")?, only("upper")?, only("size")?);
        Ok(Self { id, lower, upper, size, count: header.len() })
    }

    fn read(&self, row: &StringRecord, line: usize) -> Result<Lifetime, String> {
        // A separator inside a number would otherwise shift the cells unnoticed.
        if row.iter().skip(self.count).any(|cell| !cell.is_empty()) {
            return Err(format!("{} cells, but the header has {}", row.len(), self.count));
        }
        let cell = |column| unquoted(row.get(column).unwrap_or_default());
        let id = self.id.map(cell).filter(|id| !id.is_empty()).map(str::to_owned);
        if id.as_ref().is_some_and(|id| TOTALS.iter().any(|total| id.eq_ignore_ascii_case(total))) {
            return Err("this looks like a row of totals; remove it, or rename the buffer".into());
        }
        let lower = whole_number("lower", cell(self.lower))?;
        let upper = whole_number("upper", cell(self.upper))?;
        let size = whole_number("size", cell(self.size))?;
        if upper < lower {
            return Err(format!("upper ({upper}) is before lower ({lower})"));
        }
        let size = size.try_into().map_err(|_| format!("size is {size}, not a number of bytes"))?;
        Ok(Lifetime { id, line, lower, upper, size })
    }
}

fn whole_number(column: &str, cell: &str) -> Result<i64, String> {
    cell.parse().ok().or_else(|| whole_decimal(cell)).ok_or_else(|| match cell {
        "" => format!("{column} is missing"),
        _ => format!(
            "{column} is {:?}; write a whole number of up to 18 digits, without separators or unit",
            cell.chars().take(40).collect::<String>()
        ),
    })
}

/// A whole number written as `128.0`, `128,00` or `1.28E+02`.
fn whole_decimal(cell: &str) -> Option<i64> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let cell = cell.replace(',', ".");
    let may_be_thousands = cell.rsplit_once('.').is_some_and(|(_, decimals)| decimals == "000");
    let number = cell.parse::<f64>().ok()?;
    (!may_be_thousands && number.fract() == 0.0 && number.abs() < EXACT).then_some(number as i64)
}
