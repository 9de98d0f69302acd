//! Scalar versions of the kernels. Every backend must give the same bits.

mod fold;
mod tensors;
mod v210;

pub use fold::fold;
pub use tensors::{pack, unpack};
pub use v210::{pack_v210, unpack_v210};
