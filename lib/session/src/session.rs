//! Messages and heartbeats on a connection: a 32-bit length and JSON, or for a heartbeat none.

use std::future::pending;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout_at};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::runtime::{Runtime, Task};
use crate::{ByteStream, Error, Result};

/// An end that has sent nothing for this long sends a heartbeat.
pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// Room for a definition of 1 MiB, or the keys of a deep ring, after JSON's escaping.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Messages that may wait to be sent, and to be taken.
const MAX_UNSENT: usize = 1024;
const MAX_UNREAD: usize = 16;

/// An ordered exchange of messages of up to 4 MiB.
///
/// Once it has ended, receiving gives the messages that came before, and then the cause. Dropping
/// it sends those queued messages that the socket takes at once, and closes it.
#[derive(Debug)]
pub struct Session<In, Out> {
    // Dropped before the task, whose last poll then finds the queue closed.
    outbox: mpsc::Sender<Out>,
    /// `None` ends a wait.
    inbox: flume::Receiver<Option<In>>,
    wake: flume::WeakSender<Option<In>>,
    state: Arc<Mutex<State>>,
    forwarding: Mutex<Option<Task>>,
    task: Task,
}

#[derive(Debug)]
struct State {
    timeout: Option<Duration>,
    /// Between heartbeats, if that is not [`HEARTBEAT`].
    slow_beat: Option<Duration>,
    heard: Instant,
    ended: Option<Error>,
}

impl<In, Out> Session<In, Out>
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + Send + 'static,
{
    pub(crate) fn start(
        stream: impl ByteStream + 'static,
        runtime: &Arc<Runtime>,
        timeout: Option<Duration>,
    ) -> Self {
        let (outbox, unsent) = mpsc::channel(MAX_UNSENT);
        let (arrived, inbox) = flume::bounded(MAX_UNREAD);
        let state = Arc::new(Mutex::new(State {
            timeout,
            slow_beat: None,
            heard: Instant::now(),
            ended: None,
        }));
        let (shared, wake) = (state.clone(), arrived.downgrade());
        let task = runtime.spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let outcome = tokio::select! {
                biased;
                outcome = send_all(writer, unsent, &shared) => outcome,
                outcome = receive_all(reader, &arrived, &shared) => outcome,
            };
            shared.lock().ended = outcome.err();
        });
        Self {
            outbox,
            inbox,
            wake,
            state,
            forwarding: Mutex::new(None),
            task,
        }
    }

    /// A session with another program of this host, in the clear. `stream` must not block.
    pub fn local(stream: UnixStream, timeout: Option<Duration>) -> Result<Self> {
        let runtime = Runtime::shared()?;
        let stream = runtime.enter(|| tokio::net::UnixStream::from_std(stream))?;
        Ok(Self::start(stream, &runtime, timeout))
    }

    /// Queues a message without waiting. It fails if the session has ended, or if 1,024 are queued.
    pub fn send(&self, message: Out) -> Result<()> {
        self.outbox.try_send(message).map_err(|cause| match cause {
            mpsc::error::TrySendError::Full(_) => {
                Error::Unavailable("the peer is not reading".into())
            }
            _ => cause_of_end(&self.state),
        })
    }

    /// The next message, or `None` if there is none within `timeout`, which may be zero.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<In>> {
        match self.inbox.recv_timeout(timeout) {
            Ok(message) => Ok(message),
            Err(flume::RecvTimeoutError::Timeout) => Ok(None),
            Err(_) => Err(cause_of_end(&self.state)),
        }
    }

    /// A call by which any thread makes the current or next [`recv_timeout`](Self::recv_timeout) return.
    pub fn waker(&self) -> impl Fn() + Send + use<In, Out> {
        let wake = self.wake.clone();
        move || drop(wake.upgrade().map(|inbox| inbox.try_send(None)))
    }

    /// From now on gives `handler` each message, and last the cause of the end. It must not block.
    pub fn forward(&self, mut handler: impl FnMut(Result<In>) + Send + 'static) {
        let (inbox, state) = (self.inbox.clone(), self.state.clone());
        *self.forwarding.lock() = Some(self.task.runtime.spawn(async move {
            while let Ok(message) = inbox.recv_async().await {
                message.into_iter().map(Ok).for_each(&mut handler);
            }
            handler(Err(cause_of_end(&state)));
        }));
    }

    /// Changes how long the peer may be silent.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.state.lock().timeout = timeout;
    }

    /// Sends heartbeats only this often, and tests for silence as seldom as the timeout allows. Many
    /// idle sessions then cost little.
    pub fn set_heartbeat(&self, interval: Duration) {
        self.state.lock().slow_beat = Some(interval.max(HEARTBEAT));
    }

    /// The time since the last message or heartbeat.
    pub fn silent_for(&self) -> Duration {
        self.state.lock().heard.elapsed()
    }
}

/// The time of the next beat, and the interval. Slow beats follow the wall clock, so that those of
/// all sessions, and of all hosts whose clocks agree, fall together and take few wake-ups.
fn next_beat(slow_beat: Option<Duration>) -> (tokio::time::Instant, Duration) {
    let wait = slow_beat.map_or(HEARTBEAT, |interval| {
        // So that a timer that fires just before a beat does not give that beat twice.
        let least = interval / 10;
        let time = UNIX_EPOCH.elapsed().unwrap_or_default() + least;
        least + interval - Duration::from_nanos((time.as_nanos() % interval.as_nanos()) as u64)
    });
    (
        (Instant::now() + wait).into(),
        slow_beat.unwrap_or(HEARTBEAT),
    )
}

fn cause_of_end(state: &Mutex<State>) -> Error {
    state.lock().ended.clone().unwrap_or_else(closed)
}

fn closed() -> Error {
    std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()
}

fn codec() -> LengthDelimitedCodec {
    let mut codec = LengthDelimitedCodec::new();
    codec.set_max_frame_length(MAX_MESSAGE_BYTES);
    codec
}

async fn send_all<Out: Serialize>(
    writer: impl AsyncWrite + Unpin,
    mut unsent: mpsc::Receiver<Out>,
    state: &Mutex<State>,
) -> Result<()> {
    let mut frames = FramedWrite::new(writer, codec());
    loop {
        let (beat, _) = next_beat(state.lock().slow_beat);
        let body = match timeout_at(beat, unsent.recv()).await {
            Ok(Some(message)) => serde_json::to_vec(&message).map_err(std::io::Error::from)?,
            Ok(None) => return Ok(()),
            Err(_) => Vec::new(),
        };
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(too_long());
        }
        if frames
            .send(tokio_util::bytes::Bytes::from(body))
            .await
            .is_err()
        {
            // The reading half ends too, once it has delivered the peer's last messages.
            return pending().await;
        }
    }
}

async fn receive_all<In: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    arrived: &flume::Sender<Option<In>>,
    state: &Mutex<State>,
) -> Result<()> {
    let mut frames = FramedRead::new(reader, codec());
    // Counting beats, not time, keeps a pause of this process from being blamed on the peer.
    let mut beat = std::pin::pin!(sleep_until(Instant::now().into()));
    let (mut silence, mut partial) = (Duration::ZERO, 0);
    loop {
        tokio::select! {
            biased;
            frame = frames.next() => {
                let frame = frame.ok_or_else(closed)?.map_err(unreadable)?;
                (silence, state.lock().heard) = (Duration::ZERO, Instant::now());
                if !frame.is_empty() {
                    let _ = arrived.send_async(Some(parse(&frame)?)).await;
                }
            }
            () = &mut beat => {
                // A long message on a slow link is no silence.
                if std::mem::replace(&mut partial, frames.read_buffer().len()) != partial {
                    silence = Duration::ZERO;
                }
                let timeout = state.lock().timeout;
                if let Some(timeout) = timeout.filter(|&limit| silence >= limit) {
                    return Err(Error::Unavailable(format!("silent for {timeout:?}")));
                }
                let longest = timeout.map_or(Duration::MAX, |limit| HEARTBEAT.max(limit / 3));
                let (at, interval) = next_beat(state.lock().slow_beat.map(|beat| beat.min(longest)));
                beat.as_mut().reset(at);
                silence += interval;
            }
        }
    }
}

fn parse<In: DeserializeOwned>(frame: &[u8]) -> Result<In> {
    // serde's own text quotes the input, which may hold remote keys.
    serde_json::from_slice(frame).map_err(|cause| {
        let column = cause.column();
        Error::Unavailable(format!("a message is malformed at column {column}"))
    })
}

fn unreadable(cause: std::io::Error) -> Error {
    match cause.get_ref() {
        Some(inner) if inner.is::<tokio_util::codec::LengthDelimitedCodecError>() => too_long(),
        _ => cause.into(),
    }
}

fn too_long() -> Error {
    Error::Unavailable("a message is longer than 4 MiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a session makes of a peer's bytes.
    fn hear(bytes: Vec<u8>) -> (Vec<u8>, String) {
        let stream = tokio::io::join(std::io::Cursor::new(bytes), tokio::io::sink());
        let session = Session::<u8, ()>::start(stream, &Runtime::shared().unwrap(), None);
        let mut messages = Vec::new();
        loop {
            match session.recv_timeout(Duration::from_secs(60)) {
                Ok(message) => messages.push(message.unwrap()),
                Err(error) => return (messages, error.to_string()),
            }
        }
    }

    #[test]
    fn messages_come_before_the_cause_of_the_end() {
        let (messages, cause) = hear(b"\0\0\0\x011\0\0\0\0\0\0\0\x0223".into());
        assert_eq!(messages, [1, 23]);
        assert_eq!(cause, "the connection was closed");
    }

    #[test]
    fn a_long_message_is_refused_and_a_malformed_one_is_not_quoted() {
        assert!(hear(vec![0, 0x40, 0, 1]).1.contains("4 MiB"));
        let cause = hear(b"\0\0\0\x09\"key-123\"".into()).1;
        assert!(cause.contains("malformed") && !cause.contains("key-123"));
    }
}
