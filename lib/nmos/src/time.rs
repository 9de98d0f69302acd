//! Times as NMOS writes them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// By how much TAI has led UTC since 2017.
const LEAP_SECONDS: u64 = 37;

/// Nanoseconds, since the TAI epoch or as a span. It is written `seconds:nanoseconds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        Self(grainline::time::now() + missing_offset())
    }

    /// The same instant on the clock that the domain's indices follow.
    pub fn on_domain_clock(self) -> u64 {
        self.0.saturating_sub(missing_offset())
    }
}

/// Controllers count true TAI, also where no time service has given the kernel its offset.
fn missing_offset() -> u64 {
    match grainline::time::tai_offset() {
        0 => LEAP_SECONDS * NANOS_PER_SECOND,
        _ => 0,
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = (self.0 / NANOS_PER_SECOND, self.0 % NANOS_PER_SECOND);
        write!(f, "{seconds}:{nanos}")
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |part: &str| part.parse::<u64>().ok().filter(|_| !part.starts_with('+'));
        let time = text.split_once(':').and_then(|(seconds, nanos)| {
            let nanos = number(nanos).filter(|&nanos| nanos < NANOS_PER_SECOND)?;
            let whole = number(seconds)?.checked_mul(NANOS_PER_SECOND)?;
            // Half the range, so that any two can be added.
            whole.checked_add(nanos).filter(|&sum| sum < 1 << 63)
        });
        (time.map(Self)).ok_or("a time is `seconds:nanoseconds`, before the year 2262")
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (String::deserialize(deserializer)?.parse()).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_number_counts_nanoseconds_and_is_no_fraction() {
        assert_eq!("2:5".parse(), Ok(Time(2_000_000_005)));
        assert_eq!(Time(2_000_000_005).to_string(), "2:5");
        for text in [
            "",
            "2",
            "2.5",
            "-1:0",
            "+1:0",
            "0:1000000000",
            "9999999999:0",
        ] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }
}
