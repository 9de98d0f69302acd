//! Uncompressed video, audio and data between programs, through shared memory.
//!
//! Programs meet in a [`Domain`], a directory that they share with any program built on the Media
//! eXchange Layer (MXL). Each flow in it is a ring: of *grains* (a frame or field each) for video
//! and data, or of *samples* for audio. An index counts grains or samples since the TAI epoch, so
//! flows line up without any other message. Writers never wait for readers, and a reader gets the
//! bytes that were committed for its index or an error that says why not.
//!
//! ```
//! use std::time::Duration;
//! use grainline::{Definition, Domain, Rate, WriterOptions};
//!
//! # let directory = tempfile::tempdir()?;
//! let domain = Domain::open(&directory)?;
//! let camera = Definition::video(1280, 720, Rate::hz(50)).label("Camera 1").build()?;
//!
//! let writer = domain.grain_writer(&camera, &WriterOptions::new())?;
//! let index = camera.rate().current_index();
//! let picture = vec![0x40; writer.layout().grain_size];
//! writer.write(index, &picture)?;
//!
//! // Usually in another process.
//! let reader = domain.grain_reader(camera.id())?;
//! let grain = reader.get(index, Duration::from_millis(100))?;
//! assert_eq!(grain.to_vec()?, picture);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`GrainWriter::open`] lends a slot to fill in place, slice by slice if you like. A [`Follower`]
//! reads in order and outlasts the writer. A [`SyncGroup`] waits for one instant in several flows.

mod accessors;
mod address;
mod attachment;
mod definition;
mod device_error;
mod domain;
mod error;
mod follow;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grain;
mod handles;
mod id;
mod info;
mod interrupt;
mod json;
mod latch;
mod media;
#[cfg(test)]
mod model;
mod options;
pub mod payload;
mod printable;
mod rate;
mod reader_options;
mod samples;
mod shm;
mod status;
mod store;
mod sync_group;
mod thread;
pub mod time;
mod wait;
mod watch;

pub use address::Address;
pub use definition::{Definition, DefinitionBuilder};
pub use domain::Domain;
pub use error::{Error, Result};
pub use follow::{Event, Follower, Skip, SkipCause, Start};
pub use grain::{Grain, GrainLoan, GrainReader, GrainWriter, PendingCheck};
pub use handles::{Reader, Writer};
pub use id::{FlowId, ParseFlowIdError};
pub use info::{FlowInfo, GrainLayout, Layout, Runtime, SampleLayout};
pub use interrupt::Interrupt;
pub use media::{Format, Interlace, Media, PixelFormat};
pub use options::WriterOptions;
pub use payload::Payload;
pub use rate::Rate;
pub use reader_options::{ReaderOptions, WaitPolicy};
pub use samples::{Fragments, Sample, SampleLoan, SampleReader, SampleWriter, Window};
pub use status::{FlowState, FlowStatus};
pub use store::collect::Collected;
pub use sync_group::SyncGroup;
pub use watch::{FlowChange, FlowWatch};

/// For Grainline's own crates. This, and every other hidden item, may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::domain::is_tmpfs;
    pub use crate::grain::SlotStamp;
    pub use crate::latch::{Latch, Latched};
    pub use crate::printable::{Printable, acts_on_terminal};
    pub use crate::rate::{index_at, time_of};
    pub use crate::shm::cache::{
        copy as copy_header, equal as headers_are_equal, prefetch_commit, prefetch_lines,
    };
    pub use crate::shm::futex::{futex_wait, futex_wait_any, futex_wake};
    pub use crate::store::lock::DescriptorLock;
    pub use crate::store::names::REPLICA_MARKER;
    pub use crate::thread::{lock, spawn_without_signals};
}
