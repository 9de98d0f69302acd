//! The messages between a server and a puller.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_mirror::fuzz::SESSION);
