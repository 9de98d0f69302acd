//! Runs the invariants of Grainline's parsers under libFuzzer. They live beside the parsers, in
//! each crate's `fuzz` module, where the property tests use them too.

#[cfg(fuzzing)]
pub mod engine;
pub mod heap;

/// Makes a fuzzer's `main` from a `grainline_property::Target`.
#[macro_export]
macro_rules! fuzzer {
    ($target:path) => {
        #[global_allocator]
        static HEAP: $crate::heap::Counting = $crate::heap::Counting;

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $crate::engine::prepare(&$target), |input: &[u8]| {
            $crate::heap::within_limit(input.len(), || $target.run(input));
        });

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
            $crate::engine::mutate(buffer, len, max_len, seed)
        });

        #[cfg(not(fuzzing))]
        fn main() -> Result<(), &'static str> {
            Err("build the fuzzers with scripts/fuzz")
        }
    };
}
