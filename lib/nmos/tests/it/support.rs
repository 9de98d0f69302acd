//! A node with NMOS, a camera, and a controller's side of HTTP.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::{Definition, Domain, FlowId, GrainReader, Interrupt, Rate, WriterOptions, time};
use grainline_mirror::ApiOptions;
use grainline_nmos::{Nmos, NmosOptions};
use grainline_node::Node;
use grainline_test_support::{DEADLINE, TempDomain, eventually, eventually_some, pattern};
use serde_json::{Value, json};

pub const RATE: Rate = Rate::hz(50);
pub const NODE: &str = "/x-nmos/node/v1.3";
pub const CONNECTION: &str = "/x-nmos/connection/v1.2";

pub fn video(label: &str) -> Definition {
    Definition::video(48, 2, RATE).label(label).build().unwrap()
}

pub fn loopback() -> NmosOptions {
    NmosOptions::new("127.0.0.1:0")
}

/// One host. Its fields are dropped in order.
pub struct Site {
    pub nmos: Option<Nmos>,
    node: Option<Node>,
    pub domain: Domain,
    pub state: tempfile::TempDir,
    _directory: TempDomain,
}

impl Site {
    pub fn new(options: NmosOptions) -> Self {
        Self::with_peer(options, None)
    }

    pub fn with_peer(options: NmosOptions, peer: Option<&Self>) -> Self {
        let directory = TempDomain::with_history(Duration::from_secs(4));
        let mut site = Self {
            nmos: None,
            node: None,
            domain: Domain::open(&directory).unwrap(),
            state: tempfile::tempdir().unwrap(),
            _directory: directory,
        };
        site.restart(options, peer);
        site
    }

    pub fn restart(&mut self, options: NmosOptions, peer: Option<&Self>) {
        (self.nmos, self.node) = (None, None);
        let node = Node::builder(self.domain.clone())
            .api(ApiOptions::new("127.0.0.1:0").no_auth())
            .routes_file(self.state.path().join("routes.json"));
        let node = (peer.iter()).fold(node, |node, peer| node.peer(peer.node().address().into()));
        self.node = Some(node.start().unwrap());
        self.start_nmos(options).unwrap();
    }

    pub fn start_nmos(&mut self, options: NmosOptions) -> Result<(), grainline_nmos::Error> {
        self.nmos = None;
        let file = self.state.path().join("nmos.json");
        self.nmos = Some(Nmos::start(self.node(), file, options)?);
        Ok(())
    }

    pub fn node(&self) -> &Node {
        self.node.as_ref().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.nmos.as_ref().unwrap().address()
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> Answer {
        http(self.address(), method, path, &[], &body.to_string())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let answer = http(self.address(), "GET", path, &[], "");
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    /// Waits for the resource with this label.
    #[track_caller]
    pub fn resource(&self, collection: &str, label: &str) -> Value {
        eventually_some(label, || {
            let all = self.get(&format!("{NODE}/{collection}"));
            (all.as_array()?.iter().find(|one| one["label"] == label)).cloned()
        })
    }

    /// The path of a Sender or Receiver in the Connection API.
    #[track_caller]
    pub fn connection(&self, collection: &str, label: &str) -> String {
        let id = &self.resource(collection, label)["id"];
        format!("{CONNECTION}/single/{collection}/{}", id.as_str().unwrap())
    }

    /// Makes a destination, and gives its flow and its path.
    pub fn receiver(&self, label: &str) -> (FlowId, String) {
        let definition = video(label);
        self.node().client().create(&definition).unwrap();
        (definition.id(), self.connection("receivers", label))
    }

    pub fn patch(&self, connection: &str, body: &Value) -> Answer {
        self.request("PATCH", &format!("{connection}/staged"), body)
    }

    /// Waits until the camera fills the flow, and gives a reader of it.
    #[track_caller]
    pub fn wait_for_camera(&self, flow: FlowId, camera: u64) -> GrainReader {
        let (reader, now) = (
            self.domain.grain_reader(flow).unwrap(),
            RATE.current_index(),
        );
        eventually("the camera's frames", || {
            (reader.head())
                .is_some_and(|head| head > now && camera_at(&reader, head) == Some(camera))
        });
        reader
    }
}

/// Which of the cameras made the whole of a grain.
pub fn camera_at(reader: &GrainReader, index: u64) -> Option<u64> {
    let grain = reader.get(index, DEADLINE).ok()?.to_vec().ok()?;
    (1..=2).find(|&camera| pattern::check(&grain, camera, index).is_ok())
}

pub fn take(flow: FlowId) -> Value {
    json!({
        "master_enable": true,
        "transport_params": [{ "mxl_flow_id": flow, "mxl_domain_id": "auto" }],
        "activation": { "mode": "activate_immediate" },
    })
}

pub fn enable(is_enabled: bool) -> Value {
    json!({ "master_enable": is_enabled, "activation": { "mode": "activate_immediate" } })
}

/// Writes every index in real time, with a pattern of its own.
pub struct Camera {
    pub id: FlowId,
    stop: Interrupt,
    thread: Option<JoinHandle<()>>,
}

impl Camera {
    pub fn start(site: &Site, number: u64) -> Self {
        Self::with(site, &video(&format!("Camera {number}")), number)
    }

    pub fn with(site: &Site, definition: &Definition, number: u64) -> Self {
        let writer = site.domain.grain_writer(definition, &WriterOptions::new());
        let (writer, stop) = (writer.unwrap(), Interrupt::new());
        let stopped = stop.clone();
        let write = move || {
            for index in (RATE.current_index()..).take_while(|_| !stopped.is_raised()) {
                time::sleep_until(RATE.time_of(index));
                let grain = pattern::bytes(writer.layout().grain_size, number, index);
                writer.write(index, &grain).unwrap();
            }
        };
        let thread = Some(std::thread::spawn(write));
        site.resource("senders", definition.label());
        Self {
            id: definition.id(),
            stop,
            thread,
        }
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        self.stop.raise();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: Value,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        (self.head.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }
}

pub fn http(to: SocketAddr, method: &str, path: &str, headers: &[&str], body: &str) -> Answer {
    let mut head = format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n");
    if !headers.iter().any(|line| line.starts_with("Host:")) {
        head += &format!("Host: {to}\r\n");
    }
    head.extend(headers.iter().flat_map(|line| [line, "\r\n"]));
    let mut stream = TcpStream::connect(to).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let request = format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
    // A refusal may come, and the connection be reset, before all of the request has gone.
    let (mut answer, _) = (Vec::new(), stream.write_all(request.as_bytes()));
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").expect("an answer");
    Answer {
        status: head[9..12].parse().unwrap(),
        head: head.into(),
        body: serde_json::from_str(body).unwrap(),
    }
}
