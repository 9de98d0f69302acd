//! The link's control records.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_fabric::fuzz::LINK);
