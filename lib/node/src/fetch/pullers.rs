//! One puller, and so one link, for each host or address that flows are fetched from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::node::NodeFolder;
use grainline::{Domain, FlowId};
use grainline_mirror::{LinkState, LinkStatus, Puller, Selection};

use super::place;
use crate::context::Context;
use crate::domain_sockets::check_owner;
use crate::events::Events;
use crate::host_table::{Endpoint, Location};
use crate::{Error, Result};

/// Starts the names of a node's pullers, which tells its replicas from those of `grainline pull`.
pub(super) const NAME_PREFIX: &str = "node ";
/// How long a link stays without a flow, so that the next one starts at once.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Where a flow is fetched from.
pub(super) struct Origin {
    /// A host's name, or the address that a route gives.
    name: String,
    /// That host's id, and where it is.
    host: Option<(String, Endpoint)>,
}

impl Origin {
    pub fn host(found: Location) -> Self {
        let (name, host) = (found.host, found.endpoint.map(|at| (found.host_id, at)));
        Self { name, host }
    }

    pub fn address(address: &str) -> Self {
        let (name, host) = (address.into(), None);
        Self { name, host }
    }

    fn key(&self) -> String {
        (self.host.as_ref()).map_or(self.name.clone(), |(id, at)| format!("{id} {}", at.address))
    }
}

struct Link {
    origin: Origin,
    puller: Option<Puller>,
    flows: BTreeSet<FlowId>,
    changed_at: Instant,
    /// Why it is down, as last reported.
    fault: Option<String>,
}

pub(super) struct Pullers {
    context: Arc<Context>,
    links: BTreeMap<String, Link>,
}

impl Pullers {
    pub fn new(context: Arc<Context>) -> Self {
        let links = BTreeMap::new();
        Self { context, links }
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        let pullers = self.links.values().flat_map(|link| &link.puller);
        pullers.map(Puller::status).collect()
    }

    /// Fills these flows, and no others.
    pub fn select(&mut self, wanted: Vec<(Origin, FlowId)>) {
        let mut flows = BTreeMap::<_, BTreeSet<_>>::new();
        for (origin, id) in wanted {
            let key = origin.key();
            if !self.links.contains_key(&key) {
                // The same host through another address would give its metrics the same labels.
                (self.links).retain(|_, link| link.origin.name != origin.name);
            }
            flows.entry(key.clone()).or_default().insert(id);
            self.links.entry(key).or_insert_with(|| Link {
                origin,
                puller: None,
                flows: BTreeSet::new(),
                changed_at: Instant::now(),
                fault: None,
            });
        }
        for (key, link) in &mut self.links {
            let flows = flows.remove(key).unwrap_or_default();
            if flows != link.flows {
                (link.flows, link.changed_at) = (flows, Instant::now());
                link.update(&self.context);
            }
        }
    }

    /// Ends idle links, starts again those that gave up, and notes those that break or mend.
    pub fn check(&mut self) {
        self.links.retain(|_, link| {
            if let Some(Err(cause)) = (link.puller.take_if(|p| p.is_finished())).map(Puller::stop) {
                link.fail(&cause.into(), &self.context.events);
            }
            match &link.puller {
                Some(puller) => link.note(puller.status(), &self.context.events),
                None if link.changed_at.elapsed() < RETRY || link.flows.is_empty() => {}
                None => link.update(&self.context),
            }
            !link.flows.is_empty() || link.changed_at.elapsed() < IDLE_TIMEOUT
        });
    }

    pub fn stop(&mut self) {
        self.links.clear();
    }
}

impl Link {
    fn update(&mut self, context: &Context) {
        let selection = (self.flows.iter().copied()).fold(Selection::none(), Selection::flow);
        match &self.puller {
            Some(puller) => puller.select(selection),
            None => match start(context, &self.origin, selection) {
                Ok(puller) => self.puller = Some(puller),
                Err(cause) => self.fail(&cause, &context.events),
            },
        }
    }

    fn fail(&mut self, cause: &Error, events: &Events) {
        self.changed_at = Instant::now();
        if self.fault.replace(cause.to_string()) != self.fault {
            events.warn(format!("cannot fetch from {}: {cause}", self.origin.name));
        }
    }

    fn note(&mut self, status: LinkStatus, events: &Events) {
        let name = &self.origin.name;
        match (status.state, status.reason) {
            (LinkState::Up, _) if self.fault.take().is_some() => {
                events.keep(false, &format!("the link to {name} is up again"));
            }
            (LinkState::Broken, Some(why)) if self.fault.is_none() => {
                events.keep(true, &format!("the link to {name} is down: {why}"));
                self.fault = Some(why);
            }
            _ => {}
        }
    }
}

fn start(context: &Context, origin: &Origin, selection: Selection) -> Result<Puller> {
    let (name, domain, allowed) = (&origin.name, &context.domain, context.allowed());
    let puller = match &origin.host {
        Some((_, at)) => Puller::builder(at.name.to_string().parse()?, allowed, domain.clone())
            .pinned(at.address),
        None => {
            let (path, options) = (place(domain, Some(name)), "options.json");
            check_owner(&NodeFolder::of(domain.path()))
                .and_then(|()| std::fs::create_dir_all(&path))
                .map_err(|cause| Error::Unavailable(format!("cannot make {path:?}: {cause}")))?;
            // Its rings are to be as deep as the domain's.
            let _ = std::os::unix::fs::symlink(domain.path().join(options), path.join(options));
            Puller::builder(name.parse()?, allowed, Domain::open(path)?)
        }
    };
    let mut options = context.options.pull.clone();
    // A shorter time would remove a replica before its transfer has begun.
    options.grace = options.grace.max(grainline::node::FETCH_TIMEOUT);
    // A link ends whenever its host moves, and its replicas must outlast that.
    options.remove_on_stop = false;
    let [source, own] = [name, &context.name].map(|name| format!("{NAME_PREFIX}{name}"));
    let puller = puller.options(options).names(source, own);
    Ok(puller.select(selection).start()?)
}
