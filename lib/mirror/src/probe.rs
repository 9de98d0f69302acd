//! Tries each way of carrying media from a running server, with a short transfer of known bytes.
//!
//! The server makes a test flow in a domain of its own, and serves that like any other.

use std::error::Error;
use std::time::{Duration, Instant};

use grainline::payload::Backend;
use grainline::{Definition, Domain, FlowId, Payload, Rate, Writer, WriterOptions};
use grainline_fabric::{FlowState, Provider, ReceiveOptions, Transport, survey};
use grainline_session::{Dialer, TlsTrust, Token};
use serde::Serialize;
use tempfile::TempDir;

use crate::messages::Subscription;
use crate::pull::Client;
use crate::{Result, Selection, Source};

const GRAINS: u64 = 96;
const GRAIN_BYTES: usize = 256 << 10;
/// Room for the slots that a receiver lends ahead.
const SLOTS: u32 = GRAINS as u32 + 20;
/// A transfer competes with live flows, so it lasts less than their rings can make up for.
const LONGEST_TRANSFER: Duration = Duration::from_millis(100);
/// Lets live flows catch up between two transfers.
const PAUSE: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(3);
const HOST: &str = "host";
const NO_DEVICE: &str = "no such payload here";

/// What one combination of provider, adapter and payloads did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// What carried the media.
    pub provider: Transport,
    /// The adapter at this end, for an RDMA provider.
    pub adapter: Option<String>,
    /// Where the grains lived at the server: `host`, or a backend's name.
    pub from: String,
    /// Where they lived here.
    pub to: String,
    /// The way between the ring and the wire at the server.
    pub peer_path: Option<String>,
    /// The same here.
    pub path: Option<String>,
    /// The rate, if it worked. So short a transfer understates a long or very fast path.
    pub bits_per_second: Option<u64>,
    /// Why it did not work.
    pub cause: Option<String>,
    /// What to do about a failure, or about a slower path than the hardware allows.
    pub remedy: Option<&'static str>,
}

/// Tries the stream and each provider and adapter of this host against the server at `source`:
/// between host memory, and to and from the first device of `backend` at each end that has one.
///
/// # Errors
/// If the server cannot be reached, or refuses the token.
pub fn probe(
    source: &Source,
    token: Option<Token>,
    trust: Option<TlsTrust>,
    backend: &str,
) -> Result<Vec<Trial>> {
    let dialer = source.dialer(token, trust)?;
    let mut client = client(dialer.timeout(TIMEOUT));
    let first = (client.dial(&mut || Ok(())))
        .map_err(|cause| crate::Error::Config(format!("cannot reach {source}: {cause}")))?;
    client.dialer = client.dialer.pinned(first.peer);
    let carriers = carriers(first.local.ip() == first.peer.ip());
    drop(first);

    let has_device = payload(backend).is_ok();
    let mut payloads = vec![(HOST, HOST), (backend, HOST)];
    payloads.extend(
        [(HOST, backend), (backend, backend)]
            .iter()
            .filter(|_| has_device),
    );
    let (mut trials, mut server_has_device) = (Vec::new(), true);
    for (provider, adapter) in carriers {
        for &(from, to) in &payloads {
            if from != HOST && !server_has_device {
                continue;
            }
            let mut trial = Trial {
                provider,
                adapter: adapter.clone(),
                from: from.into(),
                to: to.into(),
                ..Trial::default()
            };
            trial.cause = trial.run(&mut client).err().map(|cause| cause.to_string());
            if (trial.cause.as_ref()).is_some_and(|cause| cause.contains(NO_DEVICE)) {
                server_has_device = false;
                continue;
            }
            trial.remedy = trial.find_remedy();
            let carries_nothing = trial.cause.is_some() && (from, to) == (HOST, HOST);
            trials.push(trial);
            if carries_nothing {
                break;
            }
            std::thread::sleep(PAUSE);
        }
    }
    Ok(trials)
}

fn client(dialer: Dialer) -> Client {
    Client {
        dialer,
        subscription: Subscription {
            selection: Selection::all(),
            timeout: TIMEOUT,
            ..Subscription::default()
        },
        link: grainline_fabric::LinkOptions::new(),
        advertised: None,
        identity: String::new(),
    }
}

/// The stream, then each provider of this host, with each adapter if it is an RDMA provider.
fn carriers(is_one_host: bool) -> Vec<(Transport, Option<String>)> {
    let mut carriers = vec![(Transport::Stream, None)];
    let interfaces = survey(None).map(|survey| survey.interfaces);
    for interface in interfaces.unwrap_or_default() {
        let adapter = match interface.provider {
            Provider::Shm if !is_one_host => continue,
            Provider::Tcp | Provider::Shm => None,
            _ => Some(interface.name),
        };
        let carrier = (interface.provider.into(), adapter);
        if !carriers.contains(&carrier) {
            carriers.push(carrier);
        }
    }
    carriers
}

impl Trial {
    fn run(&mut self, client: &mut Client) -> Result<(), Box<dyn Error>> {
        let replica = TestFlow::new(&self.to)?;
        let reader = replica.domain.grain_reader(replica.writer.id())?;
        let media = &mut client.subscription.media;
        media.transport = Some(self.provider);
        media.interfaces = self.adapter.iter().cloned().collect();
        client.link = media.link_options();
        client.subscription.probe = Some(self.from.clone());
        let link = client.subscribe(client.dial(&mut || Ok(()))?, &mut || Ok(()))?;

        let options = ReceiveOptions::new().from_oldest();
        let incoming = link.receiver.add(replica.writer.clone(), options)?;
        let asked = Instant::now();
        let mut began = None;
        let flow = loop {
            let flow = incoming.status();
            if let FlowState::Ended(why) = &flow.state {
                return Err(crate::status::printable(&why.to_string()).into());
            } else if flow.grains == 0 && asked.elapsed() > TIMEOUT {
                return Err("it connects, but no media arrives".into());
            } else if flow.state != FlowState::Waiting {
                let time = began.get_or_insert_with(Instant::now).elapsed();
                if flow.grains == GRAINS || (flow.grains > 0 && time > LONGEST_TRANSFER) {
                    let seconds = time.as_secs_f64().max(1e-4);
                    self.bits_per_second = Some((flow.bytes as f64 * 8.0 / seconds) as u64);
                    break flow;
                }
            }
            std::thread::sleep(Duration::from_micros(100));
        };
        drop(link);
        [self.path, self.peer_path] =
            [flow.path, flow.peer_path].map(|path| path.map(|path| path.to_string()));

        let arrived = (1..=GRAINS).filter_map(|index| {
            let bytes = reader.try_get(index).ok()?.to_vec().ok()?;
            Some(bytes == pattern(index))
        });
        if arrived.filter(|&is_right| is_right).count() < flow.grains as usize {
            self.bits_per_second = None;
            return Err("wrong bytes arrived".into());
        }
        Ok(())
    }

    fn find_remedy(&self) -> Option<&'static str> {
        let is_rdma = self.adapter.is_some();
        let Some(cause) = self.cause.as_deref().map(str::to_lowercase) else {
            let paths = [&self.path, &self.peer_path];
            let takes = |name| paths.iter().any(|path| path.as_deref() == Some(name));
            return match () {
                () if is_rdma && takes("pinned-staging") => Some(GPU_DIRECT),
                () if is_rdma && takes("host-bounce") => Some(HOST_RING),
                () => None,
            };
        };
        let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        Some(if says(&["--provider", "in common", "finds no"]) {
            "the server lacks or rules out this provider: see its --provider, and run `grainline doctor` there"
        } else if says(&["allocate memory", "locked memory"]) {
            "raise the limit on locked memory at both ends: `ulimit -l unlimited`, LimitMEMLOCK=infinity or CAP_IPC_LOCK"
        } else if says(&["no space", "bytes needed"]) {
            "the test needs 32 MB free in /dev/shm at each end"
        } else if (self.from.as_str(), self.to.as_str()) != (HOST, HOST) && is_rdma {
            GPU_DIRECT
        } else if is_rdma {
            "check that the adapters reach each other, that both and every switch have the same MTU, and that `cma_roce_tos` sets the network's lossless traffic class (often 106); on EFA, that the security group allows all traffic to itself"
        } else if self.provider == Provider::Tcp {
            "the server must be able to connect to this host: open a port, and give `pull` --ports, and behind address translation --advertise"
        } else {
            "run `grainline doctor` at both ends, and check the path's MTU"
        })
    }
}

const GPU_DIRECT: &str = "for GPUDirect, use a libfabric built with --with-cuda, and load \
    nvidia-peermem or use the open kernel driver (dma-buf)";
const HOST_RING: &str = "a ring could not be registered: raise the limit on locked memory; older \
    kernels cannot register a reader's read-only mapping";

/// A flow in a temporary domain.
pub(crate) struct TestFlow {
    writer: std::sync::Arc<Writer>,
    pub domain: Domain,
    _directory: TempDir,
}

impl TestFlow {
    fn new(payload_name: &str) -> Result<Self, Box<dyn Error>> {
        let options = WriterOptions::new().payload(payload(payload_name)?);
        let mut folder = tempfile::Builder::new();
        let directory = folder.prefix(".grainline-probe").tempdir_in("/dev/shm")?;
        let domain = Domain::open(directory.path())?;
        let definition = Definition::opaque(GRAIN_BYTES, Rate::hz(50));
        let definition = definition.id(FlowId::from_name("probe")).build()?;
        Ok(Self {
            writer: domain.writer(&definition, &options.slots(SLOTS))?.into(),
            domain,
            _directory: directory,
        })
    }

    /// The server's, with every grain written.
    pub fn filled(payload_name: &str) -> Result<Self, Box<dyn Error>> {
        let flow = Self::new(payload_name)?;
        if let Writer::Grains(writer) = &*flow.writer {
            (1..=GRAINS).try_for_each(|index| writer.write(index, &pattern(index)))?;
        }
        Ok(flow)
    }
}

fn payload(name: &str) -> Result<Payload, Box<dyn Error>> {
    if name == HOST {
        return Ok(Payload::host());
    }
    let device = Backend::load(name).and_then(|backend| backend.device(0));
    device.map_err(|_| NO_DEVICE)?;
    Ok(Payload::named(name)?)
}

/// Each word differs from every other of the flow.
fn pattern(index: u64) -> Vec<u8> {
    let mut bytes = vec![0; GRAIN_BYTES];
    for (word, at) in bytes.as_chunks_mut().0.iter_mut().zip(index << 32..) {
        *word = at.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    }
    bytes
}
