//! Flow definitions: NMOS IS-04 Flow objects.

mod builder;
mod parsed;
mod rules;

pub use builder::DefinitionBuilder;
pub use parsed::Definition;
