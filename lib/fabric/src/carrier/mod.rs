//! What moves a link's bytes.

mod doorbell;
pub(crate) mod ofi;

pub(crate) use doorbell::Doorbell;
