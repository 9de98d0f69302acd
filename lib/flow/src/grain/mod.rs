//! Reading and writing video and data flows, grain by grain.

mod committed;
mod graph_filter;
mod kernel_handles;
mod loan;
mod payload_access;
mod reader;
mod ring_writer;
mod slot_writer;
mod stream_check;
mod stream_commits;
mod writer;

pub use committed::Grain;
pub use graph_filter::GraphFilter;
pub use loan::GrainLoan;
pub use reader::GrainReader;
pub use slot_writer::SlotWriter;
pub use stream_check::PendingCheck;
pub use writer::GrainWriter;
