//! What a server's threads share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use grainline::{Domain, FlowId};
use grainline_session::ThrottledLog;
use parking_lot::Mutex;

use super::links::Links;
use crate::catalog::Catalog;
use crate::http::StatusSource;
use crate::link_report::STUCK_AFTER;
use crate::{MediaOptions, Status};

pub(crate) struct State {
    pub domain: Domain,
    pub media: MediaOptions,
    pub catalog: Mutex<Arc<Catalog>>,
    pub withheld: Mutex<Arc<BTreeSet<FlowId>>>,
    pub scanned_at: Mutex<Instant>,
    pub links: Links,
    pub probing: Mutex<()>,
    pub log: ThrottledLog,
}

impl State {
    pub fn new(domain: Domain, media: MediaOptions, catalog: Catalog) -> Self {
        Self {
            domain,
            media,
            catalog: Mutex::new(Arc::new(catalog)),
            withheld: Mutex::default(),
            scanned_at: Mutex::new(Instant::now()),
            links: Links::new(),
            probing: Mutex::default(),
            log: ThrottledLog::with_burst(10),
        }
    }
}

impl StatusSource for State {
    fn is_stuck(&self) -> bool {
        self.scanned_at.lock().elapsed() > STUCK_AFTER || self.links.any_is_stuck()
    }

    fn unready(&self) -> Option<&'static str> {
        (!self.domain.path().is_dir()).then_some("the domain's directory is gone")
    }

    fn status(&self) -> Status {
        self.links.status()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().clone()
    }
}
