//! Aligned columns.

use grainline::text::Printable;
use unicode_width::UnicodeWidthStr;

use crate::output;

pub fn print(lines: Vec<String>) -> anyhow::Result<()> {
    Ok(lines.iter().try_for_each(output::line)?)
}

/// [`aligned`], below the columns' names, which have commas between them.
pub fn headed(heading: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let heading = heading.split(',').map(String::from).collect();
    aligned(&Vec::from_iter([heading].into_iter().chain(rows)))
}

/// A row that has only a remedy, in this column.
pub fn remedy(column: usize, remedy: &str) -> Vec<String> {
    [
        vec![String::new(); column],
        vec![format!("remedy: {remedy}")],
    ]
    .concat()
}

/// Lines in which each column is as wide as its widest cell. The last column is not padded.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| Printable(cell).to_string()).collect())
        .collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns)
        .map(|column| {
            let padded = rows.iter().filter(|row| column + 1 < row.len());
            padded.map(|row| row[column].width()).max().unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
        }
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_and_escaped_text_lines_up() {
        let rows = [["一", "x"], ["a\tb", "y"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::aligned(&rows), ["一    x", r"a\tb  y"]);
    }
}
