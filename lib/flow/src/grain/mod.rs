//! Reading and writing video and data flows, grain by grain.

mod check;
mod ledger;
mod loan;
mod publisher;
mod reader;
mod ring;
mod stamp;
mod view;
mod writer;

pub use check::PendingCheck;
pub use loan::GrainLoan;
pub use reader::GrainReader;
pub use stamp::SlotStamp;
pub use view::Grain;
pub use writer::GrainWriter;
