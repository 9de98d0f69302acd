//! The thread that runs control code, and its few aids.

use std::future::Future;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use grainline::raw::spawn_without_signals;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Locks plain bookkeeping, which stays usable even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` off the control thread, so that heartbeats keep their pace.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down and is about to drop the caller.
        Err(_) => std::future::pending().await,
    }
}

/// A thread running one future, which is asked to stop, and awaited, on drop.
#[derive(Debug)]
pub(crate) struct ControlThread {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl ControlThread {
    /// `main` gets a receiver that resolves when it should end.
    pub fn spawn<F>(
        name: &str,
        main: impl FnOnce(oneshot::Receiver<()>) -> F + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<()>>,
    {
        let runtime: Runtime = Builder::new_current_thread()
            .enable_all()
            .thread_name(format!("{name}-work"))
            .build()
            .map_err(Error::io("cannot start the control runtime"))?;
        let (stop, stopped) = oneshot::channel();
        let thread = spawn_without_signals(name, move || {
            // Dropping the runtime then ends its tasks, and waits for the links that they close.
            runtime.block_on(async { main(stopped).await })
        })
        .map_err(Error::io("cannot start the control thread"))?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn stop(mut self) -> Result<()> {
        self.stop = None;
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(outcome)) => outcome,
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            None => Ok(()),
        }
    }
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            // Whoever wants the outcome calls `stop`.
            let _ = thread.join();
        }
    }
}
