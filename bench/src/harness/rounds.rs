//! Runs contenders in turn.

use std::time::Instant;

use anyhow::Result;

use crate::harness::samples::Samples;

/// Runs each contender once a round and collects the figure that it returns.
///
/// See [`alternate_with`] for the order.
pub fn alternate<const N: usize>(
    rounds: usize,
    contenders: &mut [&mut dyn FnMut() -> Result<f64>; N],
) -> Result<[Samples; N]> {
    let mut figures = alternate_with(rounds, N, |which| contenders[which]())?;
    Ok(std::array::from_fn(|which| {
        std::mem::take(&mut figures[which]).into()
    }))
}

/// Calls `measure` with each of `0..contenders` once a round, and returns each one's results.
///
/// A warm-up round comes first and is discarded. The order rotates, so that nobody always runs
/// on the caches that the same neighbour left.
pub fn alternate_with<T>(
    rounds: usize,
    contenders: usize,
    mut measure: impl FnMut(usize) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<Vec<T>> = (0..contenders).map(|_| Vec::new()).collect();
    for round in 0..=rounds {
        for turn in 0..contenders {
            let which = (round + turn) % contenders;
            let result = measure(which)?;
            if round > 0 {
                results[which].push(result);
            }
        }
    }
    Ok(results)
}

/// The mean time of one call, over `iterations` calls.
pub fn nanoseconds_each<T>(iterations: u64, mut operation: impl FnMut() -> T) -> f64 {
    let start = Instant::now();
    for _ in 0..iterations {
        std::hint::black_box(operation());
    }
    start.elapsed().as_nanos() as f64 / iterations as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_rotates_and_the_warm_up_is_dropped() {
        let mut calls = 0;
        let results = alternate_with(2, 2, |_| {
            calls += 1;
            Ok(calls)
        });
        assert_eq!(results.unwrap(), [[4, 5], [3, 6]]);
    }
}
