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

mod address;
mod common_methods;
mod definition;
mod device_error;
mod domain;
mod domain_options;
mod enum_names;
mod error;
mod follow;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grain;
mod id;
mod info;
mod interrupt;
mod json;
mod media;
#[cfg(test)]
mod model;
pub mod node;
pub mod os;
pub mod payload;
mod rate;
mod reader;
mod samples;
mod shm;
mod status;
mod store;
mod sync_group;
pub mod text;
pub mod time;
mod watch;
mod writer;

pub use address::Address;
pub use definition::{
    ChannelLayout, Colorimetry, Definition, DefinitionBuilder, Matrix, Range, Transfer,
};
pub use domain::Domain;
pub use error::{Error, Result};
pub use follow::{Event, Follower, Skip, SkipCause, Start};
pub use grain::{
    Grain, GrainLoan, GrainReader, GrainWriter, GraphFilter, PendingCheck, SlotWriter,
};
pub use id::{FlowId, ParseFlowIdError};
pub use info::{FlowInfo, GrainLayout, Layout, Runtime, SampleLayout};
pub use interrupt::Interrupt;
pub use media::{Format, Interlace, Media, PixelFormat};
pub use payload::Payload;
pub use rate::Rate;
pub use reader::Reader;
pub use reader::options::{ReaderOptions, WaitPolicy};
pub use samples::{Fragments, Sample, SampleLoan, SampleReader, SampleWriter, Window};
pub use shm::slot::HeaderBuffer;
pub use shm::slot_state::SlotStamp;
pub use status::{FlowState, FlowStatus};
pub use store::garbage::Collected;
pub use sync_group::SyncGroup;
pub use watch::{FlowChange, FlowWatch};
pub use writer::Writer;
pub use writer::options::WriterOptions;
