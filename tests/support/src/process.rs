//! Child processes that never outlive their test.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal};

use crate::wait::{DEADLINE, eventually, eventually_some, eventually_within};

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).wait()
}

/// A running child whose output is collected. Dropping it kills the child, and the child's
/// process group if it leads one. If the test is failing, the output is printed.
#[derive(Debug)]
pub struct Process {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    /// Starts `command` with nothing on its standard input.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command.stdin(Stdio::null()))
    }

    /// Starts `command` with a pipe as its standard input.
    #[track_caller]
    pub fn spawn_with_stdin(command: &mut Command) -> Self {
        Self::start(command.stdin(Stdio::piped()))
    }

    #[track_caller]
    fn start(command: &mut Command) -> Self {
        let spawned = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        Self {
            command: format!("{command:?}"),
            stdout: Capture::of(child.stdout.take().expect("piped above")),
            stderr: Capture::of(child.stderr.take().expect("piped above")),
            child,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether the child has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Sends SIGKILL and waits until the child is gone, and its locks with it.
    pub fn kill(&mut self) {
        if self.is_running() {
            let pid = Pid::from_child(&self.child);
            // Only the child can lead a group of that id, so this fails harmlessly if it leads none.
            let _ = rustix::process::kill_process_group(pid, Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }

    /// Sends SIGSTOP and waits until every thread has stopped.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::STOP);
        let process = procfs::process::Process::new(self.id().cast_signed()).expect("the child");
        eventually("the child to stop", || {
            let threads = process.tasks().into_iter().flatten().flatten();
            let mut states = threads.flat_map(|thread| thread.stat());
            states.all(|stat| matches!(stat.state, 'T' | 'Z'))
        });
    }

    /// Sends SIGCONT.
    #[track_caller]
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGTERM.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGINT.
    #[track_caller]
    pub fn interrupt(&mut self) {
        self.signal(Signal::INT);
    }

    #[track_caller]
    fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its id may be someone else's.
        assert!(self.is_running(), "{} has already exited", self.command);
        rustix::process::kill_process(Pid::from_child(&self.child), signal)
            .expect("signalling a child");
    }

    /// Writes a line to a child started with [`Process::spawn_with_stdin`].
    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("a piped standard input");
        writeln!(stdin, "{line}").expect("writing to the child");
    }

    /// The pipe to a child started with [`Process::spawn_with_stdin`]. Dropping it ends the input.
    #[track_caller]
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("a piped standard input")
    }

    /// The standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Removes the whole lines from the standard output so far, for a child that prints without end.
    pub fn take_stdout_lines(&mut self) -> Vec<String> {
        let mut collected = self.stdout.collected.lock();
        let last = collected.iter().rposition(|&byte| byte == b'\n');
        let whole: Vec<u8> = collected.drain(..last.map_or(0, |at| at + 1)).collect();
        let text = String::from_utf8_lossy(&whole);
        text.lines().map(str::to_owned).collect()
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a whole line that contains `text` on standard output, and returns the first.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) -> String {
        self.stdout.wait_for_line(text, &self.command)
    }

    /// Waits until a server, a puller or a node listens, and returns its `HOST:PORT`.
    #[track_caller]
    pub fn listening_address(&mut self) -> String {
        let line = self.wait_for_stdout("listening on");
        line.trim().rsplit('/').next().unwrap().into()
    }

    /// Waits for a whole line that contains `text` on standard error, and returns the first.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        self.stderr.wait_for_line(text, &self.command)
    }

    /// Closes the child's standard input and waits up to [`DEADLINE`] for it to exit.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.wait_within(DEADLINE)
    }

    /// Closes the child's standard input and waits up to `limit` for it to exit.
    #[track_caller]
    pub fn wait_within(&mut self, limit: Duration) -> Finished {
        drop(self.child.stdin.take());
        let what = format!("{} to exit", self.command);
        let status = eventually_within(limit, &what, || self.status());
        // A grandchild may keep the pipes open, so this wait is allowed to run out.
        let start = Instant::now();
        while !(self.stdout.ended() && self.stderr.ended()) && start.elapsed() < DEADLINE / 6 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Finished {
            command: self.command.clone(),
            status,
            stdout: self.stdout.bytes(),
            stderr: self.stderr.text(),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("asking after a child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.status();
        self.kill();
        if std::thread::panicking() {
            let state = status.map_or("still running".to_owned(), |status| status.to_string());
            let output = transcript(&self.stdout.bytes(), &self.stderr.text());
            eprintln!("{} ({state})\n{output}", self.command);
        }
    }
}

/// What a child left behind.
#[derive(Debug)]
pub struct Finished {
    command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "expected success of {self}");
        self
    }

    /// Asserts that it exited with an error, neither a signal nor a panic, and said `text`.
    #[track_caller]
    pub fn failure_with(self, text: &str) -> Self {
        const PANIC: i32 = 101;
        let refused = !matches!(self.status.code(), None | Some(0 | PANIC));
        assert!(
            refused && self.stderr.contains(text),
            "expected an error with {text:?} from {self}"
        );
        self
    }

    /// The standard output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = transcript(&self.stdout, &self.stderr);
        write!(f, "{} ({})\n{output}", self.command, self.status)
    }
}

fn transcript(stdout: &[u8], stderr: &str) -> String {
    let tail = |bytes: &[u8]| {
        let start = bytes.len().saturating_sub(8000);
        String::from_utf8_lossy(&bytes[start..]).into_owned()
    };
    let stdout = if stdout.contains(&0) {
        format!("({} bytes, not text)", stdout.len())
    } else {
        tail(stdout)
    };
    format!(
        "--- stdout\n{stdout}\n--- stderr\n{}",
        tail(stderr.as_bytes())
    )
}

/// Drains a pipe, so that the child never blocks on it.
#[derive(Debug)]
struct Capture {
    collected: Arc<Mutex<Vec<u8>>>,
    thread: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let collected = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&collected);
        let thread = std::thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            loop {
                match pipe.read(&mut chunk) {
                    Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => return,
                    Ok(length) => shared.lock().extend_from_slice(&chunk[..length]),
                }
            }
        });
        Self { collected, thread }
    }

    fn ended(&self) -> bool {
        self.thread.is_finished()
    }

    fn bytes(&self) -> Vec<u8> {
        self.collected.lock().clone()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    #[track_caller]
    fn wait_for_line(&self, text: &str, command: &str) -> String {
        let line = eventually_some(&format!("{text:?} from {command}"), || {
            let ended = self.ended();
            let output = self.text();
            let line = output
                .split_inclusive('\n')
                .find(|line| line.contains(text) && (ended || line.ends_with('\n')))
                .map(|line| line.trim_end().to_owned());
            (line.is_some() || ended).then_some(line)
        });
        match line {
            Some(line) => line,
            None => panic!("{command} ended without printing {text:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::process::ExitStatusExt;

    #[test]
    fn a_stopped_child_answers_once_resumed() {
        let mut cat = Process::spawn_with_stdin(&mut Command::new("cat"));
        cat.stop();
        cat.send_line("ping");
        assert_eq!(cat.stdout(), "");
        cat.resume();
        assert_eq!(cat.wait_for_stdout("pi"), "ping");
        cat.terminate();
        assert_eq!(cat.wait().status.signal(), Some(Signal::TERM.as_raw()));
    }

    #[test]
    #[should_panic(expected = "ended without printing")]
    fn waiting_for_a_line_fails_as_soon_as_the_child_ends() {
        Process::spawn(&mut Command::new("true")).wait_for_stdout("ready");
    }
}
