//! What has happened lately, for the log and for clients.

use std::collections::VecDeque;
use std::time::Duration;

use grainline::text::{Printable, clip};
use grainline_session::RateLimit;
use parking_lot::Mutex;

use crate::HostEvent;

const KEPT: usize = 200;

#[derive(Debug)]
pub(crate) struct Events {
    recent: Mutex<VecDeque<HostEvent>>,
    /// By kind, so that a busy operator does not use up the allowance for faults.
    logged: RateLimit<bool>,
}

impl Events {
    pub fn new() -> Self {
        Self {
            recent: Mutex::default(),
            logged: RateLimit::new(200, Duration::from_millis(200)),
        }
    }

    pub fn info(&self, text: String) {
        if self.logged.allows(&false) {
            tracing::info!("{}", Printable(&text));
        }
        self.keep(false, &text);
    }

    pub fn warn(&self, text: String) {
        if self.logged.allows(&true) {
            tracing::warn!("{}", Printable(&text));
        }
        self.keep(true, &text);
    }

    /// For what is in the log already.
    pub fn keep(&self, is_warning: bool, text: &str) {
        let mut recent = self.recent.lock();
        if recent.len() == KEPT {
            recent.pop_front();
        }
        recent.push_back(HostEvent {
            time: grainline::time::now(),
            is_warning,
            text: clip(text, 1024).into(),
        });
    }

    pub fn recent(&self) -> Vec<HostEvent> {
        self.recent.lock().iter().cloned().collect()
    }
}
