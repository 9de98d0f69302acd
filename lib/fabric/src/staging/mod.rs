//! The way between a ring and the wire, which each end chooses for itself.
//!
//! | Ring | The network can register it | Path |
//! |---|---|---|
//! | host | yes | direct |
//! | host | no | host bounce buffer |
//! | device, own or shared by descriptor | yes | device direct |
//! | device, imported by IPC handle, or shared by descriptor on `shm` | other device memory | device bounce buffer |
//! | device | no | pinned staging |

mod buffers;
mod header;
mod registrar;
mod ring;
mod targets;

pub(crate) use header::{read_header, write_header};
pub(crate) use registrar::{Capabilities, CpuRegistrar, Destination, Registered, Registrar, Role};

pub(crate) use ring::{BYTES_IN_FLIGHT, MAX_PIECE, Place, Ring, Staged};
pub(crate) use targets::{TargetRegistration, Targets, target_key};
