//! Making an exchange: ranks agree on what it does, make their flows, then open each other's.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::control_files::{Control, ControlFiles};
use super::flows::{Flows, watch_neighbours};
use super::memory::PrivateBuffer;
use super::processor::Streams;
use super::state::State;
use super::step_table::StepTable;
use super::transfers::Transfers;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::peers::{Peers, Setup};
use crate::plan::{PHASES, Routes, Source, plans};
use crate::selector::{Memory, prefers_host, select};
use crate::shared_file::SharedFile;
use crate::spec::{Operation, Spec};
use crate::stop_cause::StopKind;

/// Tells this process from others; a process id does not, across containers.
static PROCESS: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);

#[derive(Serialize, Deserialize)]
struct Proposal {
    request: String,
    device: Option<u128>,
    process: (u64, u32),
}

/// Makes an exchange among `members`. Every rank of the group calls this; the others get `None`.
pub(super) fn create(peers: &Arc<Peers>, spec: &Spec, members: &[usize]) -> Result<Option<State>> {
    let setup = &mut *peers.setup.lock();
    let number = setup.next_exchange();
    let (spec, config) = agree(peers, setup, number, spec, members)?;
    let state = build(peers, setup, &spec, config);
    // Once it is mapped, the file needs no name.
    let _ = std::fs::remove_file(control_path(peers, peers.settings.rank, number));
    // A flow that cannot be opened may belong to a rank that has just died.
    let state = state.map_err(|error| {
        let mut causes = members.iter().filter_map(|&rank| peers.cause(rank, true));
        (causes.find(|cause| cause.kind == StopKind::Lost)).map_or(error, Error::from)
    })?;
    if let Some(state) = &state {
        state.await_links().map_err(|error| state.fail(error))?;
    }
    Ok(state)
}

fn control_path(peers: &Peers, rank: usize, number: u64) -> PathBuf {
    (peers.settings.directory_of(rank)).join(format!("collective.{number}"))
}

fn agree(
    peers: &Peers,
    setup: &mut Setup,
    number: u64,
    spec: &Spec,
    members: &[usize],
) -> Result<(Spec, Option<Config>)> {
    let mut request = spec.fingerprint();
    if members.len() < peers.topology.size() {
        request += &format!(", among {members:?}");
    }
    let proposal = (spec.validate(members.len()))
        .and_then(|()| setup.links.offer(peers, spec.device))
        .map(|()| Proposal {
            request,
            device: spec.device.map(|device| device.uuid().as_u128()),
            process: (*PROCESS, std::process::id()),
        });
    let proposals = peers.round(setup, proposal)?;
    peers.require_same(&Vec::from_iter(proposals.iter().map(|p| &p.request)))?;

    let topology = peers.topology.subset(members);
    let mut memory = memory_of(members.iter().map(|&rank| &proposals[rank]));
    let (mut spec, callers_device) = (spec.clone(), spec.device);
    if prefers_host(&spec, members.len(), memory) {
        (spec.device, memory) = (None, Memory::Host);
    }
    let algorithm = select(&spec, &topology, memory);
    let largest = Layout::new(&spec, members.len(), spec.max_count)?;
    let routes = Routes::new(&plans(largest, &topology, algorithm), topology);
    watch_neighbours(peers, number, members, &routes);
    let me = members.iter().position(|&rank| rank == peers.settings.rank);
    let config = me.map(|me| Config {
        number,
        spec: spec.clone(),
        callers_device,
        algorithm,
        members: members.to_vec(),
        me,
        routes,
        through_host: false,
    });
    Ok((spec, config))
}

fn memory_of<'a>(proposals: impl Iterator<Item = &'a Proposal>) -> Memory {
    let mut users = HashMap::new();
    for proposal in proposals {
        let Some(device) = proposal.device else {
            return Memory::Host;
        };
        if *users.entry(device).or_insert(proposal.process) != proposal.process {
            return Memory::TimeSlicedDevice;
        }
    }
    Memory::Device
}

fn build(
    peers: &Arc<Peers>,
    setup: &mut Setup,
    spec: &Spec,
    config: Option<Config>,
) -> Result<Option<State>> {
    let made = config.map(|config| {
        let flows = Flows::create(peers, &config)?;
        let path = control_path(peers, config.rank(), config.number);
        let own = SharedFile::<Control>::create(&path, config.members.len() * PHASES)?;
        own.publish();
        for (source, _) in &flows.replicas {
            (setup.links).receiver(peers, config.members[source.rank])?;
        }
        Ok((config, flows, own))
    });
    let mut made = peers.all_or_none(setup, made.transpose())?;
    let open = |made: &mut Option<(Config, Flows, _)>| {
        (made.iter_mut()).try_for_each(|(config, flows, _)| flows.open(peers, config))
    };
    let mut opened = open(&mut made);
    // Launchers often show each rank only its own GPU, and not all GPUs of a node are peers.
    if spec.device.is_some() && peers.round(setup, Ok(opened.is_err()))?.contains(&true) {
        if let Err(error) = opened {
            tracing::info!("the exchange goes through host memory: {error}");
        }
        let remade = made.map(|(mut config, flows, own)| {
            drop(flows);
            config.through_host = true;
            Flows::create(peers, &config).map(|flows| (config, flows, own))
        });
        made = peers.all_or_none(setup, remade.transpose())?;
        opened = open(&mut made);
    }

    // If this rank fails now, the others must hear why, and not trip over its missing flows.
    let _held = made.as_ref().map(|(_, flows, _)| flows.hold());
    let state = made.map(|(config, flows, own)| {
        opened?;
        let path_of = |member| control_path(peers, config.members[member], config.number);
        let control = Arc::new(ControlFiles::open(&config, own, path_of)?);
        let me = config.me;
        let needs_identity = spec.operation == Operation::ExclusiveScan && me == 0;
        let streams = |device| Streams::new(device, spec.depth);
        Ok(State {
            executor: Mutex::default(),
            steps: Mutex::new(StepTable::new(spec.depth)),
            retired: 0.into(),
            free_below: Default::default(),
            timers: Mutex::default(),
            stores: Default::default(),
            failure: OnceLock::new(),
            transfers: Transfers::new(peers, &mut setup.links, &config, &flows, &control)?,
            gpu: config.callers_device.map(streams).transpose()?,
            identity: (needs_identity.then(|| PrivateBuffer::identity(spec))).transpose()?,
            publishers: Source::all(config.members.len())
                .map(|source| config.routes.publisher(source, me).unwrap_or(me))
                .collect(),
            flows,
            control,
            config,
            peers: Arc::clone(peers),
        })
    });
    peers.all_or_none(setup, state.transpose())
}
