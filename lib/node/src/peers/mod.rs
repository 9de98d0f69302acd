//! Other nodes: finding their addresses, subscribing to each one's listing, and publishing ours.

mod discovery;
mod publisher;
mod subscriber;

pub(crate) use discovery::Discovery;
pub(crate) use publisher::{Offer, Publisher};
pub(crate) use subscriber::Subscriber;
#[cfg(any(test, fuzzing))]
pub(crate) use subscriber::change;
