//! What a rank of a media exchange reads and writes, and how it is cut up.

use std::time::Duration;

use grainline::FlowId;
use grainline::payload::{Element, Operator};

use super::format::Format;
use crate::error::{Result, require};
use crate::spec::{MAX_DEPTH, Operation, Spec};

const MAX_INPUTS: usize = 64;
const MAX_LATENCY: Duration = Duration::from_secs(60);
/// A ring between two ranks covers the latency, as far as this much memory allows.
const RING_BYTES: usize = 128 << 20;

/// One rank's part in an exchange between ordinary flows; see [`GroupBuilder::media`](crate::GroupBuilder::media).
///
/// Inputs, output and label are this rank's own. Every rank gives the same for the rest.
#[derive(Clone, Debug)]
#[must_use]
pub struct MediaSpec {
    pub(super) operation: Operation,
    pub(super) inputs: Vec<FlowId>,
    pub(super) output: Option<FlowId>,
    pub(super) label: Option<String>,
    pub(super) root: usize,
    pub(super) operator: Operator,
    pub(super) latency: Duration,
    pub(super) window: Option<usize>,
    pub(super) columns: usize,
    pub(super) repeat: bool,
}

impl MediaSpec {
    /// Broadcast, scatter, gather or all-gather of video or audio, or reduce or all-reduce of audio.
    ///
    /// Video is cut and joined at whole lines, and audio at whole channels.
    pub fn new(operation: Operation) -> Self {
        Self {
            operation,
            inputs: Vec::new(),
            output: None,
            label: None,
            root: 0,
            operator: Operator::Sum,
            latency: Duration::from_millis(60),
            window: None,
            columns: 1,
            repeat: false,
        }
    }

    /// Adds a flow to read. A gather takes a rank's inputs in this order; a reduction folds them first.
    pub fn input(mut self, id: FlowId) -> Self {
        self.inputs.push(id);
        self
    }

    /// The flow to write this rank's result to, at the indices of the inputs.
    pub fn output(mut self, id: FlowId) -> Self {
        self.output = Some(id);
        self
    }

    /// The output's label.
    pub fn label(mut self, label: &str) -> Self {
        self.label = Some(label.into());
        self
    }

    /// The rank that decides who was late. The default is rank 0.
    pub fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// How a reduction combines samples. The default is their sum.
    pub fn operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    /// How long after the end of its period a grain or window may come. The default is 60 ms.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// The samples in each step of audio. The default is 10 ms of them.
    pub fn window(mut self, samples: usize) -> Self {
        self.window = Some(samples);
        self
    }

    /// Lays gathered pictures out in a grid, instead of one under the other.
    pub fn columns(self, columns: usize) -> Self {
        Self { columns, ..self }
    }

    /// Repeats the last picture or window in place of a missing one, instead of black or silence.
    pub fn repeat_last(mut self) -> Self {
        self.repeat = true;
        self
    }

    /// What must be the same on every rank.
    pub(super) fn shared_part(&self) -> String {
        let (latency, window) = (self.latency, self.window);
        format!(
            "{}, root {}, {}, latency {latency:?}, window {window:?}, columns {}, repeat {}",
            self.operation, self.root, self.operator, self.columns, self.repeat
        )
    }

    pub(super) fn validate(&self, rank: usize, ranks: usize) -> Result<()> {
        use Operation::*;
        let (operation, root) = (self.operation, self.root);
        require!(root < ranks, "root {root} is not one of the {ranks} ranks");
        require!(
            self.inputs.len() <= MAX_INPUTS,
            "a rank takes at most {MAX_INPUTS} inputs"
        );
        require!(
            self.latency <= MAX_LATENCY,
            "the latency is at most {MAX_LATENCY:?}"
        );
        require!(
            self.window
                .is_none_or(|samples| (1..=1 << 16).contains(&samples)),
            "a window has 1 to 65536 samples"
        );
        require!(self.columns > 0, "there must be at least one column");
        require!(
            self.columns == 1 || matches!(operation, Gather | AllGather),
            "only a gather has columns"
        );
        require!(
            self.output.is_none_or(|id| !self.inputs.contains(&id)),
            "the output is also an input"
        );
        match operation {
            Broadcast | Scatter if rank == root => require!(
                self.inputs.len() == 1,
                "the root of a {operation} takes one input"
            ),
            Broadcast | Scatter => require!(
                self.inputs.is_empty(),
                "only the root of a {operation} takes an input"
            ),
            Gather | Reduce if rank == root => require!(
                self.output.is_some(),
                "the root of a {operation} needs an output"
            ),
            Gather | Reduce => require!(
                self.output.is_none(),
                "only the root of a {operation} has an output"
            ),
            AllGather | AllReduce => {}
            _ => require!(false, "there is no {operation} of media flows"),
        }
        Ok(())
    }

    /// The grains or samples in a step.
    pub(super) fn window_of(&self, format: &Format) -> usize {
        let usual = format.rate().numerator() / format.rate().denominator() / 100;
        (format.bit_depth()).map_or(1, |_| self.window.unwrap_or(usual.max(1) as usize))
    }

    /// The live exchange that carries `format`, given the rows of each rank's inputs.
    pub(super) fn live(&self, format: &Format, rows: &[Vec<usize>]) -> Result<Spec> {
        require!(
            self.columns == 1 || format.pixels().is_some(),
            "only video can be laid out in columns"
        );
        let window = self.window_of(format);
        let (operation, stride) = (self.operation, format.stride(window));
        let first = rows.iter().flatten().next().copied().unwrap_or(0);
        let all_alike = rows.iter().flatten().all(|&rows| rows == first);
        require!(
            all_alike || self.columns == 1,
            "pictures in a grid must all have one height"
        );
        let table = |rows: &mut dyn Iterator<Item = usize>| {
            let place = |end: &mut usize, rows: usize| {
                Some((std::mem::replace(end, *end + rows * stride), rows * stride))
            };
            rows.scan(0, place).collect()
        };
        let bytes = |rows: usize| Spec::new(operation, Element::U8, rows.saturating_mul(stride));
        let spec = match (operation, format.bit_depth()) {
            (Operation::Broadcast, _) => bytes(first),
            (Operation::Scatter, _) => {
                let n = rows.len();
                require!(
                    first >= n,
                    "{first} lines or channels cannot be shared among {n} ranks"
                );
                bytes(first).blocks(table(
                    &mut (0..n).map(|rank| first / n + usize::from(rank < first % n)),
                ))
            }
            (Operation::Gather | Operation::AllGather, _) => bytes(rows.iter().flatten().sum())
                .blocks(table(&mut rows.iter().map(|rows| rows.iter().sum()))),
            (_, Some(bit_depth)) => {
                require!(
                    all_alike,
                    "the inputs of a {operation} must all have the same number of channels"
                );
                let element = if bit_depth == 64 {
                    Element::F64
                } else {
                    Element::F32
                };
                Spec::new(operation, element, first * window).operator(self.operator)
            }
            _ => {
                return Err(crate::Error::Invalid(format!(
                    "{operation} takes audio; packed video cannot be summed"
                )));
            }
        };
        let period = format.rate().period().as_secs_f64() * window as f64;
        let steps = (2.0 * self.latency.as_secs_f64() / period) as usize;
        let affordable = RING_BYTES / spec.max_count.saturating_mul(spec.element.size()).max(1);
        Ok(spec
            .root(self.root)
            .depth(steps.saturating_add(2).min(affordable).clamp(3, MAX_DEPTH)))
    }
}
