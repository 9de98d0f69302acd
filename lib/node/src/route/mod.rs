//! Routes. `plan` turns a request into sources for each destination, `table` keeps and saves those,
//! and a `switch` thread for each destination copies every index from one `input` or another.

mod cue;
mod file;
mod input;
mod plan;
mod switch;
mod table;

pub use file::default_routes_file;
pub(crate) use table::Routes;
