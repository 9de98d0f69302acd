//! Places ranks on nodes. Each node is a domain of its own, and nodes meet on loopback.
//!
//! `GRAINLINE_PROVIDER` runs the tests between nodes on libfabric in place of streams.

use std::path::Path;
use std::process::Command;

use grainline::payload::{Backend, Device};
use grainline_collective::{Error, Group, GroupBuilder};
use grainline_test_support::{DEADLINE, TempDomain};
use tempfile::NamedTempFile;

pub const NAME: &str = "test";
pub const TOKEN: &str = "the-ranks-own-secret";

pub struct Cluster {
    node_of: Vec<usize>,
    domains: Vec<TempDomain>,
    pub rendezvous: Option<String>,
    token: Option<NamedTempFile>,
    pub tune: fn(GroupBuilder) -> GroupBuilder,
}

/// An address that no other test has: all of 127/8 is loopback.
pub fn private_address() -> String {
    let [a, b, c, d, ..] = grainline::FlowId::random().to_bytes();
    format!(
        "127.{}.{b}.{}:{}",
        1 + a % 254,
        1 + c % 254,
        20_000 + u16::from(d)
    )
}

impl Cluster {
    pub fn one_node(ranks: usize) -> Self {
        Self::new(&vec![0; ranks])
    }

    /// `node_of` gives each rank's node, counted from 0.
    pub fn new(node_of: &[usize]) -> Self {
        let domains: Vec<_> = (0..=*node_of.iter().max().unwrap())
            .map(|_| TempDomain::new())
            .collect();
        let rendezvous = (domains.len() > 1).then(private_address);
        Self {
            node_of: node_of.to_vec(),
            domains,
            rendezvous,
            token: None,
            tune: |builder| builder,
        }
    }

    /// Has processes meet at an address that needs a token.
    pub fn at(mut self, rendezvous: &str) -> Self {
        let token = self.token.insert(NamedTempFile::new().unwrap());
        std::fs::write(token, TOKEN).unwrap();
        self.rendezvous = Some(rendezvous.into());
        self
    }

    pub fn size(&self) -> usize {
        self.node_of.len()
    }

    pub fn domain(&self, rank: usize) -> &Path {
        self.domains[self.node_of[rank]].path()
    }

    pub fn builder(&self, rank: usize) -> GroupBuilder {
        let builder = Group::builder(NAME)
            .domain(self.domain(rank))
            .rank(rank, self.size())
            .timeout(DEADLINE);
        (self.tune)(
            self.rendezvous
                .iter()
                .fold(builder, |builder, address| builder.rendezvous(address)),
        )
    }

    /// Gives a child process its place, for [`join_from_environment`].
    pub fn place<'a>(&self, command: &'a mut Command, rank: usize) -> &'a mut Command {
        command
            .env("GRAINLINE_RANK", rank.to_string())
            .env("GRAINLINE_SIZE", self.size().to_string());
        command.env("GRAINLINE_DOMAIN", self.domain(rank)).envs(
            self.token
                .iter()
                .map(|file| ("GRAINLINE_TOKEN_FILE", file.path())),
        );
        command.envs(
            self.rendezvous
                .iter()
                .map(|address| ("GRAINLINE_RENDEZVOUS", address)),
        )
    }

    /// Runs every rank on a thread, and checks that nothing is left afterwards.
    pub fn run<T: Send>(&self, work: impl Fn(Group) -> T + Sync) -> Vec<T> {
        let results = each(0..self.size(), |rank| {
            work(self.builder(rank).join().unwrap())
        });
        self.assert_clean();
        results
    }

    /// Joins all ranks, for a test that then drives them from one thread.
    pub fn join(&self) -> Vec<Group> {
        each(0..self.size(), |rank| self.builder(rank).join().unwrap())
    }

    pub fn assert_clean(&self) {
        for domain in &self.domains {
            assert_eq!(domain.entries(), Vec::<String>::new(), "left in the domain");
        }
    }
}

pub fn join_from_environment() -> Group {
    Group::builder(NAME).timeout(DEADLINE).join().unwrap()
}

/// Runs `work` on every item at once.
pub fn each<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn device(backend: &str, ordinal: u32) -> Device {
    Backend::load(backend).unwrap().device(ordinal).unwrap()
}

#[track_caller]
pub fn error_of<T>(result: Result<T, Error>) -> Error {
    result.err().expect("the call should have failed")
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, words: &str) {
    let message = error_of(result).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
