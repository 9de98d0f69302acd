//! The command line, and the cases that it asks for.

use anyhow::{Context, Result};
use grainline::payload::{Backend, Device};
use grainline_collective::{Algorithm, Element, MAX_RANKS, Operation, Operator, Spec, Transport};

/// How a step's buffers are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Form {
    /// Opt-in: the input is written in place, and the result is read where it lies
    Loaned,
    /// Opt-in: the input is written in place, and the result goes to a registered buffer
    Registered,
    /// The plain call: from the caller's buffer to the caller's buffer, as in MPI
    Copying,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loaned => "loaned",
            Self::Registered => "registered",
            Self::Copying => "copying",
        }
    }
}

/// The arguments of `grainline bench collective`.
#[derive(clap::Args)]
#[command(after_help = "Cases for --only:
  steps    the time of each step (the default)
  failure  the time from killing a rank to every other rank's error
  fold     the device's fold kernel beside its copy
  overlap  a cuBLAS matrix product with and without an all-gather

Examples:
  grainline bench collective --op all-reduce --ranks 2 --bytes 1M
  grainline bench collective --op all-reduce,all-gather,all-to-all --form loaned,copying --peers
  grainline bench collective --nodes 2 --provider tcp --peers
  grainline bench collective --payload cuda --ranks 4 --bytes 22118400 --peers")]
pub struct Args {
    /// The operations
    #[arg(
        long,
        value_name = "OP",
        value_delimiter = ',',
        default_value = "all-reduce"
    )]
    pub(crate) op: Vec<Operation>,
    /// How many ranks to start
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=MAX_RANKS as i64))]
    pub(crate) ranks: u16,
    /// The sizes of a rank's larger buffer; K, M and G are powers of 1024
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "12K,1M,4M,22118400", value_parser = parse_size)]
    pub(crate) bytes: Vec<usize>,
    /// The element type: f32, f64, f16, bf16, i32, u32, i64 or u8
    #[arg(long = "type", value_name = "TYPE", default_value = "f32")]
    pub(crate) element: Element,
    /// The reduction: sum, product, min or max
    #[arg(long, default_value = "sum")]
    pub(crate) operator: Operator,
    /// How buffers are given
    #[arg(long, value_enum, value_delimiter = ',', default_value = "copying")]
    pub(crate) form: Vec<Form>,
    /// Time these algorithms instead of the selector's choice
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(crate) algorithm: Vec<Algorithm>,
    /// Steps in a ring [default: 4, and 2 when copying]
    #[arg(long, value_name = "N")]
    pub(crate) depth: Option<usize>,
    /// Spread the ranks over this many domains, joined by the fabric on loopback
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) nodes: u16,
    /// The libfabric provider between nodes [default: an encrypted stream]
    #[arg(long)]
    pub(crate) provider: Option<Transport>,
    /// Endpoints in each link between nodes
    #[arg(long, value_name = "N")]
    pub(crate) lanes: Option<usize>,
    /// Where payloads live: host, or a backend such as cuda
    #[arg(long, value_name = "NAME", default_value = "host")]
    pub(crate) payload: String,
    /// Also time Open MPI and MPICH, or PyTorch for device payloads, and judge the targets.
    /// Two ranks on the host are also timed with no library, in the rows named "bare"
    #[arg(long, conflicts_with = "join")]
    pub(crate) peers: bool,
    /// Start no ranks, but be one: for mpirun, torchrun or srun on real nodes
    #[arg(long, conflicts_with_all = ["ranks", "nodes"])]
    pub(crate) join: bool,
    #[command(flatten)]
    pub(crate) common: crate::harness::Options,
}

fn parse_size(text: &str) -> Result<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match &text[digits.len()..] {
        "" | "B" => 0,
        "K" | "KiB" => 10,
        "M" | "MiB" => 20,
        "G" | "GiB" => 30,
        unit => anyhow::bail!("{unit:?} is no unit; use K, M or G"),
    };
    let size = digits.parse::<usize>()?.checked_mul(1 << shift);
    size.filter(|&size| size <= 1 << 31)
        .context("a buffer has at most 2G")
}

/// One operation at one size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Size {
    pub operation: Operation,
    /// Elements in a block, and bytes in the larger buffer.
    pub count: usize,
    pub bytes: usize,
    pub steps: usize,
}

impl Size {
    /// Whether the operation is one of those that have a target against MPI.
    pub fn is_compared(&self) -> bool {
        use Operation::*;
        matches!(self.operation, AllReduce | AllGather | AllToAll)
    }
}

/// One line of the table for Grainline.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub size: Size,
    pub form: Form,
    pub algorithm: Option<Algorithm>,
}

impl Args {
    pub(crate) fn sizes(&self, ranks: usize) -> Vec<Size> {
        let size = |operation: Operation, bytes: usize| {
            let unit = self.element.size()
                * if operation.has_block_for_each_rank() {
                    ranks
                } else {
                    1
                };
            let count = if operation == Operation::Barrier {
                0
            } else {
                bytes / unit
            };
            let most = if self.nodes > 1 || self.payload != "host" {
                200
            } else {
                1000
            };
            let steps = self
                .common
                .pick(((300 << 20) / bytes.max(1)).clamp(20, most), 5);
            Size {
                operation,
                count,
                bytes: count * unit,
                steps,
            }
        };
        let all = self
            .op
            .iter()
            .flat_map(|&operation| self.bytes.iter().map(move |&bytes| (operation, bytes)));
        let mut sizes: Vec<_> = all
            .map(|(operation, bytes)| size(operation, bytes))
            .collect();
        sizes.dedup_by_key(|size| (size.operation, size.count));
        sizes
    }

    pub(crate) fn cases(&self, ranks: usize) -> Vec<Case> {
        let forced: Vec<_> = self.algorithm.iter().copied().map(Some).collect();
        let algorithms = if forced.is_empty() {
            vec![None]
        } else {
            forced
        };
        let mut cases = Vec::new();
        for size in self.sizes(ranks) {
            for &form in &self.form {
                cases.extend(algorithms.iter().map(|&algorithm| Case {
                    size,
                    form,
                    algorithm,
                }));
            }
        }
        cases
    }

    /// The device of a rank, if payloads are not on the host.
    pub(crate) fn device(&self, local_rank: usize) -> Result<Option<Device>> {
        if self.payload == "host" {
            return Ok(None);
        }
        let backend = Backend::load(&self.payload)?;
        let spread = if self.join {
            backend.devices().count().max(1)
        } else {
            1
        };
        Ok(Some(backend.device((local_rank % spread) as u32)?))
    }

    /// How a case differs from the group's plain call, which is what the peers make.
    pub(crate) fn options(&self, case: Case) -> Vec<String> {
        let form = (case.form != Form::Copying).then(|| case.form.name().to_owned());
        let algorithm = case.algorithm.map(|forced| forced.to_string());
        let depth = self.depth.map(|depth| format!("depth {depth}"));
        [form, algorithm, depth].into_iter().flatten().collect()
    }

    /// The same, with what differs from the default network.
    pub(crate) fn opt_ins(&self, case: Case) -> Option<String> {
        let mut all = self.options(case);
        if self.nodes > 1 || self.join {
            all.extend(self.provider.map(|provider| format!("provider {provider}")));
            all.extend(self.lanes.map(|lanes| format!("{lanes} lanes")));
        }
        (!all.is_empty()).then(|| all.join(", "))
    }

    /// The calls over slices use a depth of 2.
    pub(crate) fn depth(&self, form: Form) -> usize {
        self.depth
            .unwrap_or(if form == Form::Copying { 2 } else { 4 })
    }

    pub(crate) fn spec(&self, case: Case, device: Option<Device>) -> Spec {
        let spec = Spec::new(case.size.operation, self.element, case.size.count)
            .operator(self.operator)
            .depth(self.depth(case.form));
        let spec = case
            .algorithm
            .into_iter()
            .fold(spec, |spec, forced| spec.algorithm(forced).regroup_floats());
        device.into_iter().fold(spec, Spec::device)
    }
}
