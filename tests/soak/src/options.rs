//! The command line.

use clap::{Parser, ValueEnum};
use serde::Serialize;

use crate::plant::Plant;

/// Runs Grainline's programs with self-checking media while a seeded schedule harms them.
///
/// Exits with 0 if nothing was found, 1 on a finding, and 2 if the campaign could not run.
#[derive(Debug, Parser)]
#[command(name = "grainline-soak", version)]
pub struct Options {
    /// Decides the schedule of faults
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Goes on for at least this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    pub duration: u64,
    /// Goes on until at least this many faults have been made
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub faults: u64,
    /// The kinds of fault to make [default: all]
    #[arg(long, value_delimiter = ',')]
    pub kinds: Vec<FaultKind>,
    /// What to run [default: all]
    #[arg(long, value_delimiter = ',')]
    pub parts: Vec<Part>,
    /// How long each round makes faults, before everything must recover
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=600))]
    pub round: u64,
    /// How many faults a round makes in a second
    #[arg(long, value_name = "COUNT", default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=100))]
    pub rate: u64,
    /// Goes on until every kind of fault has been made, and every count of the report is above zero
    #[arg(long, conflicts_with_all = ["kinds", "parts"])]
    pub thorough: bool,
    /// How long a process may take to recover or to exit
    #[arg(long, value_name = "SECONDS", default_value_t = 90, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub patience: u64,
    /// Plants a defect, which the campaign should then find
    #[arg(long, value_name = "KIND")]
    pub plant: Option<Plant>,
    /// Makes no namespaces, as without root
    #[arg(long)]
    pub no_namespaces: bool,
    /// Prints the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Prints each fault as it is made
    #[arg(long)]
    pub verbose: bool,
    /// Runs as one client of a campaign
    #[arg(long, hide = true)]
    pub act: Option<String>,
}

impl Options {
    pub fn runs(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Writers and readers on the Rust API
    Flows,
    /// A writer and readers on libmxl.so
    C,
    /// mxlsink and mxlsrc
    Pipelines,
    /// grainline serve and pull, over the stream and tcp
    Links,
    /// grainline pull from a directory
    Copies,
    /// Two nodes, with replicas on demand and routes
    Nodes,
    /// A group on one node and a group on two
    Collectives,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// SIGKILL, and a new process later
    Kill,
    /// SIGSTOP, and SIGCONT later
    Freeze,
    /// SIGTERM, and a new process later
    Restart,
    /// Kills a writer and collects its flow
    Collect,
    /// Cuts the network between the two hosts
    Cut,
    /// Keeps the tmpfs full
    Fill,
    /// Delays the packets between the two hosts
    Delay,
    /// Drops some or all of those packets
    Loss,
    /// Switches a route to other sources
    Switch,
    /// Opens a writer on a flow that has one
    SecondWriter,
    /// Stops reading a daemon's standard error
    BlockLog,
    /// Cuts a file of a flow short
    Truncate,
}

/// A value as the command line spells it.
pub fn spelling(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();
    value.map_or_else(String::new, |value| value.get_name().to_owned())
}
