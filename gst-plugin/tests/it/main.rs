//! The elements in real pipelines.

mod discovery;
mod files;
mod gpu;
mod live;
mod manual;
mod meaning;
mod mistakes;
mod needs_reference;
mod programs;
mod rig;
mod round_trip;
mod timing;
mod zero_copy;
