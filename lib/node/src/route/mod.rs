//! Routes. `plan` turns a request into sources for each destination, `table` keeps and saves those,
//! and a `switch` thread for each destination copies every index from one `input` or another.

mod destination;
mod file;
mod input;
mod limits;
mod plan;
mod schedule;
mod successor;
mod switch;
mod table;
mod timed_take;

pub use file::default_routes_file;
pub(crate) use table::Routes;
#[cfg(any(test, fuzzing))]
pub(crate) use {file::Contents, plan::plan};
