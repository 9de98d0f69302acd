//! Reading users' JSON within stated limits. Errors are plain reasons; the caller says of what.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};

use serde_json::{Map, Value};

use crate::error::quoted;

/// The longest definition or options text, in bytes.
pub(crate) const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

pub(crate) type Object = Map<String, Value>;

/// Reads at most one byte more than [`MAX_BYTES`], enough for [`decode`] to refuse it.
pub(crate) fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// UTF-8 is kept exactly, with any byte-order mark, since a definition is stored as it was given.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    if bytes.len() > MAX_BYTES {
        return Err("it is over the limit of 1 MiB".into());
    }
    let decoded = crate::text::decode(bytes).map_err(|error| error.to_string())?;
    Ok(str::from_utf8(bytes).map_or(decoded, Cow::Borrowed))
}

/// Parses an object. A byte-order mark is skipped, and of a repeated key the last one wins.
pub(crate) fn object(text: &str) -> Result<Object, String> {
    let too_deep = || format!("it is nested deeper than the limit of {MAX_DEPTH} levels");
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    match serde_json::from_str(text) {
        Ok(value) if depth(&value) > MAX_DEPTH => Err(too_deep()),
        Ok(Value::Object(object)) => Ok(object),
        Ok(other) => Err(format!(
            "it must be a JSON object, not {}",
            describe(&other)
        )),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(error) => Err(format!(
            "it is not valid JSON: {error}{}",
            excerpt(text, &error)
        )),
    }
}

/// The text at a syntax error. "Expected value" alone does not reveal a comment or a `NaN`.
fn excerpt(text: &str, error: &serde_json::Error) -> String {
    let line = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    match line[line.floor_char_boundary(error.column().saturating_sub(1))..].trim() {
        rest if rest.is_empty() || error.is_eof() => String::new(),
        rest => format!(", at {}", quoted(rest)),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(object) => 1 + object.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A value as an error message shows it.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => format!("the string {}", quoted(text)),
        Value::Array(_) => "an array".into(),
        Value::Object(_) => "an object".into(),
        other => other.to_string(),
    }
}

/// A misspelt key would otherwise leave a default in force unnoticed.
pub(crate) fn warn_of_unknown_keys(object: &Object, known: &[&str], place: &str) {
    for key in object
        .keys()
        .filter(|key| !known.contains(&key.as_str()))
        .take(8)
    {
        let (key, known) = (quoted(key), known.join(", "));
        tracing::warn!("ignoring the unknown key {key} in {place} (known: {known})");
    }
}

/// The value of `key` through `convert`, or a reason that says what was `expected`.
pub(crate) fn optional<'a, T>(
    object: &'a Object,
    key: &str,
    expected: &str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>, String> {
    object
        .get(key)
        .map(|value| {
            convert(value)
                .ok_or_else(|| format!("`{key}` must be {expected}, not {}", describe(value)))
        })
        .transpose()
}

pub(crate) fn required<'a, T>(
    object: &'a Object,
    key: &str,
    expected: &str,
    convert: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, String> {
    optional(object, key, expected, convert)?
        .ok_or_else(|| format!("`{key}` is missing; it must be {expected}"))
}

/// A converter for a number within `min..=max`. As in MXL, a fraction is cut off.
pub(crate) fn within(min: u64, max: u64) -> impl Fn(&Value) -> Option<u64> {
    move |value| {
        let number = value.as_f64()?.trunc();
        (min as f64 <= number && number <= max as f64).then_some(number as u64)
    }
}
