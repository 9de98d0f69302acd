//! Registries that come, fail and forget, and working without one.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use grainline_nmos::NmosOptions;
use grainline_test_support::network::Host;
use grainline_test_support::{DEADLINE, eventually};
use mdns_sd::{ServiceDaemon, ServiceEvent, ServiceInfo};
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

#[derive(Default)]
struct Records {
    is_down: bool,
    /// By id.
    resources: BTreeMap<String, Value>,
    /// Each as its method, the first part of its path or its resource's type, and the status.
    requests: Vec<String>,
}

/// Like a real one, it takes nothing before its parents, and drops everything with the node.
struct Registry {
    address: SocketAddr,
    records: Arc<Mutex<Records>>,
}

impl Registry {
    fn start(address: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let (address, records) = (listener.local_addr().unwrap(), Arc::<Mutex<_>>::default());
        let shared = records.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                Self::answer(&stream.unwrap(), &shared);
            }
        });
        Self { address, records }
    }

    fn answer(mut stream: &TcpStream, records: &Mutex<Records>) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "))?;
        let body = reader.take(length.parse().ok()?);
        let body: Value = serde_json::from_reader(body).unwrap_or_default();
        let (method, path) = head[0].strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        let path = Vec::from_iter(path.strip_prefix("/x-nmos/registration/v1.3/")?.split('/'));
        let (records, data) = (&mut *records.lock(), &body["data"]);
        let all = &mut records.resources;
        let parents = ["node_id", "device_id", "source_id", "flow_id"];
        let mut parents = parents.iter().filter_map(|key| data[key].as_str());
        let status = match (method, &path[..]) {
            _ if records.is_down => 503,
            ("GET", [""]) => 200,
            ("POST", ["health", "nodes", id]) if all.contains_key(*id) => 200,
            ("POST", ["resource"]) if !parents.all(|id| all.contains_key(id)) => 400,
            ("POST", ["resource"]) => {
                (all.insert(data["id"].as_str()?.into(), data.clone())).map_or(201, |_| 200)
            }
            ("DELETE", ["resource", kind, id]) if all.remove(*id).is_some() => {
                all.retain(|_, _| *kind != "nodes");
                204
            }
            _ => 404,
        };
        let what = body["type"].as_str().unwrap_or(path[0]);
        records.requests.push(format!("{method} {what} {status}"));
        write!(stream, "HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n").ok()
    }

    #[track_caller]
    fn wait_until_it_has_all_of(&self, site: &Site) {
        eventually("the registry to match the Node API", || {
            let mut all = vec![site.get(&format!("{NODE}/self"))];
            for name in ["devices", "sources", "flows", "senders", "receivers"] {
                all.append(site.get(&format!("{NODE}/{name}")).as_array_mut().unwrap());
            }
            all.sort_by_key(|resource| resource["id"].to_string());
            self.records.lock().resources.values().eq(&all)
        });
    }
}

fn naming(registries: &[&Registry]) -> NmosOptions {
    let mut options = loopback();
    let name = |registry: &&Registry| registry.address.to_string().parse().unwrap();
    options.registries = registries.iter().map(name).collect();
    options
}

#[test]
fn the_registry_follows_each_change_and_the_next_takes_over() {
    let [first, second] = [(); 2].map(|()| Registry::start("127.0.0.1:0"));
    let mut site = Site::new(naming(&[&first, &second]));
    let camera = Camera::start(&site, 1);
    let (_, path) = site.receiver("Monitor");
    site.patch(&path, &take(camera.id)).expect(200);
    first.wait_until_it_has_all_of(&site);
    drop(camera);
    eventually("the Sender to go", || {
        site.get(&format!("{NODE}/senders"))[1].is_null()
    });
    first.wait_until_it_has_all_of(&site);
    assert!(second.records.lock().requests.is_empty());

    first.records.lock().is_down = true;
    site.patch(&path, &enable(false)).expect(200);
    second.wait_until_it_has_all_of(&site);
    site.nmos = None;
    let records = second.records.lock();
    assert_eq!(records.requests[..2], ["POST health 404", "POST node 201"]);
    assert!(records.resources.is_empty(), "{:?}", records.requests);
}

#[test]
fn what_an_earlier_run_left_in_the_registry_is_removed() {
    let registry = Registry::start("127.0.0.1:0");
    let mut site = Site::new(loopback());
    let node = site.get(&format!("{NODE}/self"));
    let left = [
        (node["id"].as_str().unwrap().into(), node.clone()),
        ("stale".into(), node),
    ];
    registry.records.lock().resources.extend(left);
    site.start_nmos(naming(&[&registry])).unwrap();
    registry.wait_until_it_has_all_of(&site);
}

#[test]
#[ignore = "needs root"]
fn needs_root_it_is_announced_until_it_finds_a_registry() {
    let [host, controller] = Host::pair();
    let mut options = NmosOptions::new("0.0.0.0:8080");
    options.allow = vec!["10.9.0.2".parse().unwrap()];
    let site = host.run(|| Site::new(options));
    let mdns = controller.run(ServiceDaemon::new).unwrap();
    let events = mdns.browse("_nmos-node._tcp.local.").unwrap();
    let events = || std::iter::from_fn(|| Some(events.recv_timeout(DEADLINE).unwrap()));
    let senders_count = |event| match event {
        ServiceEvent::ServiceResolved(node) => {
            assert_eq!(
                Vec::from_iter(node.get_addresses_v4()),
                [[10, 9, 0, 1].into()] as [std::net::Ipv4Addr; 1]
            );
            Some(node.get_property_val_str("ver_snd")?.to_owned())
        }
        _ => None,
    };
    assert_eq!(events().find_map(senders_count).unwrap(), "0");
    let _camera = host.run(|| Camera::start(&site, 1));
    assert_eq!(
        events()
            .filter_map(senders_count)
            .find(|count| count != "0")
            .unwrap(),
        "1"
    );

    let registry = controller.run(|| Registry::start("10.9.0.2:0"));
    let text = [
        ("api_ver", "v1.2,v1.3"),
        ("api_proto", "http"),
        ("pri", "10"),
    ];
    let (kind, port) = ("_nmos-register._tcp.local.", registry.address.port());
    let service = ServiceInfo::new(kind, "one", "one.local.", "10.9.0.2", port, &text[..]);
    mdns.register(service.unwrap()).unwrap();
    events().find(|event| matches!(event, ServiceEvent::ServiceRemoved(..)));
    host.run(|| registry.wait_until_it_has_all_of(&site));
    mdns.shutdown().unwrap();
}
