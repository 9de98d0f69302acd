//! Groups of real ranks: threads where that is enough, processes where one has to die.

mod api;
mod cluster;
mod device;
mod failure;
mod healing;
mod joining;
mod live;
mod matrix;
mod media;
mod model;
mod nodes;
#[path = "../../src/fold/oracle.rs"]
mod oracle;
