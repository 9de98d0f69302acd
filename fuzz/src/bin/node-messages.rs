//! The messages between nodes, and from their clients.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_node::fuzz::MESSAGES);
