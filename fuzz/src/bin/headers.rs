//! Flow and grain headers.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline::fuzz::HEADERS);
