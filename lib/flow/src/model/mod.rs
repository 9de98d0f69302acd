//! The publish and verify protocols, checked with loom through the real writers and readers.
//!
//! A scenario makes a real flow and names what its writer and a reader then do. Their atomics, and
//! a few words of payload, are taken over by loom, which gives the reader every mixture of old and
//! new values that the memory model allows. A test lists all that the reader may come away with.

pub(crate) mod atomic;
mod fault;
mod grains;
mod memory;
mod samples;
mod scenario;
