//! Payload descriptors.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline::fuzz::DESCRIPTOR);
