//! Streams, as threads that run their work in order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};

use grainline_backend::Stream;

use crate::devices::MODELS;

static QUEUES: Mutex<Vec<Weak<Queue>>> = Mutex::new(Vec::new());

thread_local! {
    /// The thread's stack of contexts: the device and the default stream of each.
    static CONTEXTS: RefCell<Vec<(u32, Arc<Queue>)>> = RefCell::default();
}

/// Makes the device's primary context current, or a new one.
pub(crate) fn push_context(device: u32, primary: bool) {
    let queue = if primary {
        Queue::primary(device)
    } else {
        Queue::start()
    };
    CONTEXTS.with_borrow_mut(|stack| stack.push((device, queue)));
}

pub(crate) fn pop_context() -> bool {
    CONTEXTS.with_borrow_mut(Vec::pop).is_some()
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    pushed: u64,
    done: u64,
    destroyed: bool,
    capturing: bool,
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    work_arrived: Condvar,
    work_done: Condvar,
}

impl Queue {
    fn start() -> Arc<Self> {
        let queue = Arc::<Self>::default();
        let mut queues = QUEUES.lock().unwrap();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&queue));
        let worker = Arc::clone(&queue);
        std::thread::spawn(move || worker.serve());
        queue
    }

    fn serve(&self) {
        let mut state = self.state.lock().unwrap();
        loop {
            if let Some(work) = state.waiting.pop_front() {
                drop(state);
                work();
                state = self.state.lock().unwrap();
                state.done += 1;
                self.work_done.notify_all();
            } else if state.destroyed {
                return;
            } else {
                state = self.work_arrived.wait(state).unwrap();
            }
        }
    }

    pub(crate) fn create() -> u64 {
        Box::into_raw(Box::new(Self::start())) as u64
    }

    /// # Safety
    /// The stream came from `create`, and is not used again.
    pub(crate) unsafe fn destroy(stream: Stream) {
        // SAFETY: the caller's promise.
        let queue = unsafe { Box::from_raw(stream.handle as *mut Arc<Self>) };
        queue.state.lock().unwrap().destroyed = true;
        queue.work_arrived.notify_one();
    }

    /// # Safety
    /// The stream is a default one, or came from `create` and is alive.
    pub(crate) unsafe fn of(stream: Stream) -> Arc<Self> {
        match stream.handle {
            0..=2 => match CONTEXTS.with_borrow(|stack| stack.last().cloned()) {
                Some((device, queue)) if device == stream.device => queue,
                _ => Self::primary(stream.device),
            },
            // SAFETY: the caller's promise.
            handle => Arc::clone(unsafe { &*(handle as *const Arc<Self>) }),
        }
    }

    fn primary(device: u32) -> Arc<Self> {
        static DEFAULTS: [OnceLock<Arc<Queue>>; MODELS as usize] = [const { OnceLock::new() }; _];
        Arc::clone(DEFAULTS[device as usize].get_or_init(Self::start))
    }

    pub(crate) fn set_capturing(&self, capturing: bool) {
        self.state.lock().unwrap().capturing = capturing;
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.state.lock().unwrap().capturing
    }

    /// Captured work goes into a graph that is never launched.
    pub(crate) fn push(&self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        if state.capturing {
            return;
        }
        state.waiting.push_back(Box::new(work));
        state.pushed += 1;
        self.work_arrived.notify_one();
    }

    pub(crate) fn mark(self: Arc<Self>) -> Mark {
        let position = self.state.lock().unwrap().pushed;
        Mark {
            queue: self,
            position,
        }
    }

    /// Waits for the work that every stream has now.
    pub(crate) fn finish_all() {
        let marks: Vec<_> = QUEUES
            .lock()
            .unwrap()
            .iter()
            .filter_map(Weak::upgrade)
            .map(Self::mark)
            .collect();
        marks.iter().for_each(Mark::wait);
    }
}

/// A position in a queue.
#[derive(Clone)]
pub(crate) struct Mark {
    queue: Arc<Queue>,
    position: u64,
}

impl Mark {
    pub(crate) fn is_passed(&self) -> bool {
        self.queue.state.lock().unwrap().done >= self.position
    }

    pub(crate) fn wait(&self) {
        let state = self.queue.state.lock().unwrap();
        drop(
            self.queue
                .work_done
                .wait_while(state, |state| state.done < self.position),
        );
    }
}

#[derive(Default)]
pub(crate) struct Event(Mutex<Option<Mark>>);

impl Event {
    pub(crate) fn record(&self, mark: Mark) {
        *self.0.lock().unwrap() = Some(mark);
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        self.0.lock().unwrap().clone()
    }
}
