//! Flow definitions: NMOS IS-04 Flow objects.

mod black;
mod builder;
mod channel_layout;
mod colorimetry;
mod keys;
mod parsed;

pub use builder::DefinitionBuilder;
pub use channel_layout::ChannelLayout;
pub use colorimetry::{Colorimetry, Matrix, Range, Transfer};
pub use parsed::Definition;
