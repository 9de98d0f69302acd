//! A flow's directory through its life: creation, opening, joining, release and collection.

pub(crate) mod claim;
pub(crate) mod collect;
mod create;
pub(crate) mod directory;
pub(crate) mod lock;
pub(crate) mod names;
pub(crate) mod open;
mod read_tracker;
pub(crate) mod request;

pub(crate) use read_tracker::ReadTracker;
