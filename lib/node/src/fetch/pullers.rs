//! One puller, and so one link, for each host or address that flows are fetched from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::node::NodeFolder;
use grainline::{Domain, FlowId};
use grainline_mirror::{LinkState, LinkStatus, Puller, PullerBuilder, Selection, Source};

use super::place;
use crate::directory::Location;
use crate::events::Events;
use crate::local::check_owner;
use crate::settings::{Endpoint, Settings};
use crate::{Error, Result};

/// Starts the names of a node's pullers, which tells its replicas from those of `grainline pull`.
pub(super) const NAME_PREFIX: &str = "node ";
/// How long a link stays without a flow, so that the next one starts at once.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Where a flow is fetched from.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    Host {
        id: String,
        name: String,
        endpoint: Endpoint,
    },
    /// An address that a route names.
    Address(String),
}

impl Origin {
    pub fn host(found: Location) -> Option<Self> {
        Some(Self::Host {
            id: found.host_id,
            name: found.host,
            endpoint: found.endpoint?,
        })
    }

    fn key(&self) -> String {
        match self {
            Self::Host { id, endpoint, .. } => format!("{id} {}", endpoint.address),
            Self::Address(address) => address.clone(),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Host { name, .. } | Self::Address(name) => name,
        }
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
    settings: Arc<Settings>,
    events: Arc<Events>,
    links: BTreeMap<String, Link>,
}

impl Pullers {
    /// Refuses settings that no puller would start with.
    pub fn new(settings: Arc<Settings>, events: Arc<Events>) -> Result<Self> {
        // Any address will do, since nothing is dialled.
        builder(&settings, "127.0.0.1:1".parse()?, settings.domain.clone()).check()?;
        Ok(Self {
            settings,
            events,
            links: BTreeMap::new(),
        })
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
                (self.links).retain(|_, link| link.origin.name() != origin.name());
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
                link.update(&self.settings, &self.events);
            }
        }
    }

    /// Ends idle links, starts again those that gave up, and notes those that break or mend.
    pub fn check(&mut self) {
        self.links.retain(|_, link| {
            if let Some(Err(cause)) = (link.puller.take_if(|p| p.is_finished())).map(Puller::stop) {
                link.fail(&cause.into(), &self.events);
            }
            match &link.puller {
                Some(puller) => link.note(puller.status(), &self.events),
                None if link.changed_at.elapsed() < RETRY || link.flows.is_empty() => {}
                None => link.update(&self.settings, &self.events),
            }
            !link.flows.is_empty() || link.changed_at.elapsed() < IDLE_TIMEOUT
        });
    }

    pub fn stop(&mut self) {
        self.links.clear();
    }
}

impl Link {
    fn update(&mut self, settings: &Settings, events: &Events) {
        let selection = (self.flows.iter().copied()).fold(Selection::none(), Selection::flow);
        match &self.puller {
            Some(puller) => puller.select(selection),
            None => match start(settings, &self.origin, selection) {
                Ok(puller) => self.puller = Some(puller),
                Err(cause) => self.fail(&cause, events),
            },
        }
    }

    fn fail(&mut self, cause: &Error, events: &Events) {
        self.changed_at = Instant::now();
        if self.fault.replace(cause.to_string()) != self.fault {
            events.warn(format!("cannot fetch from {}: {cause}", self.origin.name()));
        }
    }

    fn note(&mut self, status: LinkStatus, events: &Events) {
        let name = self.origin.name();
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

fn builder(settings: &Settings, source: Source, domain: Domain) -> PullerBuilder {
    let puller = Puller::builder(source, settings.allowed.clone(), domain)
        .media(settings.media.clone())
        .payload(settings.payload.clone())
        // A shorter time would remove a replica before its transfer has begun.
        .grace(settings.grace.max(grainline::node::FETCH_TIMEOUT));
    let puller = (settings.token.clone().into_iter()).fold(puller, PullerBuilder::token);
    let puller = (settings.trust.clone().into_iter()).fold(puller, PullerBuilder::tls);
    (settings.puller)(puller)
}

fn start(settings: &Settings, origin: &Origin, selection: Selection) -> Result<Puller> {
    let puller = match origin {
        Origin::Host { endpoint, .. } => {
            let source = endpoint.name.to_string().parse()?;
            builder(settings, source, settings.domain.clone()).pinned(endpoint.address)
        }
        Origin::Address(address) => {
            let (path, options) = (place(&settings.domain, Some(address)), "options.json");
            check_owner(&NodeFolder::of(settings.domain.path()))
                .and_then(|()| std::fs::create_dir_all(&path))
                .map_err(|cause| Error::Unavailable(format!("cannot make {path:?}: {cause}")))?;
            // Its rings are to be as deep as the domain's.
            let shared = settings.domain.path().join(options);
            let _ = std::os::unix::fs::symlink(shared, path.join(options));
            builder(settings, address.parse()?, Domain::open(path)?)
        }
    };
    let name = format!("{NAME_PREFIX}{}", origin.name());
    Ok(puller
        .name(name)
        .own_name(format!("{NAME_PREFIX}{}", settings.name))
        .select(selection)
        .start()?)
}
