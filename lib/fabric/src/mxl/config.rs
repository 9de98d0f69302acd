//! The options of a target or an initiator.

use crate::{Hmem, Provider};

/// Where a [`Target`](super::Target) listens or an [`Initiator`](super::Initiator) sends from.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) provider: Provider,
    pub(super) node: Option<String>,
    pub(super) service: Option<String>,
    pub(super) hmem: Hmem,
    pub(super) guard: bool,
    pub(super) lanes: Option<usize>,
    pub(super) queue_depth: usize,
}

impl Config {
    /// The provider's first interface, and any free port.
    pub fn new(provider: Provider) -> Self {
        Self {
            provider,
            node: None,
            service: None,
            hmem: Hmem::Prefer,
            guard: true,
            lanes: None,
            queue_depth: 0,
        }
    }

    /// The interface's numeric address; `shm` ignores it. An empty text is the same as none.
    pub fn node(self, node: &str) -> Self {
        Self {
            node: (!node.is_empty()).then(|| node.to_owned()),
            ..self
        }
    }

    /// A target's port; `shm` and `efa` ignore it. An empty text is the same as none.
    pub fn service(self, service: &str) -> Self {
        Self {
            service: (!service.is_empty()).then(|| service.to_owned()),
            ..self
        }
    }

    /// Whether the network reaches device memory itself. [`Hmem::Require`] refuses an interface
    /// that cannot, even for a host flow.
    pub fn hmem(self, hmem: Hmem) -> Self {
        Self { hmem, ..self }
    }

    /// Whether to use credits and commit announces with a Grainline peer, which is the default.
    /// Without them at either end, the wire is plain MXL and there is one lane.
    pub fn guard(self, guard: bool) -> Self {
        Self { guard, ..self }
    }

    /// How many connections, 1 to 16, a target on `tcp` or `verbs` asks a Grainline initiator to
    /// stripe grains across. The default is `GRAINLINE_LANES`, or 1.
    pub fn lanes(self, lanes: usize) -> Self {
        Self {
            lanes: Some(lanes),
            ..self
        }
    }

    /// Each connection's completion queue depth, which is kept between 2,048 and 16,384.
    pub fn queue_depth(self, queue_depth: usize) -> Self {
        Self {
            queue_depth,
            ..self
        }
    }
}
