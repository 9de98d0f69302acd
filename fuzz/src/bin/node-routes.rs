//! A node's file of routes.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline_node::fuzz::ROUTES);
