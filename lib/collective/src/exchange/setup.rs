//! Making an exchange: ranks agree on the terms, make their flows, then open each other's.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use grainline_fabric::{Invitation, Offer};
use serde::{Deserialize, Serialize};

use super::board::{Board, Control};
use super::flows::Flows;
use super::ledger::Ledger;
use super::memory::{Gpu, Private};
use super::rank::{Engine, Rank};
use super::remote::{Ends, Remote};
use super::terms::Terms;
use crate::deadline::Deadline;
use crate::error::{Error, Result, printable};
use crate::peers::{Agenda, Ending, Links, Peers, agree};
use crate::plan::{PHASES, Source};
use crate::selector::{Memory, select};
use crate::shared::Shared;
use crate::spec::{Operation, Spec};

/// Tells this process from others; a process id does not, across containers.
static PROCESS: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);

#[derive(Serialize, Deserialize)]
struct Proposal {
    terms: String,
    device: Option<u128>,
    process: (u64, u32),
}

/// What a member has made before it opens what the others made.
struct Prepared {
    terms: Terms,
    flows: Flows,
    control: Shared<Control>,
    ends: Ends,
    /// By rank of the group.
    invitations: HashMap<usize, Invitation>,
}

/// Makes an exchange among `members`. Every rank of the group calls this; the others get `None`.
pub(super) fn create(peers: &Arc<Peers>, spec: &Spec, members: &[usize]) -> Result<Option<Rank>> {
    let agenda = &mut *peers.agenda();
    let number = agenda.exchanges;
    agenda.exchanges += 1;
    let endings = peers.mesh.as_ref().map(|mesh| mesh.endings(number));
    let rank = establish(peers, agenda, number, spec, members, endings);
    // Once it is mapped, the file needs no name.
    let _ = std::fs::remove_file(control_path(peers, peers.rank(), number));
    rank
}

fn control_path(peers: &Peers, rank: usize, number: u64) -> PathBuf {
    peers
        .node
        .directory(rank)
        .join(format!("collective.{number}"))
}

fn establish(
    peers: &Arc<Peers>,
    agenda: &mut Agenda,
    number: u64,
    spec: &Spec,
    members: &[usize],
    endings: Option<Arc<[Ending]>>,
) -> Result<Option<Rank>> {
    let me = members.iter().position(|&rank| rank == peers.rank());
    let topology = peers.topology.subset(members);
    let endings = endings.filter(|_| me.is_some() && topology.nodes().len() > 1);

    let mut offer = None;
    let proposal = spec.validate(members.len()).and_then(|()| {
        offer = endings.as_ref().map(|_| agenda.links.offer()).transpose()?;
        let among = if members.len() < peers.topology.size() {
            format!(", among {members:?}")
        } else {
            String::new()
        };
        let device = spec.device.map(|device| device.uuid().as_u128());
        Ok(Proposal {
            terms: spec.fingerprint() + &among,
            device,
            process: (*PROCESS, std::process::id()),
        })
    });
    let (proposals, offers): (Vec<Proposal>, Vec<_>) = peers
        .round(agenda, proposal, |_| offer.clone())?
        .into_iter()
        .unzip();
    agree(
        peers.rank(),
        proposals.iter().map(|proposal| proposal.terms.as_str()),
    )?;
    let algorithm = select(
        spec,
        &topology,
        memory_of(members.iter().map(|&rank| &proposals[rank])),
    );

    let routes = Terms::routes_for(spec, topology, algorithm)?;
    super::flows::inherit(peers, number, members, &routes);

    let mut prepared = None;
    let made = me.map_or(Ok(()), |me| {
        let terms = Terms {
            number,
            spec: spec.clone(),
            algorithm,
            members: members.to_vec(),
            me,
            routes,
        };
        prepared = Some(prepare(peers, &mut agenda.links, terms, &offers)?);
        Ok(())
    });
    let invitation = |rank| prepared.as_ref()?.invitations.get(&rank).cloned();
    let chosen = made.map(|()| format!("the {algorithm} algorithm"));
    let (choices, invitations): (Vec<String>, Vec<_>) =
        peers.round(agenda, chosen, invitation)?.into_iter().unzip();
    agree(peers.rank(), choices.iter().map(String::as_str))?;

    // If this rank fails now, the others must hear why, and not trip over its missing flows.
    let _held = prepared.as_ref().map(|prepared| prepared.flows.hold());
    let mut rank = None;
    let opened = prepared.map_or(Ok(()), |prepared| {
        rank = Some(open(
            peers,
            &mut agenda.links,
            prepared,
            &invitations,
            endings,
        )?);
        Ok(())
    });
    peers
        .round(agenda, opened, |_| None::<()>)
        .map_err(|error| first_cause(peers, members, error))?;
    if let Some(Rank {
        remote: Some(remote),
        ..
    }) = &rank
    {
        let paired = await_pairing(peers, members, remote);
        if let (Err(error), Some(rank)) = (paired, &rank) {
            return Err(rank.fail(error));
        }
    }
    Ok(rank)
}

/// A flow that cannot be opened may belong to a rank that has just died.
fn first_cause(peers: &Peers, members: &[usize], error: Error) -> Error {
    let mut fates = members.iter().filter_map(|&rank| peers.fate(rank, true));
    fates
        .find(|cause| cause.kind == crate::cause::Kind::Lost)
        .map_or(error, Error::from)
}

fn memory_of<'a>(proposals: impl Iterator<Item = &'a Proposal>) -> Memory {
    let mut users = HashMap::new();
    for Proposal {
        device, process, ..
    } in proposals
    {
        let Some(device) = device else {
            return Memory::Host;
        };
        if *users.entry(device).or_insert(process) != process {
            return Memory::TimeSlicedDevice;
        }
    }
    Memory::Device
}

fn silent_about_links(rank: usize) -> Error {
    Error::Mismatch {
        rank,
        detail: "it has not planned the same links".into(),
    }
}

fn prepare(
    peers: &Peers,
    links: &mut Links,
    terms: Terms,
    offers: &[Option<Offer>],
) -> Result<Prepared> {
    let flows = Flows::create(peers, &terms)?;
    let control = Shared::<Control>::create(
        &control_path(peers, peers.rank(), terms.number),
        terms.members.len() * PHASES,
    )?;
    control.publish();
    let (mut ends, mut invitations) = (Ends::default(), HashMap::new());
    for (source, _) in &flows.replicas {
        let rank = terms.members[source.rank];
        let offer = offers[rank]
            .as_ref()
            .ok_or_else(|| silent_about_links(rank))?;
        let (receiver, invitation) = links.receiver(rank, peers.fabric_address(rank), offer)?;
        if invitations.insert(rank, invitation).is_none() {
            ends.receivers.push((source.rank, receiver));
        }
    }
    Ok(Prepared {
        terms,
        flows,
        control,
        ends,
        invitations,
    })
}

fn open(
    peers: &Arc<Peers>,
    links: &mut Links,
    Prepared {
        terms,
        mut flows,
        control,
        mut ends,
        ..
    }: Prepared,
    invitations: &[Option<Invitation>],
    endings: Option<Arc<[Ending]>>,
) -> Result<Rank> {
    let (spec, me, ranks) = (&terms.spec, terms.me, terms.members.len());
    flows.open(peers, &terms)?;
    let mut others: Vec<_> = (0..ranks).map(|_| None).collect();
    for &member in terms
        .routes
        .topology
        .neighbours(me)
        .iter()
        .filter(|&&member| member != me)
    {
        let path = control_path(peers, terms.members[member], terms.number);
        let found = Shared::open(&path, ranks * PHASES)?;
        others[member] = Some(
            found
                .ok_or_else(|| Error::io(path)(std::io::ErrorKind::NotFound.into()))?
                .0,
        );
    }
    let board = Arc::new(Board::new(me, control, others, spec.depth));

    for &keeper in
        (0..PHASES).flat_map(|phase| &terms.routes.get(Source { rank: me, phase }).keepers)
    {
        let rank = terms.members[keeper];
        let invitation = invitations[rank]
            .as_ref()
            .ok_or_else(|| silent_about_links(rank))?;
        if ends.senders.iter().all(|(known, _)| *known != keeper) {
            ends.senders.push((
                keeper,
                links.sender(rank, peers.fabric_address(rank), invitation)?,
            ));
        }
    }
    let needs_identity = spec.operation == Operation::ExclusiveScan && me == 0;
    Ok(Rank {
        engine: Mutex::new(Engine::default()),
        ledger: Mutex::new(Ledger::new(spec.depth)),
        retired: 0.into(),
        vigil: Mutex::default(),
        stores: Default::default(),
        failure: OnceLock::new(),
        remote: endings
            .map(|endings| Remote::attach(peers, &terms, &flows, &board, ends, endings))
            .transpose()?,
        gpu: spec
            .device
            .map(|device| Gpu::new(device, spec.depth))
            .transpose()?,
        identity: needs_identity
            .then(|| Private::identity(spec, spec.max_count))
            .transpose()?,
        publishers: Source::all(ranks)
            .map(|source| terms.routes.publisher(source, me).unwrap_or(me))
            .collect(),
        flows,
        board,
        terms,
        peers: Arc::clone(peers),
    })
}

/// Waits until every link is up and knows its flows, so that a network that does not carry
/// payloads is reported here and with its reason.
fn await_pairing(peers: &Peers, members: &[usize], remote: &Remote) -> Result<()> {
    let deadline = Deadline::after(peers.settings.timeout, &peers.settings.interrupt);
    // What a rank that has gone means is for the first step to say.
    let present = |member: &usize| {
        remote.endings[members[*member]]
            .cause
            .get()
            .or(peers.fate(members[*member], false))
            .is_none()
    };
    let mut broken_since = None;
    loop {
        let late: Vec<_> = remote
            .unpaired()
            .filter(present)
            .map(|member| members[member])
            .collect();
        match remote.broken().find(|(member, _)| present(member)) {
            None if late.is_empty() => return Ok(()),
            None => {}
            Some((member, reason)) => {
                let since = broken_since.get_or_insert_with(std::time::Instant::now);
                if since.elapsed() >= super::verdict::LINK_GRACE {
                    return Err(Error::Link {
                        rank: members[member],
                        reason: printable(&reason),
                    });
                }
            }
        }
        deadline.nap(|| late)?;
    }
}
