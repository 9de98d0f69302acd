//! Writers' and domains' options.

#![cfg_attr(fuzzing, no_main)]

grainline_fuzz::fuzzer!(grainline::fuzz::OPTIONS);
