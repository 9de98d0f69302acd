//! The bindings against the C headers, and the wrappers against the real library.

mod layout;
mod loading;
mod transfer;
