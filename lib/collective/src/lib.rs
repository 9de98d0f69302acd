//! Collective operations over flows: on one node, on GPUs, and between nodes.
//!
//! Ranks join a [`Group`], and make an [`Exchange`] for each operation that they repeat. In each
//! step a rank fills a [`Loan`], which is a slot of a flow that it writes, and the others read it
//! in place. Reductions fold in rank order, so every rank and every backend gets the same bits.
//!
//! ```
//! use grainline_collective::{Element, Group, Operation, Spec};
//!
//! # let domain = tempfile::tempdir()?;
//! let rank = |rank: usize| -> grainline_collective::Result<Vec<f32>> {
//!     // Under mpirun, torchrun or srun, the rank and size are found without this.
//!     let group = Group::builder("mix").domain(&domain).rank(rank, 2).join()?;
//!     let bus = group.exchange(&Spec::new(Operation::AllReduce, Element::F32, 48))?;
//!
//!     let mut input = bus.loan(48, group.timeout())?;
//!     input.as_mut::<f32>()?.fill(rank as f32 + 0.5);
//!     let mut step = input.start()?;
//!     Ok(step.wait(group.timeout())?.part::<f32>(0)?.to_vec())
//! };
//! std::thread::scope(|threads| {
//!     threads.spawn(|| assert_eq!(rank(1).unwrap(), [2.0; 48]));
//!     assert_eq!(rank(0).unwrap(), [2.0; 48]);
//! });
//! # Ok::<(), std::io::Error>(())
//! ```

mod deadline;
mod error;
mod exchange;
mod fold;
mod group;
mod layout;
mod live;
mod media;
mod peers;
mod plan;
mod registered_buffers;
mod scalar;
mod selector;
mod shared_file;
mod spec;
mod stable_hash;
mod stop_cause;
mod topology;

pub use grainline::payload::{Element, Operator};
pub use grainline_fabric::{Hmem, Provider, Transport};
pub use half::{bf16, f16};

pub use error::{Error, Result};
pub use exchange::{Exchange, Loan, Outcome, Part, Pending};
pub use group::{Group, GroupBuilder};
pub use live::{LiveExchange, LiveReport, Missing};
pub use media::{MediaExchange, MediaReport, MediaSpec};
pub use scalar::Scalar;
pub use spec::{Algorithm, MAX_RANKS, Operation, Spec};
pub use topology::Topology;
