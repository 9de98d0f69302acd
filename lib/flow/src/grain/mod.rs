//! Reading and writing video and data flows, grain by grain.

mod ledger;
mod loan;
mod reader;
mod ring;
mod stamp;
mod view;
mod writer;

pub use loan::GrainLoan;
pub use reader::GrainReader;
pub use stamp::SlotStamp;
pub use view::Grain;
pub use writer::GrainWriter;
