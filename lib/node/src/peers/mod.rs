//! Other nodes: finding their addresses, watching each, and being watched by each.

mod discovery;
mod watched;
mod watchers;

pub(crate) use discovery::Discovery;
pub(crate) use watched::Watched;
pub(crate) use watchers::{Offer, Watchers};
