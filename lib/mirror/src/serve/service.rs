//! The routes that only a server has.

use std::sync::Arc;
use std::time::Duration;

use grainline::FlowId;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;

use super::session;
use super::state::State;
use crate::http::{Ends, Request, Response, Service, json_text, refusal};
use crate::protocol::{SESSION_PATH, UPGRADE};
use crate::{FlowSummary, Status};

/// Each session has a link, with its threads and descriptors.
const MAX_SESSIONS: usize = 256;

pub(super) struct ServerApi {
    state: Arc<State>,
    sessions: Arc<Semaphore>,
}

impl ServerApi {
    pub fn new(state: Arc<State>) -> Self {
        Self {
            state,
            sessions: Arc::new(Semaphore::new(MAX_SESSIONS)),
        }
    }

    fn start_session(&self, request: Request, ends: Ends) -> Response {
        let wanted = request
            .headers()
            .get(header::UPGRADE)
            .and_then(|value| value.to_str().ok());
        let upgrading = |mut response: Response| {
            let headers = response.headers_mut();
            headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            headers.insert(header::UPGRADE, HeaderValue::from_static(UPGRADE));
            response
        };
        if !wanted
            .unwrap_or_default()
            .split(',')
            .any(|protocol| protocol.trim() == UPGRADE)
        {
            let why = format!("this server speaks {UPGRADE}");
            return upgrading(refusal(StatusCode::UPGRADE_REQUIRED, &why));
        }
        let Ok(place) = self.sessions.clone().try_acquire_owned() else {
            let why = format!("the server has {MAX_SESSIONS} pullers already");
            self.state
                .log
                .warn(format!("refused {}: {why}", ends.remote));
            return refusal(StatusCode::SERVICE_UNAVAILABLE, &why);
        };
        let state = self.state.clone();
        tokio::spawn(async move {
            let upgraded =
                tokio::time::timeout(Duration::from_secs(5), hyper::upgrade::on(request));
            if let Ok(Ok(stream)) = upgraded.await {
                session::run(state, TokioIo::new(stream), ends).await;
            }
            drop(place);
        });
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        upgrading(response)
    }

    fn definition(&self, id: &str) -> Response {
        let Ok(id) = id.parse::<FlowId>() else {
            return refusal(StatusCode::BAD_REQUEST, "a flow id is a UUID");
        };
        match self.state.catalog.borrow().get(&id) {
            Some(flow) => json_text(flow.definition.trim_start_matches('\u{feff}')),
            None => refusal(StatusCode::NOT_FOUND, "no such flow"),
        }
    }
}

impl Service for ServerApi {
    fn unready(&self) -> Option<&'static str> {
        (!self.state.domain.path().is_dir()).then_some("the domain's directory is gone")
    }

    fn status(&self) -> Status {
        self.state.status()
    }

    fn flows(&self) -> Vec<FlowSummary> {
        self.state
            .catalog
            .borrow()
            .values()
            .map(|flow| flow.summary.clone())
            .collect()
    }

    fn route(self: Arc<Self>, request: Request, ends: Ends) -> Option<Response> {
        match request.uri().path() {
            SESSION_PATH => Some(self.start_session(request, ends)),
            path => path
                .strip_prefix("/v1/flows/")
                .map(|id| self.definition(id)),
        }
    }
}
