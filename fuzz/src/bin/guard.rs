//! The guard's commits and connection requests on MXL's wire.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_fabric::fuzz::GUARD);
