//! Sizes, counts and durations as people read and type them.

use std::time::Duration;

/// A size such as `5.5 MB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// Reads a size such as `500MB` or `4GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>();
    Ok(size.map_err(|_| "expected a size such as 500MB or 4GiB")?.0)
}

/// A span of either sign, in the unit that suits it.
pub fn span(seconds: f64) -> String {
    match seconds.abs() {
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// A count with its noun, such as `1 frame` or `2 frames`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads `200ms`, `1.5s`, `2min` or a plain number of seconds, up to a year.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        Err(_) => humantime::parse_duration(text)
            .map_err(|_| "expected a duration such as 200ms, 1.5s or 2min")?,
    };
    if duration > YEAR {
        return Err("a duration lies between 0 and a year".to_owned());
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_a_unit_or_mean_seconds() {
        for (text, milliseconds) in [
            ("200ms", 200),
            ("1.5", 1500),
            ("1.5s", 1500),
            ("2 min", 120_000),
            ("0.5h", 1_800_000),
            ("0", 0),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(milliseconds))
            );
        }
        for text in ["", "-1", "nan", "inf", "1e400", "3 frames", "9999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
