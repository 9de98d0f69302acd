//! The flow library as its users meet it: real domains, threads and processes.

mod damage;
mod definitions;
mod edits;
mod fixture;
mod following;
mod grains;
mod lifetime;
mod needs_golden;
mod needs_root;
mod processes;
mod released;
mod samples;
mod waiting;
mod writers;
