//! Starts and stops the NMOS node's two threads: one for the network, and one that follows the node.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::Interrupt;
use grainline::os::spawn_without_signals;
use grainline_node::Node;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::discovery::{Announcement, Registries, is_routable, start_mdns};
use crate::node_model::NodeModel;
use crate::registration::Registration;
use crate::saved_ids::SavedIds;
use crate::{Error, NmosOptions, http_server};

/// How often the node is looked at between requests.
const STEP: Duration = Duration::from_millis(50);
/// How often the host's addresses are, in steps.
const ADDRESS_STEPS: u32 = 100;

/// A running NMOS node. When it is dropped it leaves its registry, which takes at most two seconds.
#[derive(Debug)]
pub struct Nmos {
    address: SocketAddr,
    stop: Interrupt,
    stop_network: Option<oneshot::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Nmos {
    /// Serves `node`, and gives its domain a `domain_def.json` if it has none. `state_file` keeps
    /// the ids, so it belongs where it outlasts a reboot.
    pub fn start(node: &Node, state_file: PathBuf, options: NmosOptions) -> Result<Self, Error> {
        let options = Arc::new(options);
        let failed = |cause| Error::Io {
            address: options.listen.clone(),
            cause,
        };
        let wanted = Vec::from_iter(options.listen.to_socket_addrs().map_err(failed)?);
        let open = wanted
            .iter()
            .find(|at| !at.ip().to_canonical().is_loopback());
        if let Some(&open) = open.filter(|_| options.allow.is_empty() && !options.no_auth) {
            return Err(Error::Unguarded(open));
        }
        let listener = TcpListener::bind(&wanted[..]).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) });
        let listener = listener.map_err(failed)?;

        let store = SavedIds::open(state_file)?;
        let identity = store.identity(node.domain())?;
        let node_id = identity.node.to_string();
        let model = NodeModel::new(node.client(), identity, store, endpoints(address, &options));
        let model = Arc::new(Mutex::new(model));
        let (stop_network, stopped) = oneshot::channel();
        let mut nmos = Self {
            address,
            stop: Interrupt::new(),
            stop_network: Some(stop_network),
            threads: Vec::new(),
        };

        let (shared, settings, stop) = (model.clone(), options.clone(), nmos.stop.clone());
        let follow = move || {
            for step in (0..ADDRESS_STEPS).cycle() {
                if step == 0 {
                    shared.lock().set_endpoints(endpoints(address, &settings));
                }
                if shared.lock().refresh().is_err() || stop.sleep(STEP).is_err() {
                    break;
                }
            }
        };
        (nmos.threads).push(spawn_without_signals("nmos-follow", follow).map_err(failed)?);
        let settings = options.clone();
        let serve = move || {
            runtime.spawn(http_server::serve(
                listener,
                settings.clone(),
                model.clone(),
            ));
            runtime.block_on(register(&model, node_id, address, settings, stopped));
            // A registry's name may be in the middle of a look-up.
            runtime.shutdown_timeout(STEP);
        };
        (nmos.threads).push(spawn_without_signals("nmos", serve).map_err(failed)?);
        Ok(nmos)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether one of its threads has failed, or the node has stopped.
    pub fn is_finished(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for Nmos {
    fn drop(&mut self) {
        self.stop.raise();
        self.stop_network = None;
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

async fn register(
    model: &Mutex<NodeModel>,
    node_id: String,
    address: SocketAddr,
    options: Arc<NmosOptions>,
    stopped: oneshot::Receiver<()>,
) {
    // No other host could reach a node on loopback, so it neither asks nor announces.
    let is_reachable = !address.ip().to_canonical().is_loopback();
    let mdns = is_reachable.then(|| start_mdns(address.ip())).flatten();
    let resources = model.lock().subscribe();
    let first = resources.borrow().clone();
    let announcement = Announcement::new(mdns.as_ref(), &node_id, address, first);
    let mut registration = Registration::new(node_id, resources, announcement);
    let browses = is_reachable && options.registries.is_empty();
    let registries = Registries::new(options);
    tokio::select! {
        _ = registration.run(&registries) => {}
        () = registries.browse(mdns.as_ref()), if browses => {}
        _ = stopped => {}
    }
    registration.leave().await;
    drop(registration);
    let _ = mdns.map(|mdns| mdns.shutdown());
}

/// Where controllers reach the node, with the addresses in their own networks first.
fn endpoints(address: SocketAddr, options: &NmosOptions) -> Vec<SocketAddr> {
    if !address.ip().is_unspecified() {
        return vec![address];
    }
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|one| is_routable(one.ip()) && (address.is_ipv6() || one.ip().is_ipv4()));
    interfaces.sort_by_key(|one| {
        (
            !options.lists(one.ip()),
            !one.is_oper_up(),
            one.ip().is_ipv6(),
        )
    });
    let mut addresses = Vec::from_iter(interfaces.iter().map(|one| one.ip()));
    if addresses.is_empty() {
        addresses.push([127, 0, 0, 1].into());
    }
    (addresses.into_iter().map(|ip| (ip, address.port()).into())).collect()
}
