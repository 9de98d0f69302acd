//! Reading and writing audio flows, in windows of samples.
//!
//! As in MXL, a range is named by its exclusive end and its length.

mod loan;
mod overwrite;
mod reader;
mod span;
mod window;
mod writer;

pub use loan::SampleLoan;
pub use reader::SampleReader;
pub use span::{Fragments, Sample};
pub use window::Window;
pub use writer::SampleWriter;
