//! Measured values and their statistics.

/// Values in the order they were measured. Every statistic of no values is NaN, which meets no
/// target.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Room for `capacity` values, so that recording them does not allocate.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// Records a value.
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    /// The values, in order.
    pub fn values(&self) -> &[f64] {
        &self.0
    }

    /// The percentile, from 0 to 100, interpolated between neighbours.
    pub fn percentile(&self, percent: f64) -> f64 {
        let Some(last) = self.0.len().checked_sub(1) else {
            return f64::NAN;
        };
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = percent.clamp(0.0, 100.0) / 100.0 * last as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    /// The 50th percentile.
    pub fn median(&self) -> f64 {
        self.percentile(50.0)
    }

    /// The smallest value.
    pub fn min(&self) -> f64 {
        self.percentile(0.0)
    }

    /// The largest value.
    pub fn max(&self) -> f64 {
        self.percentile(100.0)
    }

    /// The arithmetic mean.
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The median of `self / other`, taken round by round so that drift cancels.
    pub fn ratio_to(&self, other: &Self) -> f64 {
        let ratios = self.0.iter().zip(&other.0).map(|(a, b)| a / b);
        ratios.collect::<Self>().median()
    }
}

impl From<Vec<f64>> for Samples {
    fn from(values: Vec<f64>) -> Self {
        Self(values)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Extend<f64> for Samples {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        self.0.extend(values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate() {
        let samples = Samples::from(vec![40.0, 10.0, 30.0, 20.0]);
        assert_eq!((samples.min(), samples.max()), (10.0, 40.0));
        assert_eq!((samples.median(), samples.mean()), (25.0, 25.0));
        assert_eq!(samples.percentile(25.0), 17.5);
        assert!(Samples::new().median().is_nan());
    }

    #[test]
    fn ratios_pair_the_rounds() {
        let subject = Samples::from(vec![2.0, 20.0, 9.0]);
        assert_eq!(subject.ratio_to(&vec![1.0, 10.0, 1.0].into()), 2.0);
    }
}
