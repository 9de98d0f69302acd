//! Tests of the tools, run as programs.

mod flows;
mod info;
mod interfaces;
mod needs_reference;
mod probe;
