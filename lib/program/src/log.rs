//! Standard error, which only one thread writes. If nobody reads it, that thread blocks and lines
//! are dropped and counted, so that the media and the signals go on.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use grainline::text::Printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tracing::level_filters::LevelFilter;

use crate::output;

const QUEUED_LINES: usize = 1024;
/// How long a remark, or the end of the program, waits for standard error.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

static DROPPED: AtomicU64 = AtomicU64::new(0);

static QUEUE: LazyLock<flume::Sender<Line>> = LazyLock::new(|| {
    let (queue, lines) = flume::bounded(QUEUED_LINES);
    let thread = std::thread::Builder::new().name("log".to_owned());
    // Without the thread the queue is closed, and every line counts as dropped.
    let _ = thread.spawn(move || write_lines(&lines));
    queue
});

struct Line {
    text: String,
    /// Dropped once the text is written, which wakes whoever waits for that.
    _written: Option<flume::Sender<()>>,
}

/// How many lines standard error has not taken since the program started.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

pub(crate) fn start(usual: LevelFilter) {
    let asked = grainline::os::log_level().inspect_err(|setting| {
        output::note(format_args!(
            "ignoring MXL_LOG_LEVEL={setting}: use trace, debug, info, warn, error or off"
        ));
    });
    let level = asked.unwrap_or(None).unwrap_or(usual);
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(level)
        .with_target(level > LevelFilter::INFO)
        .with_writer(|| Events)
        .init();
    // The thread has started once this returns, so no media thread has to start it.
    flush();
}

/// Writes `text` after all that is queued, and waits a moment for it to go out.
pub(crate) fn write_and_wait(text: String) {
    let deadline = Instant::now() + LONGEST_WAIT;
    let (written, is_written) = flume::bounded(0);
    let lines = text.lines().count() as u64;
    let line = Line {
        text,
        _written: Some(written),
    };
    if QUEUE.send_deadline(line, deadline).is_err() {
        DROPPED.fetch_add(lines, Relaxed);
    }
    let _ = is_written.recv_deadline(deadline);
}

/// Waits a moment for all that is queued to go out.
pub(crate) fn flush() {
    write_and_wait(String::new());
}

fn write_lines(lines: &flume::Receiver<Line>) {
    let mut reported = 0;
    for line in lines {
        if write_all(line.text.as_bytes()).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        let dropped = dropped_lines();
        if dropped > reported && lines.is_empty() {
            let more = dropped - std::mem::replace(&mut reported, dropped);
            let text = format!("grainline: dropped {more} log lines: standard error was full\n");
            let _ = write_all(text.as_bytes());
        }
    }
}

/// Goes past the standard library's lock, which a blocked write would hold against every thread.
fn write_all(mut bytes: &[u8]) -> rustix::io::Result<()> {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(&stderr, bytes) {
            Ok(length) => bytes = &bytes[length..],
            // Some parents hand down a pipe that does not block.
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Gets each event in one write, keeps it to one line, and never waits.
struct Events;

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = Line {
            text: format!("{}\n", Printable(String::from_utf8_lossy(event).trim_end())),
            _written: None,
        };
        if QUEUE.try_send(line).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufRead;
    use std::process::Stdio;

    use grainline_test_support::{role, role_command};

    use super::*;

    #[test]
    fn every_line_is_written_or_counted() {
        const LINES: u64 = 20_000;
        if role("logger").is_some() {
            start(LevelFilter::INFO);
            (0..LINES).for_each(|number| tracing::warn!("line {number}"));
            println!("dropped {}", dropped_lines());
            // The test reads the log meanwhile.
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        let mut command = role_command("logger", "");
        command.env_remove("MXL_LOG_LEVEL").stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = io::BufReader::new(child.stdout.as_mut().unwrap());
        let mut lines = stdout.lines().map(Result::unwrap);
        let dropped = lines.find_map(|line| line.strip_prefix("dropped ")?.parse::<u64>().ok());

        let log = io::BufReader::new(child.stderr.as_mut().unwrap()).lines();
        let (mut written, mut reported) = (0, 0);
        for line in log.map(Result::unwrap) {
            match line.strip_prefix("grainline: dropped ") {
                Some(rest) => reported += rest.split(' ').next().unwrap().parse::<u64>().unwrap(),
                None => written += 1,
            }
            if written + reported >= LINES {
                break;
            }
        }
        assert!(reported > 0);
        assert_eq!((Some(reported), written + reported), (dropped, LINES));
        assert!(child.wait().unwrap().success());
    }
}
