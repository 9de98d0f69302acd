//! Runs other libraries on the same cases, held to this machine's loopback.

use std::process::{Command, Stdio};

use crate::harness::Report;
use anyhow::{Context, Result, ensure};
use grainline_collective::{Element, Operation, Operator, Provider};
use tempfile::TempDir;

use crate::collective::args::{Args, Size};
use crate::collective::ranks::cores;
use crate::collective::steps::Timing;

const MPI_SOURCE: &str = include_str!("../../peers/mpi.c");
const TORCH_SOURCE: &str = include_str!("../../peers/pytorch.py");

pub(crate) const GLOO: &str = "PyTorch Gloo";
pub(crate) const TORCH_IPC: &str = "PyTorch IPC";

pub(crate) struct Peer {
    pub name: &'static str,
    /// The cases that it can run.
    pub sizes: Vec<Size>,
    command: Command,
    _directory: TempDir,
}

impl Peer {
    fn new(
        name: &'static str,
        sizes: Vec<Size>,
        mut command: Command,
        directory: TempDir,
    ) -> Result<Self> {
        ensure!(!sizes.is_empty(), "it is not compared on these operations");
        command.args(
            sizes
                .iter()
                .map(|size| format!("{}:{}:{}", size.operation, size.count, size.steps)),
        );
        Ok(Self {
            name,
            sizes,
            command,
            _directory: directory,
        })
    }

    /// Times every case once. The program prints a line of JSON for each.
    pub fn round(&mut self) -> Result<Vec<Timing>> {
        let printed = output_of(&mut self.command)?;
        let lines = printed.lines().filter(|line| line.starts_with('{'));
        let timings = lines
            .map(serde_json::from_str)
            .collect::<Result<Vec<_>, _>>()?;
        ensure!(
            timings.len() == self.sizes.len(),
            "{} did not report every case",
            self.name
        );
        Ok(timings)
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {:.2000}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The peers that can run here. The others are noted as skipped.
pub(crate) fn available(args: &Args, report: &mut Report) -> Vec<Peer> {
    type Make = fn(&Args, &mut Report) -> Result<Peer>;
    let candidates: &[(&str, Make)] = match args.payload.as_str() {
        "host" if args.nodes > 1 => &[("Open MPI", open_mpi)],
        "host" => &[("Open MPI", open_mpi), ("MPICH", mpich)],
        _ => &[
            (GLOO, |args, report| torch(args, report, GLOO, "gloo")),
            (TORCH_IPC, |args, report| {
                torch(args, report, TORCH_IPC, "ipc")
            }),
        ],
    };
    let mut peers = Vec::new();
    for (name, make) in candidates {
        let comparable = args.element == Element::F32 && args.operator == Operator::Sum;
        match comparable
            .then(|| make(args, report))
            .context("peers are compared on sums of f32")
            .flatten()
        {
            Ok(peer) => peers.push(peer),
            Err(error) => report.skip(*name, error),
        }
    }
    peers
}

/// Builds the MPI program, and returns it with its launcher. Debian gives each MPI's tools a suffix.
fn mpi(
    args: &Args,
    report: &mut Report,
    (name, suffix, brand): (&'static str, &str, &str),
    options: &[&str],
) -> Result<Peer> {
    let version =
        |suffix: &str| output_of(Command::new(format!("mpirun{suffix}")).arg("--version")).ok();
    let found = [suffix, ""]
        .into_iter()
        .find_map(|suffix| Some((suffix, version(suffix).filter(|text| text.contains(brand))?)));
    let (suffix, version) = found.context("it is not installed")?;
    let number = version
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    report.describe(name, number.unwrap_or("unknown"));

    let directory = tempfile::tempdir()?;
    let (source, program) = (directory.path().join("mpi.c"), directory.path().join("mpi"));
    std::fs::write(&source, MPI_SOURCE)?;
    output_of(
        Command::new(format!("mpicc{suffix}"))
            .args(["-O3", "-o"])
            .args([&program, &source]),
    )?;
    let mut command = Command::new(format!("mpirun{suffix}"));
    command
        .args(options)
        .args(["-n", &args.ranks.to_string()])
        .arg(program);
    command
        .env("UCX_TLS", "self,sm")
        .env("FI_TCP_IFACE", "lo")
        .env("FI_SOCKETS_IFACE", "lo");
    let mut sizes = args.sizes(args.ranks.into());
    sizes.retain(Size::is_compared);
    Peer::new(name, sizes, command, directory)
}

fn open_mpi(args: &Args, report: &mut Report) -> Result<Peer> {
    let over_tcp = args.nodes > 1;
    ensure!(
        !over_tcp
            || args.nodes == args.ranks
                && args
                    .provider
                    .is_none_or(|provider| provider == Provider::Tcp),
        "it is compared over tcp with one rank a node"
    );
    let transports = if over_tcp { "self,tcp" } else { "self,vader" };
    let yields = if usize::from(args.ranks) > cores() {
        "1"
    } else {
        "0"
    };
    let parameters = [
        ["pml", "ob1"],
        ["btl", transports],
        ["btl_tcp_if_include", "lo"],
        ["oob_tcp_if_include", "lo"],
        ["plm", "isolated"],
        ["mpi_yield_when_idle", yields],
    ];
    let mut options = vec![
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
    ];
    options.extend(
        parameters
            .into_iter()
            .flat_map(|[name, value]| ["--mca", name, value]),
    );
    mpi(args, report, ("Open MPI", ".openmpi", "Open"), &options)
}

fn mpich(args: &Args, report: &mut Report) -> Result<Peer> {
    ensure!(
        usize::from(args.ranks) <= cores(),
        "it cannot be made to yield when ranks outnumber cores"
    );
    let options = [
        "-launcher",
        "fork",
        "-hosts",
        "127.0.0.1",
        "-localhost",
        "127.0.0.1",
    ];
    mpi(args, report, ("MPICH", ".mpich", "HYDRA"), &options)
}

fn torch(args: &Args, report: &mut Report, name: &'static str, method: &str) -> Result<Peer> {
    ensure!(
        args.payload.starts_with("cuda") && args.nodes == 1,
        "it is compared on CUDA, on one node"
    );
    let version = "import importlib.metadata as m; print(m.version('torch'))";
    report.describe(
        "PyTorch",
        output_of(Command::new("python3").args(["-c", version]))
            .context("PyTorch is not installed")?
            .trim(),
    );
    let directory = tempfile::tempdir()?;
    let script = directory.path().join("pytorch.py");
    std::fs::write(&script, TORCH_SOURCE)?;
    let mut command = Command::new("python3");
    command
        .arg(script)
        .args([method, &args.ranks.to_string()])
        .env("GLOO_SOCKET_IFNAME", "lo");
    let mut sizes = args.sizes(args.ranks.into());
    sizes.retain(|size| size.operation == Operation::AllReduce);
    Peer::new(name, sizes, command, directory)
}
