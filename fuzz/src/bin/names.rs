//! Flow ids, rates and addresses.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline::fuzz::NAMES);
