//! A flow's files on disk: naming, creating, opening and removing them.

pub(crate) mod create;
pub(crate) mod definition;
pub(crate) mod directory;
pub(crate) mod garbage;
pub(crate) mod names;
pub(crate) mod open;
