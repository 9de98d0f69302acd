//! What an exchange does: the operation, its type and its sizes.

mod operation;
mod validate;

use grainline::payload::{Device, Element, Operator};

pub use operation::{Algorithm, Operation};

/// The most ranks in a group.
pub const MAX_RANKS: usize = 128;
/// The most steps in flight.
pub(crate) const MAX_DEPTH: usize = 32;

/// How blocks lie in the buffer that holds one for each rank. Tables are `(offset, length)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Even,
    Blocks(Vec<(usize, usize)>),
    Segments(Vec<(usize, usize)>),
}

/// The fixed properties of an exchange. Every rank gives the same, apart from the device.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Spec {
    pub(crate) operation: Operation,
    pub(crate) element: Element,
    pub(crate) max_count: usize,
    pub(crate) operator: Operator,
    pub(crate) root: usize,
    pub(crate) depth: usize,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) regroup_floats: bool,
    pub(crate) shape: Shape,
    pub(crate) device: Option<Device>,
    pub(crate) allow_host: bool,
    /// Whether this is the vote with which a large call of the group begins.
    pub(crate) is_vote: bool,
}

impl Spec {
    /// An operation on blocks of at most `max_count` elements in host memory.
    pub fn new(operation: Operation, element: Element, max_count: usize) -> Self {
        Self {
            operation,
            element,
            max_count,
            operator: Operator::Sum,
            root: 0,
            depth: 4,
            algorithm: None,
            regroup_floats: false,
            shape: Shape::Even,
            device: None,
            allow_host: false,
            is_vote: false,
        }
    }

    /// How elements are combined. The default is their sum.
    pub fn operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    /// The root of a broadcast, gather, scatter or reduce. The default is rank 0.
    pub fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// How many steps may be in flight or held, from 2 to 32. The default is 4.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Uses this algorithm, whatever the selector would choose.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// Lets a floating-point sum or product be folded node by node.
    ///
    /// All ranks still get the same bits, but those depend on how ranks are placed on nodes.
    pub fn regroup_floats(mut self) -> Self {
        self.regroup_floats = true;
        self
    }

    /// Gives each rank's block its own `(offset, length)`, in elements.
    ///
    /// The table describes the output of a gather or all-gather, and the input of a scatter,
    /// reduce-scatter or all-to-all. `max_count` is then the length of that whole buffer, and is
    /// the count of every step. Blocks of an input may overlap.
    pub fn blocks(self, table: Vec<(usize, usize)>) -> Self {
        Self {
            shape: Shape::Blocks(table),
            ..self
        }
    }

    /// Splits each block of a gather, all-gather or scatter into `(offset, length)` segments,
    /// such as the planes of a picture.
    ///
    /// The whole buffer is ordered by segment and then by rank: among n ranks, rank r's segment
    /// lies at `n * offset + r * length`. `max_count` is the count of every step.
    pub fn segments(self, table: Vec<(usize, usize)>) -> Self {
        Self {
            shape: Shape::Segments(table),
            ..self
        }
    }

    /// Keeps the payloads in this device's memory. Ranks may name different devices.
    pub fn device(mut self, device: Device) -> Self {
        self.device = Some(device);
        self
    }

    /// Lets an exchange on a device keep small payloads in host memory, where that is quicker.
    ///
    /// Inputs and outputs may still be on the device, but loans and lent results are then not.
    pub fn allow_host(mut self) -> Self {
        self.allow_host = true;
        self
    }

    /// The operation.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The type of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The largest count of a step.
    pub fn max_count(&self) -> usize {
        self.max_count
    }

    /// Whether folding node by node is exact, or has been allowed.
    pub(crate) fn may_regroup(&self) -> bool {
        use Element::*;
        let float = matches!(self.element, F32 | F64 | F16 | Bf16);
        let rounds = float && matches!(self.operator, Operator::Sum | Operator::Product);
        self.regroup_floats || !(self.operation.folds() && rounds)
    }

    /// The text that ranks compare. It leaves out what the operation ignores.
    pub(crate) fn fingerprint(&self) -> String {
        if self.is_vote {
            return "a call on large arrays".into();
        }
        let (count, element) = (self.max_count, self.element);
        let mut text = format!("{} of up to {count} {element}", self.operation);
        if self.operation.folds() {
            text += &format!(" by {}", self.operator);
        }
        if self.operation.has_root() {
            text += &format!(", root {}", self.root);
        }
        text += &format!(", depth {}", self.depth);
        if let Some(algorithm) = self.algorithm {
            text += &format!(", {algorithm}");
        }
        if self.regroup_floats {
            text += ", regrouped";
        }
        if self.allow_host {
            text += ", host allowed";
        }
        let hash = |table| crate::stable_hash::stable_hash(format!("{table:?}").as_bytes());
        match &self.shape {
            Shape::Even => {}
            Shape::Blocks(table) => text += &format!(", blocks {}", hash(table)),
            Shape::Segments(table) => text += &format!(", segments {}", hash(table)),
        }
        text + self.device.map_or(", on the host", |_| ", on a device")
    }
}
