//! Answers HTTP clients on a thread of its own, so that no scrape delays a heartbeat.

use std::sync::Arc;

use grainline_session::{ByteStream, HttpConnection, ListenOptions, Listener};
use tokio::sync::mpsc;

use super::handler::{Client, LIMITS};
use super::{ApiOptions, Handler, StatusSource};
use crate::control_thread::ControlThread;
use crate::{Error, Result};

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
                    tokio::spawn(answer(connection, handler.clone()));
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
pub(crate) async fn serve(stream: impl ByteStream, client: Client, handler: &Handler) {
    let respond = |request| handler.answer(request, client);
    if let Err(cause) = LIMITS.serve_connection(stream, respond).await
        && cause.is_parse()
    {
        handler.log_refusal(client, cause);
    }
}
