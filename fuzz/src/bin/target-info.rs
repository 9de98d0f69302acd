//! A target's description.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_fabric::fuzz::TARGET_INFO);
