//! The guard's notes and knocks on MXL's wire.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_fabric::fuzz::GUARD);
