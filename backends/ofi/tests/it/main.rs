//! The bindings against the C headers, and the wrappers against the real library.

mod guest;
mod layout;
mod transfer;
