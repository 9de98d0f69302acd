//! Where a campaign runs: a small tmpfs and two network namespaces, all its own.
//! Without root it is a directory in `/dev/shm` and an address on loopback.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grainline_test_support::TempDomain;
use grainline_test_support::network::{self, Impairment};
use rustix::fs::FallocateFlags;
use rustix::process::Signal;
use rustix::thread::UnshareFlags;

const TMPFS_OPTIONS: &str = "size=256m";
/// Large packets, since each one passes through the supervisor.
const MTU: u32 = 20_000;
pub const TOKEN: &str = "the-token-of-one-campaign";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Near,
    Far,
}

pub struct Sandbox {
    root: TempDomain,
    /// The two hosts, or why there are none.
    network: Result<network::Path, String>,
    loopback: String,
    ballast: Option<File>,
}

impl Sandbox {
    /// Moves this process into namespaces of its own, so it must not have started a thread yet.
    pub fn new(use_namespaces: bool) -> Result<Self> {
        let root = TempDomain::new();
        let entered = match use_namespaces {
            // SAFETY: the table of descriptors stays shared.
            true => unsafe {
                rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET)
            }
            .map_err(|errno| format!("needs root and namespaces: {errno}")),
            false => Err("--no-namespaces".to_owned()),
        };
        let network = match entered {
            Ok(()) => Ok(build(root.path())?),
            Err(why) => Err(why),
        };
        // All of 127/8 is loopback, so campaigns that run side by side do not share ports.
        let loopback = format!(
            "127.{}.{}.{}",
            fastrand::u8(1..255),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        let sandbox = Self {
            root,
            network,
            loopback,
            ballast: None,
        };
        std::fs::write(sandbox.file("token"), TOKEN)?;
        Ok(sandbox)
    }

    /// Why the network cannot be harmed, nor the file system filled.
    pub fn limitation(&self) -> Option<&str> {
        self.network.as_ref().err().map(String::as_str)
    }

    /// Where the other host reaches this one.
    pub fn address(&self, host: Host, port: u16) -> String {
        match self.network {
            Ok(_) => format!("10.9.0.{}:{port}", host as u8 + 1),
            Err(_) => self.local_address(port),
        }
    }

    pub fn local_address(&self, port: u16) -> String {
        format!("{}:{port}", self.loopback)
    }

    /// Sockets and processes that `work` makes are on `host`.
    pub fn on<T>(&self, host: Host, work: impl FnOnce() -> T) -> T {
        match &self.network {
            Ok(path) => path.hosts[host as usize].run(work),
            Err(_) => work(),
        }
    }

    /// A path beside the domains, on their file system.
    pub fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn make_domain(&self, name: &str, history: Duration) -> Result<PathBuf> {
        let path = self.file(name);
        std::fs::create_dir(&path)?;
        let options = serde_json::json!({"urn:x-mxl:option:history_duration/v1.0": history.as_nanos() as u64});
        std::fs::write(path.join("options.json"), options.to_string())?;
        Ok(path)
    }

    pub fn domains(&self) -> Result<Vec<PathBuf>> {
        let entries = std::fs::read_dir(self.root.path())?.flatten();
        let paths = entries.map(|entry| entry.path());
        Ok(paths.filter(|path| path.is_dir()).collect())
    }

    /// This end of the wire loses its route, and the other hears nothing.
    pub fn set_wire(&self, host: Host, up: bool) -> Result<()> {
        ensure!(self.network.is_ok(), "there is no wire of our own");
        let state = if up { "up" } else { "down" };
        self.on(host, || {
            finish(Command::new("ip").args(["link", "set", "wire", state]))
        })
    }

    pub fn impair(&self, change: impl FnOnce(&mut Impairment)) {
        if let Ok(path) = &self.network {
            path.impair(change);
        }
    }

    /// Starts or stops keeping the tmpfs full.
    pub fn set_full(&mut self, full: bool) -> Result<()> {
        ensure!(self.network.is_ok(), "there is no tmpfs of our own");
        self.ballast = None;
        if full {
            let path = self.root.path().join("ballast");
            self.ballast = Some(File::create(&path)?);
            std::fs::remove_file(path)?;
        }
        self.top_up()
    }

    /// Takes whatever space has come free, while the tmpfs is to be full.
    pub fn top_up(&self) -> Result<()> {
        let Some(ballast) = &self.ballast else {
            return Ok(());
        };
        let space = rustix::fs::fstatvfs(ballast)?;
        let (end, free) = (ballast.metadata()?.len(), space.f_bavail * space.f_frsize);
        match (free > 0).then(|| rustix::fs::fallocate(ballast, FallocateFlags::empty(), end, free))
        {
            // Someone else was quicker.
            Some(Err(rustix::io::Errno::NOSPC | rustix::io::Errno::INTR)) | None => Ok(()),
            Some(other) => Ok(other?),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.network.is_ok() {
            let _ = finish(Command::new("umount").arg("--lazy").arg(self.root.path()));
        }
    }
}

/// Mounts the tmpfs, and makes the two hosts.
fn build(root: &Path) -> Result<network::Path> {
    finish(Command::new("mount").args(["--make-rprivate", "/"]))?;
    finish(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", TMPFS_OPTIONS, "soak"])
            .arg(root),
    )?;
    let path = network::Path::new(Impairment::default());
    for host in &path.hosts {
        host.shell(&format!("ip link set wire mtu {MTU}"));
    }
    Ok(path)
}

/// A command whose process dies with the supervisor, even if it is frozen.
pub fn dependent(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // In a group of its own it does not hear the terminal's interrupt.
    command.process_group(0);
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        })
    };
    command
}

fn finish(command: &mut Command) -> Result<()> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
