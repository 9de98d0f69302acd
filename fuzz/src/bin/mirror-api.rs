//! Requests to a server's API.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_mirror::fuzz::API);
