//! Where readers and commands meet their host's node, which fetches flows from other hosts.
//!
//! All of it is in one folder of the domain, and works through a read-only mount. A reader that
//! misses a flow asks for it on a socket. A reader of a replica locks one byte of a file, which
//! tells the node that it is still there, and outlasts a restart of the node.

mod fetch_messages;
mod folder;

pub use fetch_messages::{Answer, REQUEST_LEN, parse_request};
pub use folder::{FETCH_TIMEOUT, NodeFolder, Socket};
