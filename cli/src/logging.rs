//! Sends the libraries' logs to standard error, at the level in `MXL_LOG_LEVEL`.

use std::io::{self, Write};

use grainline_tools::text::Printable;
use tracing::level_filters::LevelFilter;

use crate::output;

pub fn start(usual: LevelFilter) {
    let setting = std::env::var("MXL_LOG_LEVEL").unwrap_or_default();
    let level = match setting.trim().to_ascii_lowercase().as_str() {
        "trace" => LevelFilter::TRACE,
        "debug" => LevelFilter::DEBUG,
        "" => usual,
        "info" => LevelFilter::INFO,
        "warn" | "warning" => LevelFilter::WARN,
        "error" | "err" | "critical" => LevelFilter::ERROR,
        "off" => LevelFilter::OFF,
        _ => {
            output::note(format_args!(
                "ignoring MXL_LOG_LEVEL={setting}: use trace, debug, info, warn, error or off"
            ));
            usual
        }
    };
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(level)
        .with_target(level > LevelFilter::INFO)
        .with_writer(|| EscapedStderr)
        .init();
}

/// Gets each event in one write, and keeps it to one line.
struct EscapedStderr;

impl Write for EscapedStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", Printable(String::from_utf8_lossy(event).trim_end()));
        // A log that nobody reads any more must not stop the media.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
