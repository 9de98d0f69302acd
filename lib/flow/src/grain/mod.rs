//! Reading and writing video and data flows, grain by grain.

mod loan;
mod reader;
mod ring;
mod ring_writer;
mod slot_writer;
mod stamp;
mod stream_check;
mod stream_commits;
mod view;
mod writer;

pub use loan::GrainLoan;
pub use reader::GrainReader;
pub use slot_writer::SlotWriter;
pub use stamp::SlotStamp;
pub use stream_check::PendingCheck;
pub use view::Grain;
pub use writer::GrainWriter;
