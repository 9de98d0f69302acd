//! The thread that runs every handshake and session of the process.

use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process, ptr};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Bounds a wait for the thread itself, in case a handler waits for the waiter.
const STOPPING: Duration = Duration::from_secs(1);

/// The thread ends with its last user, so that a library leaves nothing behind in its host.
#[derive(Debug)]
pub(crate) struct Runtime {
    handle: Handle,
    /// A forked child has this value but not the thread.
    process: u32,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub fn shared() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Runtime>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        if let Some(runtime) = shared.upgrade().filter(|r| r.process == process::id()) {
            return Ok(runtime);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = spawn_thread("grainline-session", move || drop(runtime.block_on(stopped)))?;
        let runtime = Arc::new(Self {
            handle,
            process: process::id(),
            thread: Some((stop, thread)),
        });
        *shared = Arc::downgrade(&runtime);
        Ok(runtime)
    }

    /// Registers the sockets that `make` creates with this thread.
    pub fn enter<T>(&self, make: impl FnOnce() -> T) -> T {
        let _entered = self.handle.enter();
        make()
    }

    /// Runs `work` until it ends, or until the task is dropped: then `work` is polled once more.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let ((stop, stopped), (running, ended)) = (oneshot::channel(), flume::bounded(0));
        self.handle.spawn(async move {
            let mut work = Box::pin(work);
            tokio::select! {
                () = &mut work => {}
                _ = stopped => {
                    futures_util::FutureExt::now_or_never(tokio::task::unconstrained(&mut work));
                }
            }
            drop((work, running));
        });
        Task {
            stop: Some(stop),
            ended,
            runtime: self.clone(),
        }
    }

    fn can_be_waited_for(&self) -> bool {
        let other = |(_, own): &(_, JoinHandle<()>)| own.thread().id() != thread::current().id();
        self.process == process::id() && self.thread.as_ref().is_some_and(other)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.thread.take());
        } else if self.can_be_waited_for() {
            let (stop, thread) = self.thread.take().expect("it was just checked");
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Dropping it waits until the work has let go of its socket, but never for a peer.
#[derive(Debug)]
pub(crate) struct Task {
    stop: Option<oneshot::Sender<()>>,
    ended: flume::Receiver<()>,
    pub runtime: Arc<Runtime>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop = None;
        if self.runtime.can_be_waited_for() {
            let _ = self.ended.recv_timeout(STOPPING);
        }
    }
}

/// Every signal is blocked in the new thread, so that the program's signals reach its own threads.
pub(crate) fn spawn_thread(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    }
}
