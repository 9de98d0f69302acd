//! Keeps replicas of a source's flows in a domain.

mod builder;
mod dial;
mod keeper;
mod local;
mod puller;
mod remote;
mod replica;
mod resolve;
mod source;
mod store;
mod upstream;

pub use builder::PullerBuilder;
pub use puller::Puller;
#[cfg(any(test, fuzzing))]
pub use remote::fuzz::SESSION;
pub use source::Source;
