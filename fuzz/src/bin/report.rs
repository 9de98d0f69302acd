//! Replays' reports and benchmarks' results.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_canary::fuzz::REPORT);
