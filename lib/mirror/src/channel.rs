//! Messages as lines of JSON on an upgraded HTTP connection.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

/// Room for a definition of 1 MiB, or the keys of a deep ring, after JSON's escaping.
const MAX_LINE_BYTES: usize = 4 << 20;
/// Messages that may wait for a peer that is not reading. Beyond that, senders wait.
const QUEUED: usize = 16;
const KEPT_BUFFER_BYTES: usize = 16 * 1024;

/// The reading half.
pub(crate) struct Inbox<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::new(reader),
            line: Vec::new(),
        }
    }

    /// The next message. Safe to cancel: a partial line is kept for the next call.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let room = MAX_LINE_BYTES - self.line.len();
        (&mut self.reader)
            .take(room as u64)
            .read_until(b'\n', &mut self.line)
            .await?;
        if self.line.last() != Some(&b'\n') {
            return Err(if self.line.len() == MAX_LINE_BYTES {
                io::Error::new(io::ErrorKind::InvalidData, "a message is longer than 4 MiB")
            } else {
                io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
            });
        }
        let message = serde_json::from_slice(&self.line);
        self.line.clear();
        self.line.shrink_to(KEPT_BUFFER_BYTES);
        // serde's own text quotes the input, which may hold remote keys.
        message.map_err(|cause| {
            let fault = format!("a message is malformed at column {}", cause.column());
            io::Error::new(io::ErrorKind::InvalidData, fault)
        })
    }
}

/// A queue of messages to send, and the future that sends them until the connection fails.
pub(crate) fn outbox<T: Serialize>(
    mut writer: impl AsyncWrite + Unpin,
) -> (mpsc::Sender<T>, impl Future<Output = io::Error>) {
    let (sender, mut queue) = mpsc::channel::<T>(QUEUED);
    let sending = async move {
        let mut lines = Vec::new();
        while let Some(message) = queue.recv().await {
            serde_json::to_writer(&mut lines, &message)?;
            lines.push(b'\n');
            if queue.is_empty() || lines.len() >= KEPT_BUFFER_BYTES {
                writer.write_all(&lines).await?;
                writer.flush().await?;
                lines.clear();
                lines.shrink_to(KEPT_BUFFER_BYTES);
            }
        }
        Ok(())
    };
    (sender, async {
        sending
            .await
            .err()
            .unwrap_or_else(|| io::ErrorKind::BrokenPipe.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_are_read_in_order_until_the_connection_ends() {
        let mut inbox = Inbox::new(&b"1\n2\r\n3"[..]);
        assert_eq!(inbox.next::<u8>().await.unwrap(), 1);
        assert_eq!(inbox.next::<u8>().await.unwrap(), 2);
        assert_eq!(
            inbox.next::<u8>().await.unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }

    #[tokio::test]
    async fn an_endless_line_is_refused_at_the_limit() {
        let error = Inbox::new(tokio::io::repeat(b' '))
            .next::<u8>()
            .await
            .unwrap_err();
        assert!(error.to_string().contains("4 MiB"), "{error}");
    }

    #[tokio::test]
    async fn a_malformed_message_is_not_quoted() {
        let deep = format!("{}\n", "[".repeat(100_000));
        assert!(
            Inbox::new(deep.as_bytes())
                .next::<serde_json::Value>()
                .await
                .is_err()
        );
        let error = Inbox::new(&b"\"key-123\"\n"[..])
            .next::<u8>()
            .await
            .unwrap_err();
        assert!(!error.to_string().contains("key-123"), "{error}");
    }
}
