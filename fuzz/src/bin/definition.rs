//! Flow definitions.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline::fuzz::DEFINITION);
