//! Grain and sample rates, and the mapping between indices and time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result, quoted};
use crate::time::{self, NANOS_PER_SECOND, index_at, time_of};

/// Grains or samples a second, as a reduced positive fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    numerator: u32,
    denominator: u32,
}

impl Rate {
    /// The rate `numerator / denominator`. Neither may be zero.
    pub fn new(numerator: u32, denominator: u32) -> Result<Self> {
        Self::reduce(numerator.into(), denominator.into()).ok_or_else(|| {
            Error::argument(format!(
                "the rate {numerator}/{denominator} has a zero in it"
            ))
        })
    }

    /// A whole number of grains or samples a second.
    ///
    /// # Panics
    /// If `per_second` is 0. Use [`Rate::new`] for values that come from outside the program.
    pub const fn hz(per_second: u32) -> Self {
        assert!(per_second > 0, "a rate cannot be zero");
        Self {
            numerator: per_second,
            denominator: 1,
        }
    }

    /// `None` if a term is zero, or too large once reduced.
    pub(crate) fn reduce(numerator: u64, denominator: u64) -> Option<Self> {
        if numerator == 0 || denominator == 0 {
            return None;
        }
        let (mut divisor, mut rest) = (numerator, denominator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Some(Self {
            numerator: (numerator / divisor).try_into().ok()?,
            denominator: (denominator / divisor).try_into().ok()?,
        })
    }

    /// The fraction's numerator.
    pub const fn numerator(self) -> u32 {
        self.numerator
    }

    /// The fraction's denominator.
    pub const fn denominator(self) -> u32 {
        self.denominator
    }

    /// The index whose timestamp is nearest to `timestamp`.
    pub fn index_at(self, timestamp: u64) -> u64 {
        saturate(index_at(
            self.numerator.into(),
            self.denominator.into(),
            timestamp.into(),
        ))
    }

    /// The TAI timestamp of `index`.
    pub fn time_of(self, index: u64) -> u64 {
        saturate(time_of(
            self.numerator.into(),
            self.denominator.into(),
            index.into(),
        ))
    }

    /// The index nearest to now. It steps half a period before that index's timestamp.
    pub fn current_index(self) -> u64 {
        self.index_at(time::now())
    }

    /// The time from one index to the next, to the nearest nanosecond.
    pub fn period(self) -> Duration {
        Duration::from_nanos(self.time_of(1))
    }

    /// How many whole periods fit in `nanos`.
    pub(crate) fn periods_in(self, nanos: u128) -> u128 {
        nanos * u128::from(self.numerator)
            / (u128::from(NANOS_PER_SECOND) * u128::from(self.denominator))
    }

    /// The rate as a decimal.
    pub fn per_second(self) -> f64 {
        f64::from(self.numerator) / f64::from(self.denominator)
    }
}

fn saturate(value: Option<i128>) -> u64 {
    value
        .and_then(|value| u64::try_from(value).ok())
        .unwrap_or(u64::MAX)
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.numerator, self.denominator))
    }
}

impl FromStr for Rate {
    type Err = Error;

    /// Reads `50`, `30000/1001` or a decimal. `23.976`, `23.98`, `29.97`, `47.95`, `59.94` and
    /// `119.88` mean the broadcast rates that they abbreviate.
    fn from_str(text: &str) -> Result<Self> {
        let whole = |digits: &str| {
            digits
                .bytes()
                .all(|b| b.is_ascii_digit())
                .then(|| digits.parse().ok())?
        };
        let terms: Option<(u64, u64)> = match text {
            "23.976" | "23.98" => Some((24_000, 1001)),
            "29.97" => Some((30_000, 1001)),
            "47.95" | "47.952" => Some((48_000, 1001)),
            "59.94" => Some((60_000, 1001)),
            "119.88" => Some((120_000, 1001)),
            _ => match (text.split_once('/'), text.split_once('.')) {
                (Some((numerator, denominator)), _) => whole(numerator).zip(whole(denominator)),
                (None, Some((units, fraction))) => whole(&format!("{units}{fraction}"))
                    .zip(10u64.checked_pow(fraction.len() as u32)),
                (None, None) => whole(text).zip(Some(1)),
            },
        };
        terms
            .and_then(|(numerator, denominator)| Self::reduce(numerator, denominator))
            .ok_or_else(|| {
                Error::argument(format!(
                    "{} is not a rate above zero, such as 50, 59.94 or 30000/1001",
                    quoted(text)
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_index_steps_half_a_period_early() {
        let rate = Rate::hz(50);
        assert_eq!(rate.time_of(3), 60_000_000);
        assert_eq!(rate.index_at(49_999_999), 2);
        assert_eq!(rate.index_at(50_000_000), 3);
        assert_eq!(Rate::new(30_000, 1001).unwrap().time_of(1), 33_366_667);
        assert_eq!(rate.time_of(u64::MAX), u64::MAX);
    }

    #[test]
    fn text_forms() {
        for (text, printed) in [
            ("50", "50/1"),
            ("100/4", "25/1"),
            ("59.94", "60000/1001"),
            ("12.5", "25/2"),
        ] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), printed);
        }
        for text in [
            "",
            "0",
            "1/0",
            "-25",
            "+25",
            ".",
            "1e9",
            "99999999999",
            "25/",
            "0.0",
        ] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(grainline_property::seeded(256))]

        #[test]
        fn an_index_survives_the_trip_through_time(n in 1u32..400_000, d in 1u32..1002, t in 0u64..1 << 62) {
            let rate = Rate::new(n, d).unwrap();
            let index = rate.index_at(t);
            prop_assert_eq!(rate.index_at(rate.time_of(index)), index);
        }
    }
}
