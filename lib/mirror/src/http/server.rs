//! Answers HTTP clients on a thread of its own, so that no scrape delays a heartbeat.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use grainline_session::{HttpConnection, ListenOptions, Listener, Stream};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::handler::Client;
use super::{ApiOptions, Handler, StatusSource};
use crate::control_thread::ControlThread;
use crate::{Error, Result};

/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// For each request head, and between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends connections that never read their answers.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);

/// A listening port whose HTTP clients are answered.
pub(crate) struct HttpServer {
    pub listener: Listener,
    /// `None` ends the thread. The listener's admission limits bound this queue.
    arrivals: mpsc::UnboundedSender<Option<HttpConnection>>,
    _thread: ControlThread,
}

impl HttpServer {
    pub fn start(options: ApiOptions, source: Arc<dyn StatusSource>) -> Result<Self> {
        if let Some((main, monitor)) = options.token.as_ref().zip(options.monitor_token.as_ref())
            && main.matches(monitor.expose().as_bytes())
        {
            let why = "the monitor token must differ from the token, which is the key to the media";
            return Err(Error::Config(why.into()));
        }
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let queue = arrivals.clone();
        let mut listen = ListenOptions::new(&options.address)
            .token(options.token.clone())
            .tls(options.tls.clone())
            .http(move |connection| drop(queue.send(Some(connection))));
        if options.no_auth {
            listen = listen.no_auth();
        }
        let listener = Listener::bind(listen)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .map_err(Error::io("cannot start the HTTP server"))?;
        let handler = Arc::new(Handler::new(options, source));
        let _thread = ControlThread::spawn("http", move |_| {
            runtime.block_on(async {
                while let Some(Some(connection)) = arrived.recv().await {
                    let serving = answer(connection, handler.clone());
                    tokio::spawn(timeout(CONNECTION_LIFETIME, serving));
                }
                Ok(())
            })
        })?;
        Ok(Self {
            listener,
            arrivals,
            _thread,
        })
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.arrivals.send(None);
    }
}

async fn answer(mut connection: HttpConnection, handler: Arc<Handler>) {
    let client = Client {
        address: connection.peer,
        encrypted: connection.encrypted,
    };
    tokio::select! {
        () = connection.evicted() => {}
        () = serve(&mut connection.stream, client, &handler) => {}
    }
}

/// Answers the requests of one connection.
pub(crate) async fn serve(stream: impl Stream, client: Client, handler: &Handler) {
    let answer =
        service_fn(
            |request| async move { Ok::<_, Infallible>(handler.answer(request, client).await) },
        );
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer)
        .await;
    if let Err(cause) = served
        && cause.is_parse()
    {
        handler.log_refusal(client, cause);
    }
}
