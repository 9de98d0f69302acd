//! Latency percentiles in constant memory.

/// From a grain's timestamp to the moment that its reader had it, to within 3%.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Latency {
    /// The median, in milliseconds.
    pub p50_ms: f64,
    /// The 99th percentile, in milliseconds.
    pub p99_ms: f64,
}

const STEPS_PER_OCTAVE: f64 = 16.0;

#[derive(Debug)]
pub(crate) struct Histogram(Vec<u64>);

impl Histogram {
    pub fn new() -> Self {
        Self(vec![0; 64 * STEPS_PER_OCTAVE as usize + 1])
    }

    pub fn record(&mut self, nanoseconds: u64) {
        self.0[((nanoseconds as f64).log2() * STEPS_PER_OCTAVE).round() as usize] += 1;
    }

    pub fn latency(&self) -> Option<Latency> {
        Some(Latency {
            p50_ms: self.percentile(50)?,
            p99_ms: self.percentile(99)?,
        })
    }

    fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.0.iter().sum::<u64>() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(((bucket as f64 / STEPS_PER_OCTAVE).exp2() / 1e3).round() / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_and_extremes_fit() {
        let mut histogram = Histogram::new();
        assert_eq!(histogram.latency(), None);
        (0..1000).for_each(|n| histogram.record(n * 10_000));
        histogram.record(u64::MAX);
        let latency = histogram.latency().unwrap();
        assert!((latency.p50_ms / 5.0 - 1.0).abs() < 0.03, "{latency:?}");
        assert!((latency.p99_ms / 9.9 - 1.0).abs() < 0.03, "{latency:?}");
    }
}
