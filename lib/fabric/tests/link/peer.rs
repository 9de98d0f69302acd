//! A link's other end, in a child process.

use std::sync::Arc;
use std::{env, io};

use grainline::{Definition, Domain, GrainReader, GrainWriter, Payload, Writer, WriterOptions};
use grainline_fabric::*;
use grainline_test_support::{Process, eventually, role, role_command};
use serde::{Deserialize, Serialize};

use crate::rig::*;

/// A backend's name and a device's ordinal, or `None` for the host.
pub type Memory<'a> = Option<(&'a str, u32)>;

pub fn ring_in(memory: Memory<'_>, depth: u32) -> WriterOptions {
    slots(depth).payload(memory.map_or_else(Payload::host, |(backend, device)| {
        Payload::named(backend).unwrap().on_device(device)
    }))
}

/// What the child is to do.
#[derive(Serialize, Deserialize)]
pub struct Peer {
    domain: String,
    definitions: Vec<String>,
    pub hmem: Hmem,
    /// For a receiver, which prints its invitation.
    pub provider: Transport,
    pub memory: Option<(String, u32)>,
    /// For a sender.
    invitation: Option<Invitation>,
}

/// A sender here, linked to a receiver in a child.
pub struct Push {
    pub sender: Sender,
    pub events: Events,
}

impl Peer {
    pub fn new(host: &Host, definitions: &[&Definition]) -> Self {
        Self {
            domain: host.domain.path().to_str().unwrap().into(),
            definitions: definitions
                .iter()
                .map(|definition| definition.json().to_owned())
                .collect(),
            hmem: Hmem::Prefer,
            provider: Provider::Tcp.into(),
            memory: None,
            invitation: None,
        }
    }

    pub fn on(self, options: &LinkOptions) -> Self {
        Self {
            provider: options.transport(),
            ..self
        }
    }

    /// Starts a child that sends the flows.
    pub fn send(self, invitation: Invitation) -> Process {
        Self {
            invitation: Some(invitation),
            ..self
        }
        .spawn()
    }

    /// Starts a child that makes replicas of the flows, and connects to it.
    pub fn receive(self) -> (Process, Push) {
        let mut child = self.spawn();
        let line = child.wait_for_stdout("invitation ");
        let invitation = serde_json::from_str(line.split_once("invitation ").unwrap().1).unwrap();
        let (options, events) = Events::of(&patient().hmem(self.hmem));
        (
            child,
            Push {
                sender: Sender::connect(&options, &invitation).unwrap(),
                events,
            },
        )
    }

    fn spawn(&self) -> Process {
        let mut command = role_command("peer", serde_json::to_string(self).unwrap());
        // scripts/checks/libfabric-2 has the two ends use different releases.
        if let Some(library) = env::var_os("GRAINLINE_TEST_PEER_LIBFABRIC") {
            command.env("GRAINLINE_LIBFABRIC", library);
        }
        // Slow copies show a commit that does not wait for them.
        Process::spawn_with_stdin(command.env("GRAINLINE_TEST_DELAY_US", "300"))
    }
}

/// In a child, plays its end until its input closes.
pub fn play_if_child() -> bool {
    let Some(part) = role("peer") else {
        return false;
    };
    let peer: Peer = serde_json::from_str(&part).unwrap();
    let domain = Domain::open(&peer.domain).unwrap();
    let definitions = peer
        .definitions
        .iter()
        .map(|text| Definition::parse(text).unwrap());
    let options = patient().hmem(peer.hmem);
    if let Some(invitation) = &peer.invitation {
        let sender = Sender::connect(&options, invitation).unwrap();
        let add = |definition: Definition| {
            sender
                .add(domain.reader(definition.id()).unwrap(), SendOptions::new())
                .unwrap()
        };
        let _flows: Vec<_> = definitions.map(add).collect();
        println!("connecting");
        io::stdin().lines().count();
    } else {
        let options = options.provider(peer.provider);
        let ring = ring_in(
            peer.memory
                .as_ref()
                .map(|(backend, device)| (backend.as_str(), *device)),
            8,
        );
        let (receiver, invitation) =
            Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        let add = |definition| {
            receiver
                .add(
                    domain.writer(&definition, &ring).unwrap(),
                    ReceiveOptions::new(),
                )
                .unwrap()
        };
        let _flows: Vec<_> = definitions.map(add).collect();
        println!("invitation {}", serde_json::to_string(&invitation).unwrap());
        io::stdin().lines().count();
    }
    true
}

/// A source and its replica, both owned by the test.
pub struct Flow {
    pub definition: Definition,
    pub writer: GrainWriter,
    pub replica: Arc<Writer>,
    pub reader: GrainReader,
    /// The sender's policy.
    pub hmem: Hmem,
    pub source: Host,
    pub target: Host,
}

/// A receiver here, linked to a sender in a child.
pub struct Pull {
    pub sender: Process,
    pub receiver: Receiver,
    pub incoming: Incoming,
    pub events: Events,
}

impl Flow {
    pub fn new(definition: Definition) -> Self {
        Self::between(definition, &slots(8), &slots(8))
    }

    pub fn between(
        definition: Definition,
        source_ring: &WriterOptions,
        target_ring: &WriterOptions,
    ) -> Self {
        let (source, target) = (Host::new(), Host::new());
        let writer = source
            .domain
            .grain_writer(&definition, source_ring)
            .unwrap();
        let replica = Arc::new(target.domain.writer(&definition, target_ring).unwrap());
        let reader = target.domain.grain_reader(definition.id()).unwrap();
        Self {
            definition,
            writer,
            replica,
            reader,
            hmem: Hmem::Prefer,
            source,
            target,
        }
    }

    /// The child also offers `others`.
    pub fn pull(&self, options: &LinkOptions, others: &[&Definition]) -> Pull {
        let (options, events) = Events::of(options);
        let (receiver, invitation) =
            Receiver::listen(&options, &Offer::new(&options).unwrap()).unwrap();
        let mut sender = Peer {
            hmem: self.hmem,
            ..Peer::new(&self.source, &[&[&self.definition], others].concat())
        }
        .send(invitation);
        let incoming = receiver
            .add(self.replica.clone(), ReceiveOptions::new())
            .unwrap();
        sender.wait_for_stdout("connecting");
        eventually("the flow to start", || {
            incoming.status().state != FlowState::Waiting
        });
        assert_eq!(incoming.status().state, FlowState::Flowing);
        Pull {
            sender,
            receiver,
            incoming,
            events,
        }
    }
}
