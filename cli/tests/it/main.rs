//! Tests of the `grainline` command, as real processes.

mod bad_input;
mod demo;
mod end_to_end;
mod exchange;
mod gpu;
mod help;
mod inspect;
mod lifetime;
mod nmos;
mod outage;
mod round_trip;
mod snapshot;
mod support;
mod writers;
