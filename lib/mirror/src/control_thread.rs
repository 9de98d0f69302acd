//! The thread of a server or puller.

use std::thread::JoinHandle;

use grainline::Interrupt;
use grainline::os::spawn_without_signals;

use crate::{Error, Result};

/// A thread that is asked to stop, and awaited, on drop.
#[derive(Debug)]
pub(crate) struct ControlThread {
    stop: Interrupt,
    thread: Option<JoinHandle<Result<()>>>,
}

impl ControlThread {
    /// `main` must return soon after its interrupt is raised.
    pub fn spawn(
        name: &str,
        main: impl FnOnce(Interrupt) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let stop = Interrupt::new();
        let stopped = stop.clone();
        let thread = spawn_without_signals(name, move || main(stopped))
            .map_err(Error::io("cannot start a thread"))?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn stop(mut self) -> Result<()> {
        self.join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn join(&mut self) -> std::thread::Result<Result<()>> {
        self.stop.raise();
        self.thread.take().map_or(Ok(Ok(())), JoinHandle::join)
    }
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        // Whoever wants the outcome calls `stop`.
        let _ = self.join();
    }
}
