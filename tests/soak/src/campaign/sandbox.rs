//! Where a campaign runs: a small tmpfs and two network namespaces, all its own.
//! Without root it is a directory in `/dev/shm` and an address on loopback.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grainline_test_support::{Process, TempDomain};
use rustix::fs::FallocateFlags;
use rustix::process::Signal;
use rustix::thread::UnshareFlags;

const TMPFS_OPTIONS: &str = "size=160m";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Near,
    Far,
}

pub struct Sandbox {
    root: TempDomain,
    /// Holds the far host's namespace, or says why there is none.
    far: Result<Process, String>,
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
        let far = match entered {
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
        Ok(Self {
            root,
            far,
            loopback,
            ballast: None,
        })
    }

    /// Why links cannot be cut, nor the file system filled.
    pub fn limitation(&self) -> Option<&str> {
        self.far.as_ref().err().map(String::as_str)
    }

    pub fn address(&self, host: Host, port: u16) -> String {
        match (&self.far, host) {
            (Ok(_), Host::Near) => format!("10.9.0.1:{port}"),
            (Ok(_), Host::Far) => format!("10.9.0.2:{port}"),
            (Err(_), _) => format!("{}:{port}", self.loopback),
        }
    }

    pub fn command(&self, host: Host, program: impl AsRef<OsStr>) -> Command {
        match (&self.far, host) {
            (Ok(holder), Host::Far) => {
                let mut command = dependent("nsenter");
                command
                    .args(["--net", "--target", &holder.id().to_string()])
                    .arg(program);
                command
            }
            _ => dependent(program),
        }
    }

    pub fn make_domain(&self, name: &str, history: Duration) -> Result<PathBuf> {
        let path = self.root.path().join(name);
        std::fs::create_dir(&path)?;
        let options = serde_json::json!({"urn:x-mxl:option:history_duration/v1.0": history.as_nanos() as u64});
        std::fs::write(path.join("options.json"), options.to_string())?;
        Ok(path)
    }

    pub fn domains(&self) -> Result<Vec<PathBuf>> {
        let entries = std::fs::read_dir(self.root.path())?;
        entries.map(|entry| Ok(entry?.path())).collect()
    }

    /// The other end of the wire loses its carrier, and this one its route.
    pub fn set_wire(&self, host: Host, up: bool) -> Result<()> {
        ensure!(self.far.is_ok(), "there is no wire of our own");
        finish(self.command(host, "ip").args([
            "link",
            "set",
            "wire",
            if up { "up" } else { "down" },
        ]))
    }

    /// Starts or stops keeping the tmpfs full.
    pub fn set_full(&mut self, full: bool) -> Result<()> {
        ensure!(self.far.is_ok(), "there is no tmpfs of our own");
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
        if self.far.is_ok() {
            let _ = finish(Command::new("umount").arg("--lazy").arg(self.root.path()));
        }
    }
}

/// Mounts the tmpfs, and wires this namespace to a new one, whose holder it gives.
fn build(root: &Path) -> Result<Process> {
    finish(Command::new("mount").args(["--make-rprivate", "/"]))?;
    finish(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", TMPFS_OPTIONS, "soak"])
            .arg(root),
    )?;
    let mut holder = Process::spawn(dependent("unshare").args([
        "--net",
        "sh",
        "-c",
        "echo ready && exec sleep infinity",
    ]));
    holder.wait_for_stdout("ready");
    let assignment = r#"ip link add wire type veth peer name wire netns "$0"
        up='ip link set lo up && ip address add "$0"/24 dev wire && ip link set wire up'
        sh -c "$up" 10.9.0.1
        nsenter --net --target "$0" sh -c "$up" 10.9.0.2"#;
    finish(Command::new("sh").args(["-ec", assignment, &holder.id().to_string()]))?;
    Ok(holder)
}

/// A command whose process dies with the supervisor, even if it is frozen.
fn dependent(program: impl AsRef<OsStr>) -> Command {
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
