//! DNS-SD: finding registries, and announcing the node while it has none.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use grainline_session::ThrottledLog;
use hickory_resolver::TokioResolver;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use mdns_sd::{IfKind, ServiceDaemon, ServiceEvent, ServiceInfo};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::resources::{Kind, NODE_VERSION, Resources, of_kind};
use crate::{NmosOptions, Registry};

const REGISTRY_SERVICE: &str = "_nmos-register._tcp";
const NODE_SERVICE: &str = "_nmos-node._tcp.local.";
/// In the order of [`Kind::ALL`].
const COUNTERS: [&str; 6] = [
    "ver_slf", "ver_dvc", "ver_src", "ver_flw", "ver_snd", "ver_rcv",
];
const DNS_INTERVAL: Duration = Duration::from_secs(10);
const DNS_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REGISTRIES: usize = 64;

/// A registry's addresses, each with its priority.
type Record = Vec<(u32, SocketAddr)>;

#[derive(Default)]
struct Found {
    /// `None` until DNS has been asked.
    unicast: Option<Record>,
    multicast: BTreeMap<String, Record>,
}

/// The registries that are named, or else those that are announced.
pub(crate) struct Registries {
    options: Arc<NmosOptions>,
    found: watch::Sender<Found>,
    /// Breaks ties in a way of this node's own, which spreads nodes over equal registries.
    order: RandomState,
    log: ThrottledLog,
}

impl Registries {
    pub fn new(options: Arc<NmosOptions>) -> Self {
        Self {
            options,
            found: watch::Sender::default(),
            order: RandomState::new(),
            log: ThrottledLog::with_burst(3),
        }
    }

    /// The best first.
    pub fn list(&self) -> Vec<Registry> {
        let found = self.found.borrow();
        let mut records = match &found.unicast {
            None => return self.options.registries.clone(),
            Some(records) if !records.is_empty() => records.clone(),
            Some(_) => found.multicast.values().flatten().copied().collect(),
        };
        records.sort_by_key(|&(priority, at)| (priority, at.is_ipv6(), self.order.hash_one(at)));
        (records.iter().map(|(_, at)| Registry(at.to_string()))).collect()
    }

    /// Waits for the list to change.
    pub async fn changed(&self) {
        let _ = self.found.subscribe().changed().await;
    }

    /// Keeps the list current, for ever.
    pub async fn browse(&self, mdns: Option<&ServiceDaemon>) {
        tokio::join!(self.browse_unicast(), self.browse_multicast(mdns));
    }

    async fn browse_unicast(&self) {
        loop {
            let answer = timeout(DNS_TIMEOUT, self.look_up()).await;
            self.found.send_if_modified(|found| {
                let before = found.unicast.take();
                // A name server that is away takes no registry with it.
                let answer = answer.ok().and_then(Result::ok);
                found.unicast = Some(answer.or(before.clone()).unwrap_or_default());
                found.unicast != before
            });
            sleep(DNS_INTERVAL).await;
        }
    }

    async fn look_up(&self) -> Result<Record, NetError> {
        let (config, _) = hickory_resolver::system_conf::read_system_conf()?;
        let resolver = TokioResolver::builder_tokio()?.build()?;
        let ask = async |name: &Name, kind| match resolver.lookup(name.clone(), kind).await {
            Ok(lookup) => Ok(Vec::from_iter(
                lookup.answers().iter().map(|record| record.data.clone()),
            )),
            Err(cause) if cause.is_no_records_found() => Ok(Vec::new()),
            Err(cause) => Err(cause),
        };
        let mut records = Vec::new();
        for domain in config.search().iter().chain(config.domain()) {
            let service = Name::from_ascii(REGISTRY_SERVICE)?.append_domain(domain)?;
            let instances = ask(&service, RecordType::PTR).await?;
            for instance in instances.iter().take(MAX_REGISTRIES) {
                let RData::PTR(instance) = instance else {
                    continue;
                };
                let (mut pairs, mut targets) = (Vec::new(), Vec::new());
                let texts = ask(instance, RecordType::TXT).await?;
                for data in texts
                    .into_iter()
                    .chain(ask(instance, RecordType::SRV).await?)
                {
                    match data {
                        RData::TXT(text) => pairs.extend(text.txt_data),
                        RData::SRV(target) => targets.push(target),
                        _ => {}
                    }
                }
                let text = |key: &str| {
                    let mut pairs = pairs.iter().flat_map(|pair| str::from_utf8(pair));
                    pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
                };
                for target in targets {
                    if let Ok(addresses) = resolver.lookup_ip(target.target).await {
                        records.extend(self.suitable(text, addresses.iter(), target.port));
                    }
                }
            }
            if !records.is_empty() {
                break;
            }
        }
        records.sort();
        Ok(records)
    }

    async fn browse_multicast(&self, mdns: Option<&ServiceDaemon>) -> Option<()> {
        let events = mdns?.browse(&format!("{REGISTRY_SERVICE}.local.")).ok()?;
        loop {
            let (name, record) = match events.recv_async().await.ok()? {
                ServiceEvent::ServiceResolved(service) => {
                    let addresses = service.addresses.iter().map(|ip| ip.to_ip_addr());
                    let text = |key: &str| service.get_property_val_str(key);
                    let record = self.suitable(text, addresses, service.port);
                    (service.fullname, record)
                }
                ServiceEvent::ServiceRemoved(_, name) => (name, Vec::new()),
                _ => continue,
            };
            self.found.send_if_modified(|found| {
                let before = found.multicast.remove(&name).unwrap_or_default();
                let is_new = before != record;
                if !record.is_empty() && found.multicast.len() < MAX_REGISTRIES {
                    found.multicast.insert(name, record);
                }
                is_new
            });
        }
    }

    /// Anyone can announce a registry, so only one that could read the Node API is told its content.
    fn suitable<'a>(
        &self,
        text: impl Fn(&str) -> Option<&'a str>,
        addresses: impl Iterator<Item = IpAddr>,
        port: u16,
    ) -> Record {
        let mut versions = text("api_ver").unwrap_or_default().split(',');
        if !versions.any(|version| version.trim() == NODE_VERSION)
            || text("api_proto") != Some("http")
            || text("api_auth") == Some("true")
        {
            return Vec::new();
        }
        let (mut admitted, others): (Vec<_>, Vec<_>) =
            (addresses.filter(|&ip| is_routable(ip))).partition(|&ip| self.options.admits(ip));
        if let ([], [other, ..]) = (&admitted[..], &others[..]) {
            let why = "it is in no network of --nmos-allow";
            (self.log).warn(format!("ignoring the NMOS registry at {other}: {why}"));
        }
        admitted.sort();
        let priority = text("pri").and_then(|number| number.parse().ok());
        let record = |ip| (priority.unwrap_or(u32::MAX), SocketAddr::new(ip, port));
        admitted.into_iter().map(record).collect()
    }
}

/// Whether the address means something to another host without an interface's name.
pub(crate) fn is_routable(address: IpAddr) -> bool {
    let needs_scope = matches!(address, IpAddr::V6(ip) if ip.is_unicast_link_local());
    !address.is_loopback() && !needs_scope
}

/// Multicast DNS on the interfaces that `address` covers. Without it, named registries still work.
pub(crate) fn start_mdns(address: IpAddr) -> Option<ServiceDaemon> {
    let start = || {
        let mdns = ServiceDaemon::new()?;
        mdns.disable_interface(IfKind::All)?;
        mdns.enable_interface(match address {
            _ if !address.is_unspecified() => IfKind::Addr(address),
            IpAddr::V4(_) => IfKind::IPv4,
            IpAddr::V6(_) => IfKind::All,
        })?;
        mdns.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
        Ok::<_, mdns_sd::Error>(mdns)
    };
    (start().inspect_err(|cause| tracing::warn!("NMOS has no multicast DNS: {cause}"))).ok()
}

/// The peer-to-peer announcement.
pub(crate) struct Announcement<'a> {
    mdns: Option<&'a ServiceDaemon>,
    name: String,
    address: SocketAddr,
    counters: [u8; 6],
    counted: Arc<Resources>,
    pub is_out: bool,
}

impl<'a> Announcement<'a> {
    pub fn new(
        mdns: Option<&'a ServiceDaemon>,
        node_id: &str,
        address: SocketAddr,
        resources: Arc<Resources>,
    ) -> Self {
        Self {
            mdns,
            name: format!("grainline-{node_id}"),
            address,
            counters: [0; 6],
            counted: resources,
            is_out: false,
        }
    }

    /// Announces the node, with a count of the changes to each collection.
    pub fn update(&mut self, resources: Arc<Resources>) {
        let before = self.counters;
        for (counter, kind) in self.counters.iter_mut().zip(Kind::ALL) {
            let versions = |all| of_kind(all, kind).map(|(_, resource)| &resource["version"]);
            if versions(&resources).ne(versions(&self.counted)) {
                *counter = counter.wrapping_add(1);
            }
        }
        self.counted = resources;
        if let Some(mdns) = self
            .mdns
            .filter(|_| !self.is_out || self.counters != before)
        {
            self.is_out = true;
            if let Err(cause) = self.service().and_then(|service| mdns.register(service)) {
                tracing::warn!("cannot announce the NMOS node: {cause}");
            }
        }
    }

    fn service(&self) -> mdns_sd::Result<ServiceInfo> {
        let fixed = [
            ("api_ver", NODE_VERSION),
            ("api_proto", "http"),
            ("api_auth", "false"),
        ];
        let mut text = Vec::from(fixed.map(|(key, value)| (key, value.to_owned())));
        text.extend(
            COUNTERS
                .into_iter()
                .zip(self.counters.map(|n| n.to_string())),
        );
        let (host, port) = (format!("{}.local.", self.name), self.address.port());
        let own = Vec::from_iter(Some(self.address.ip()).filter(|ip| !ip.is_unspecified()));
        let mut service =
            ServiceInfo::new(NODE_SERVICE, &self.name, &host, &own[..], port, &text[..])?;
        // The name holds a UUID, and a probe would delay each change by most of a second.
        service.set_requires_probe(false);
        Ok(match own.is_empty() {
            true => service.enable_addr_auto(),
            false => service,
        })
    }

    pub async fn withdraw(&mut self) {
        if std::mem::take(&mut self.is_out)
            && let Some(mdns) = self.mdns
            && let Ok(done) = mdns.unregister(&format!("{}.{NODE_SERVICE}", self.name))
        {
            let _ = timeout(Duration::from_secs(1), done.recv_async()).await;
        }
    }
}
