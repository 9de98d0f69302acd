//! Latency percentiles in constant memory.

use hdrhistogram::Histogram;

/// From a grain's timestamp to the moment that its reader had it, to within 1%.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Latency {
    /// The median, in milliseconds.
    pub p50_ms: f64,
    /// The 99th percentile, in milliseconds.
    pub p99_ms: f64,
}

impl Latency {
    pub(super) fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| (nanoseconds.value_at_quantile(quantile) as f64 / 1e3).round() / 1e3;
        (!nanoseconds.is_empty()).then(|| Self {
            p50_ms: at(0.5),
            p99_ms: at(0.99),
        })
    }
}
