//! Tests of recording, replaying and comparing, through the library and as real processes.

mod compare;
mod files;
mod hosts;
mod record;
mod replay;
mod support;
