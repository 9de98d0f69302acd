//! The calls of `mxl/grainline-collective.h`.

mod config;
mod exchange;
mod fault;
mod group;
