//! A process that serves, pulls or produces on request.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use crate::harness::{Parent, Worker};
use anyhow::{Context, Result, bail, ensure};
use grainline::{Definition, Domain, FlowId, WriterOptions, time};
use grainline_mirror::{
    ApiOptions, LinkStatus, Puller, PullerBuilder, Selection, Server, Token, TransferState,
    Transport,
};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

/// The role of an agent's process.
pub const ROLE: &str = "replication";
/// For `verbs`, the server has to listen on a real interface.
const TOKEN: &str = "GRAINLINE_BENCH_TOKEN";

#[derive(Serialize, Deserialize)]
enum Order {
    Serve {
        domain: PathBuf,
        address: String,
    },
    Pull {
        domain: PathBuf,
        source: String,
        provider: Transport,
        lanes: Option<usize>,
    },
    Produce {
        domain: PathBuf,
        definition: String,
    },
    /// Enters a network namespace of its own.
    Isolate,
    Shell(String),
    Status,
}

pub(super) struct Agent(Worker);

impl Agent {
    pub fn spawn() -> Result<Self> {
        static SECRET: OnceLock<FlowId> = OnceLock::new();
        let secret = SECRET.get_or_init(FlowId::random);
        Ok(Self(Worker::spawn_with(ROLE, |command| {
            command
                .env("MXL_LOG_LEVEL", "error")
                .env(TOKEN, secret.to_string());
        })?))
    }

    fn ask(&mut self, order: &Order) -> Result<String> {
        self.0.send(order)?;
        self.0
            .receive::<Result<String, String>>()?
            .map_err(anyhow::Error::msg)
    }

    /// Gives the address that it listens on.
    pub fn serve(&mut self, domain: &Path, address: &str) -> Result<String> {
        self.ask(&Order::Serve {
            domain: domain.into(),
            address: address.into(),
        })
    }

    pub fn pull(
        &mut self,
        domain: &Path,
        source: &str,
        provider: Transport,
        lanes: Option<usize>,
    ) -> Result<()> {
        self.ask(&Order::Pull {
            domain: domain.into(),
            source: source.into(),
            provider,
            lanes,
        })
        .map(drop)
    }

    pub fn produce(&mut self, domain: &Path, flow: &Definition) -> Result<()> {
        self.ask(&Order::Produce {
            domain: domain.into(),
            definition: flow.json().into(),
        })
        .map(drop)
    }

    pub fn isolate(&mut self) -> Result<()> {
        self.ask(&Order::Isolate).map(drop)
    }

    pub fn shell(&mut self, script: impl Into<String>) -> Result<()> {
        self.ask(&Order::Shell(script.into())).map(drop)
    }

    /// The link of a puller.
    pub fn status(&mut self) -> Result<LinkStatus> {
        Ok(serde_json::from_str(&self.ask(&Order::Status)?)?)
    }

    /// Waits until a puller has `count` flows set up.
    pub fn wait_for_flows(&mut self, count: usize) -> Result<()> {
        for _ in 0..1200 {
            let mut flows = self.status()?.flows;
            flows.retain(|flow| matches!(flow.state, TransferState::Idle | TransferState::Flowing));
            if flows.len() == count {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        bail!("the flows were not set up: {:?}", self.status()?.reason)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.id() as i32).context("a process id")?;
        Ok(rustix::process::kill_process(pid, signal)?)
    }
}

/// The body of an agent's process.
pub fn work(mut parent: Parent) -> Result<()> {
    let (mut server, mut puller) = (None, None);
    while let Some(order) = parent.receive_or_end()? {
        parent
            .send(&obey(order, &mut server, &mut puller).map_err(|error| format!("{error:#}")))?;
    }
    Ok(())
}

fn obey(order: Order, server: &mut Option<Server>, puller: &mut Option<Puller>) -> Result<String> {
    let token = || anyhow::Ok(Token::new(std::env::var(TOKEN)?)?);
    match order {
        Order::Serve { domain, address } => {
            let builder = Server::builder(Domain::open(domain)?)
                .api(ApiOptions::new(address).token(token()?));
            return Ok(server.insert(builder.start()?).address().to_string());
        }
        Order::Pull {
            domain,
            source,
            provider,
            lanes,
        } => {
            let builder = Puller::builder(source.parse()?, Selection::all(), Domain::open(domain)?);
            let builder = lanes.into_iter().fold(builder, PullerBuilder::lanes);
            *puller = Some(builder.provider(provider).token(token()?).start()?);
        }
        Order::Status => {
            return Ok(serde_json::to_string(
                &puller.as_ref().context("not pulling")?.status(),
            )?);
        }
        Order::Produce { domain, definition } => {
            let writer = Domain::open(domain)?
                .grain_writer(&Definition::parse(definition)?, &WriterOptions::new())?;
            let rate = writer.info().rate;
            std::thread::spawn(move || {
                loop {
                    let index = rate.current_index() + 1;
                    time::sleep_until(rate.time_of(index));
                    writer
                        .open(index)
                        .and_then(|loan| loan.commit())
                        .expect("committing a grain");
                }
            });
        }
        // SAFETY: a new network namespace changes no descriptor table and no memory.
        Order::Isolate => unsafe {
            rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET)?
        },
        Order::Shell(script) => {
            let output = Command::new("sh").args(["-c", &script]).output()?;
            ensure!(
                output.status.success(),
                "{script}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
    Ok(String::new())
}
