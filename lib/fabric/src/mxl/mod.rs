//! Targets and initiators on MXL's own wire, for exchanging flows with programs that use stock MXL.
//!
//! A [`Target`] exposes a flow's ring, and describes it in a [`TargetInfo`] that the program carries
//! to the other host. There an [`Initiator`] writes the grains or samples that it is told to. Neither
//! has a thread. Between two Grainline ends a guard, offered through one extra key of the target's
//! information, keeps a replica from ever showing wrong media; with a stock peer the wire is plain MXL.
//!
//! ```
//! use std::time::Duration;
//!
//! use grainline::{Definition, Domain, Rate, WriterOptions};
//! use grainline_fabric::Provider;
//! use grainline_fabric::mxl::{Arrival, Config, Initiator, Progress, Target};
//!
//! # let (here, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let (here, there) = (Domain::open(here.path())?, Domain::open(there.path())?);
//! let definition = Definition::ancillary(Rate::hz(50)).build()?;
//! let config = Config::new(Provider::Tcp).node("127.0.0.1");
//!
//! let replica = there.grain_writer(&definition, &WriterOptions::new())?;
//! let mut target = Target::for_grains(&replica, &config)?;
//!
//! let source = here.grain_writer(&definition, &WriterOptions::new())?;
//! let mut initiator = Initiator::new(here.reader(definition.id())?, &config)?;
//! initiator.add_target(&target.info().to_json().parse()?)?;
//! while initiator.progress(Duration::ZERO)? != Progress::Done {
//!     target.receive(Duration::from_millis(1))?;
//! }
//!
//! source.write(7, &[0x55; 4096])?;
//! initiator.transfer_grain(7, 0..4096)?;
//! loop {
//!     initiator.progress(Duration::ZERO)?;
//!     if let Some(Arrival::Grain { index, slices, .. }) = target.receive(Duration::from_millis(1))? {
//!         replica.open(index)?.commit_slices(slices)?;
//!         break;
//!     }
//! }
//! assert_eq!(there.grain_reader(definition.id())?.try_get(7)?.to_vec()?, [0x55; 4096]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acceptor;
mod config;
mod connection;
mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod grain_sink;
mod guard_messages;
mod header_compaction;
mod initiator;
mod interface_list;
mod local_interface;
mod remote_target;

mod sample_sink;
mod send_queue;
mod sink;
mod source;
mod target;
mod target_info;
mod wire;

pub use config::Config;
pub use connection::{TargetState, TargetStatus};
pub use error::{Error, Result};
pub use initiator::{Initiator, Progress};
pub use interface_list::{Interface, can_block, interfaces};
pub use sink::Arrival;
pub use target::Target;
pub use target_info::TargetInfo;
