//! The other processes of a benchmark: this program again, with the same arguments, in a role.
//!
//! The two sides exchange lines of JSON over the worker's standard input and output.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

const ROLE: &str = "GRAINLINE_BENCH_ROLE";

/// A child process. It is killed on drop, and when the thread that started it ends.
#[derive(Debug)]
pub struct Worker {
    name: String,
    child: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Worker {
    /// Starts a worker. The benchmark must begin by asking [`Parent::of_this_process`].
    pub fn spawn(role: &str) -> Result<Self> {
        Self::spawn_with(role, |_| {})
    }

    /// Starts a worker after `adjust` has had its say, for instance on the environment.
    pub fn spawn_with(role: &str, adjust: impl FnOnce(&mut Command)) -> Result<Self> {
        ensure!(
            std::env::var(ROLE).as_deref() != Ok(role),
            "the {role} worker would start itself"
        );
        let mut command = Command::new(std::env::current_exe()?);
        // Its own group keeps Ctrl-C for the parent, which cleans up for all.
        command
            .args(std::env::args_os().skip(1))
            .env(ROLE, role)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        adjust(&mut command);
        let name = format!("the {role} worker");
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let output = child.stdout.take().context("a worker needs its stdout")?;
        Ok(Self {
            name,
            input: child.stdin.take(),
            output: BufReader::new(output),
            child,
        })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a message.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let input = self.input.as_mut().context("a worker needs its stdin")?;
        send(input, message, &self.name)
    }

    /// Waits for a message. It is an error if the worker ends first.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        match receive(&mut self.output, &self.name)? {
            Some(message) => Ok(message),
            None => bail!("{} ended early ({})", self.name, self.child.wait()?),
        }
    }

    /// Closes the worker's input and waits for it to succeed.
    pub fn finish(mut self) -> Result<()> {
        self.input = None;
        let status = self.child.wait()?;
        ensure!(status.success(), "{} failed ({status})", self.name);
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A worker's link to the process that started it.
#[derive(Debug)]
pub struct Parent {
    role: String,
}

impl Parent {
    /// The link, if this process is a [`Worker`].
    pub fn of_this_process() -> Option<Self> {
        let role = std::env::var(ROLE).ok()?;
        let kill = rustix::process::Signal::KILL;
        // If the parent is already gone, the first `receive` or `send` fails instead.
        let _ = rustix::process::set_parent_process_death_signal(Some(kill));
        Some(Self { role })
    }

    /// The role given to [`Worker::spawn`].
    pub fn role(&self) -> &str {
        &self.role
    }

    /// Sends a message.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        send(&mut std::io::stdout().lock(), message, "the benchmark")
    }

    /// Waits for a message. It is an error if the parent has finished with this worker.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive_or_end()?.context("the benchmark has ended")
    }

    /// Waits for a message, or gives `None` after [`Worker::finish`].
    pub fn receive_or_end<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        receive(&mut std::io::stdin().lock(), "the benchmark")
    }
}

fn send(pipe: &mut impl Write, message: &impl Serialize, peer: &str) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let sent = pipe.write_all(&line).and_then(|()| pipe.flush());
    sent.with_context(|| format!("cannot write to {peer}"))
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead, peer: &str) -> Result<Option<T>> {
    let mut line = String::new();
    if pipe.read_line(&mut line)? == 0 {
        return Ok(None);
    }
    let message = serde_json::from_str(&line);
    Ok(Some(message.with_context(|| {
        format!("unexpected message from {peer}: {line:.200}")
    })?))
}
