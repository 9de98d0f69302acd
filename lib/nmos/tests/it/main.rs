//! The NMOS node as controllers and registries meet it, over real nodes with real frames.

mod activation;
mod guards;
mod registration;
mod resources;
mod support;
