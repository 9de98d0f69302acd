//! The messages between ranks.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_collective::fuzz::RENDEZVOUS);
