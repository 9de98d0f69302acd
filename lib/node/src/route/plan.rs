//! Works out which destinations a take means, and which source each gets. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use grainline::text::{acts_on_terminal, clip};
use grainline::{Definition, FlowId, Format};
use grainline_session::HostPort;
use serde_json::{Value, json};

use crate::fetch::key;
use crate::names::{self, Named};
use crate::{Error, Feed, Network, Result, RouteSource, Take};

const GROUP_HINT_TAG: &str = "urn:x-nmos:tag:grouphint/v1.0";
const MAX_NAME_CHARS: usize = 200;
const MAX_RETURN_AFTER_MS: u64 = 86_400_000;

/// What one destination is to be after a take.
pub(crate) struct Planned {
    pub definition: Definition,
    pub feed: Feed,
}

/// A flow that a name stands for.
#[derive(Clone)]
struct Member {
    role: String,
    source: RouteSource,
    /// None if no host has the flow.
    definition: Option<Definition>,
}

impl Member {
    fn format(&self) -> Option<Format> {
        Some(self.definition.as_ref()?.media().format())
    }
}

/// The destinations, among this node's, that `name` stands for: one, or a group.
pub(super) fn destinations<'a>(name: &str, ours: &[&'a Definition]) -> Result<Vec<&'a Definition>> {
    let named = ours.iter().copied().map(Named::from);
    let found = one_or_group(name, &Vec::from_iter(named)).map_err(|cause| match cause {
        Error::NotFound(_) => Error::NotFound(format!(
            "this node has no route {:?}; see `grainline route --list`",
            clip(name, MAX_NAME_CHARS)
        )),
        other => other,
    })?;
    let is_found = |definition: &&Definition| found.iter().any(|one| one.id == definition.id());
    Ok(ours.iter().copied().filter(is_found).collect())
}

fn one_or_group<'a>(name: &str, flows: &[Named<'a>]) -> Result<Vec<Named<'a>>> {
    match names::group(name, flows)? {
        group if group.len() > 1 => Ok(group),
        _ => Ok(vec![names::one(name, flows)?]),
    }
}

pub(crate) fn plan(take: &Take, ours: &[&Definition], network: &Network) -> Result<Vec<Planned>> {
    if take.backup.is_some() && take.source.is_none() {
        return Err(Error::Invalid("a backup needs a source".into()));
    } else if take.return_after_ms > Some(MAX_RETURN_AFTER_MS) {
        return Err(Error::Invalid(
            "the time to return after is at most a day".into(),
        ));
    }
    let members = |name: &Option<String>| match name {
        Some(name) => members(name, take.allow_absent, network),
        None => Ok(Vec::new()),
    };
    let (sources, backups) = (members(&take.source)?, members(&take.backup)?);
    let name = take.destination.as_str();
    let existing = match destinations(name, ours) {
        Err(Error::NotFound(_)) if take.source.is_some() => Vec::new(),
        other => other?,
    };
    let mut pairs = pair(name, &existing, &sources, take.replace)?;
    if existing.is_empty() || (take.replace && existing.len() > 1) {
        let is_free = |member: &&Member| {
            let mut taken = pairs.iter().flat_map(|(_, source)| source);
            taken.all(|other| other.source != member.source)
        };
        for member in Vec::from_iter(sources.iter().filter(is_free)) {
            let is_alone = existing.is_empty() && sources.len() == 1;
            let definition = create(name, member, is_alone)?;
            check_is_new(&definition, existing.is_empty().then_some(name), network)?;
            pairs.push((definition, Some(member.clone())));
        }
    }

    let formats = Vec::from_iter(pairs.iter().map(|(definition, _)| definition.clone()));
    let mut planned = Vec::new();
    for (mut definition, source) in pairs {
        if let Some(theirs) = source
            .as_ref()
            .and_then(|source| source.definition.as_ref())
            && let Some(difference) = theirs.difference(&definition)
        {
            if !take.replace || take.at.is_some() {
                let remedy = "--replace, without --at, gives the destination the source's format";
                return Err(misfit(
                    theirs,
                    &definition,
                    &format!("{difference}; {remedy}"),
                ));
            }
            definition = with_names(theirs, &definition)?;
        }
        let backup = source
            .as_ref()
            .and_then(|_| counterpart(&definition, name, &formats, &backups));
        if let Some(theirs) = backup.and_then(|backup| backup.definition.as_ref())
            && let Some(difference) = theirs.difference(&definition)
        {
            return Err(misfit(theirs, &definition, &difference));
        }
        let feed = Feed {
            source: source.map(|member| member.source),
            backup: backup.map(|member| member.source.clone()),
            return_after_ms: take.return_after_ms,
        };
        if feed.backup.is_some() && feed.backup.as_ref().map(key) == feed.source.as_ref().map(key) {
            return Err(Error::Invalid(
                "the backup is the source itself; for two paths, end each in @HOST:PORT".into(),
            ));
        }
        planned.push(Planned { definition, feed });
    }
    if !backups.is_empty() && planned.iter().all(|one| one.feed.backup.is_none()) {
        return Err(Error::Conflict(
            "no flow of the backup fits the destination".into(),
        ));
    }
    let feeds = planned.iter().map(|one| (one.definition.id(), &one.feed));
    check_for_loops(&Vec::from_iter(feeds), take.at.is_none(), network)?;
    Ok(planned)
}

/// Checks a feed as a take of its flows by id, which would lose the names of those that have gone.
pub(super) fn restore(
    name: &str,
    feed: &Feed,
    ours: &[&Definition],
    network: &Network,
) -> Result<Vec<Planned>> {
    let by_id = |source: &RouteSource| match &source.via {
        Some(address) => format!("{}@{address}", source.flow),
        None => source.flow.to_string(),
    };
    let take = Take {
        source: feed.source.as_ref().map(by_id),
        backup: feed.backup.as_ref().map(by_id),
        return_after_ms: feed.return_after_ms,
        allow_absent: true,
        ..Take::nothing(name)
    };
    // A take would make a route that is not there.
    destinations(name, ours)?;
    let mut planned = plan(&take, ours, network)?;
    planned.iter_mut().for_each(|one| one.feed.clone_from(feed));
    Ok(planned)
}

fn misfit(theirs: &Definition, ours: &Definition, why: &str) -> Error {
    let [theirs, ours] = [theirs, ours].map(|one| clip(one.label(), MAX_NAME_CHARS));
    Error::Conflict(format!("{theirs:?} does not fit {ours:?}: {why}"))
}

/// The flows that a source's name stands for: one, or a group.
fn members(text: &str, allow_absent: bool, network: &Network) -> Result<Vec<Member>> {
    let flows = Vec::from_iter(network.flows.iter().map(Named::from));
    let (name, via) = match text.rsplit_once('@') {
        Some((name, via)) if names::all(text, &flows).is_empty() => {
            let via = via
                .parse::<HostPort>()
                .map_err(|cause| Error::Invalid(cause.to_string()))?;
            (name, Some(via.to_string()))
        }
        _ => (text, None),
    };
    let source = |flow, name, host| RouteSource {
        host,
        flow,
        via: via.clone(),
        name,
    };
    let found = match (one_or_group(name, &flows), name.parse()) {
        (Err(Error::NotFound(_)), Ok(id)) if allow_absent || via.is_some() => {
            let (role, source, definition) = (String::new(), source(id, None, None), None);
            return Ok(vec![Member {
                role,
                source,
                definition,
            }]);
        }
        (found, _) => found?,
    };
    let member = |named: &Named| {
        let is_it = |flow: &&crate::ListedFlow| flow.id == named.id;
        let flow = network
            .flows
            .iter()
            .filter(is_it)
            .min_by_key(|flow| flow.state);
        let role = named.role_in(name);
        let chosen_by = match role {
            Some(role) => Some(format!("{name}:{role}")),
            None => name.parse::<FlowId>().is_err().then(|| name.into()),
        };
        Ok(Member {
            role: role.unwrap_or_default().into(),
            source: source(named.id, chosen_by, flow.map(|flow| flow.host.clone())),
            definition: flow.map(crate::ListedFlow::parse).transpose()?,
        })
    };
    found.iter().map(member).collect()
}

/// Gives each destination that the take changes its source. A group's members that have no
/// counterpart in another group get none, so that they do not stay with the old one.
fn pair(
    name: &str,
    existing: &[&Definition],
    sources: &[Member],
    replace: bool,
) -> Result<Vec<(Definition, Option<Member>)>> {
    let all = Vec::from_iter(existing.iter().copied().cloned());
    let pair = |one: &Definition| (one.clone(), counterpart(one, name, &all, sources).cloned());
    let mut pairs = Vec::from_iter(all.iter().map(pair));
    if sources.len() == 1 {
        pairs.retain(|(_, source)| source.is_some());
    }
    let can_grow = existing.is_empty() || (replace && existing.len() > 1);
    if !sources.is_empty() && !can_grow && pairs.iter().all(|(_, source)| source.is_none()) {
        return Err(Error::Conflict(format!(
            "no flow of the source matches one of {name:?} by role or by kind; \
             name one on each side as GROUP:ROLE"
        )));
    }
    Ok(pairs)
}

/// The member with the destination's role, or else the only one of its kind.
fn counterpart<'a>(
    destination: &Definition,
    group: &str,
    all: &[Definition],
    members: &'a [Member],
) -> Option<&'a Member> {
    if let ([_], [only]) = (all, members) {
        return Some(only);
    }
    let (format, hints) = (destination.media().format(), destination.group_hints());
    let role_of = |hint: &'_ String| Some(hint.split(':').nth(1)?.to_lowercase());
    let hint = hints
        .iter()
        .find(|hint| hint.split(':').next() == Some(group));
    let role = hint.or(hints.first()).and_then(role_of);
    let alike = Vec::from_iter(members.iter().filter(|one| one.format() == Some(format)));
    let rivals = all.iter().filter(|one| one.media().format() == format);
    let by_role = alike
        .iter()
        .find(|one| Some(one.role.to_lowercase()) == role);
    by_role
        .or(alike
            .first()
            .filter(|_| alike.len() == 1 && rivals.count() == 1))
        .copied()
}

/// A new destination in the format of `source`.
fn create(name: &str, source: &Member, is_alone: bool) -> Result<Definition> {
    let unknown = "no host has the source, so its format is not known; make the destination first";
    let theirs = (source.definition.as_ref()).ok_or_else(|| Error::NotFound(unknown.into()))?;
    let kind = theirs.media().format().to_string();
    let role = Some(source.role.as_str()).filter(|role| !role.is_empty());
    let role = role.unwrap_or(&kind);
    let id = name.parse().ok().filter(|_| is_alone);
    let label = if is_alone {
        name.into()
    } else {
        format!("{name} {role}")
    };
    let hint = match name.split(':').collect::<Vec<_>>()[..] {
        [group, role] if is_alone && !group.is_empty() && !role.is_empty() => name.into(),
        _ => format!("{}:{role}", name.replace(':', " ")),
    };
    let names = json!({
        "id": id.unwrap_or_else(FlowId::random),
        "label": label,
        "description": label,
        "tags": { GROUP_HINT_TAG: [hint] },
    });
    overlay(theirs, &names)
}

/// `media` under the id and the names of `named`.
fn with_names(media: &Definition, named: &Definition) -> Result<Definition> {
    let keys = ["id", "label", "description", "tags"].into_iter();
    let names = keys.filter_map(|key| Some((key, named.get(key)?.clone())));
    overlay(media, &Value::from_iter(names))
}

fn overlay(media: &Definition, names: &Value) -> Result<Definition> {
    let mut object = media.to_value();
    // These say where the source's media is from.
    for key in ["source_id", "device_id"] {
        object[key] = json!(FlowId::random());
    }
    (object["version"], object["parents"]) = (json!("0:0"), json!([]));
    for (key, value) in names.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    Ok(Definition::parse(object.to_string())?)
}

/// Refuses a new destination that would take another flow's id or `name`, as when the arguments are swapped.
pub(super) fn check_is_new(new: &Definition, name: Option<&str>, network: &Network) -> Result<()> {
    let label = new.label();
    if name.unwrap_or(label).trim().is_empty()
        || label.chars().count() > MAX_NAME_CHARS
        || label.contains(acts_on_terminal)
    {
        let why = format!("a destination's name is 1 to {MAX_NAME_CHARS} printable characters");
        return Err(Error::Invalid(why));
    }
    let is_route = |id| network.routes.iter().any(|route| route.destination == id);
    let flows = network.flows.iter().map(Named::from);
    let flows = Vec::from_iter(flows.filter(|flow| flow.has_writer));
    let others = Vec::from_iter(flows.iter().copied().filter(|flow| !is_route(flow.id)));
    let by_name = name.and_then(|name| names::all(name, &others).first().copied());
    match by_name.or(flows.iter().copied().find(|flow| flow.id == new.id())) {
        Some(Named { id, host, .. }) => Err(Error::Conflict(format!(
            "{:?} is the flow {id}, which has a writer on {host}; the destination comes first, \
             and is a route or a new name",
            name.unwrap_or(label)
        ))),
        None => Ok(()),
    }
}

/// Refuses feeds that would lead a destination's media back to it, now or by a scheduled take.
pub(super) fn check_for_loops(
    feeds: &[(FlowId, &Feed)],
    is_now: bool,
    network: &Network,
) -> Result<()> {
    let mut sources = BTreeMap::<FlowId, BTreeSet<FlowId>>::new();
    let known = network.routes.iter().flat_map(|route| {
        let is_replaced = is_now && feeds.iter().any(|(id, _)| *id == route.destination);
        let later = route.scheduled.iter().map(|take| &take.feed);
        let all = later.chain((!is_replaced).then_some(&route.feed));
        all.map(|feed| (route.destination, feed))
    });
    for (destination, feed) in known.chain(feeds.iter().copied()) {
        let flows = feed.sources().map(|source| source.flow);
        sources.entry(destination).or_default().extend(flows);
    }
    for (destination, feed) in feeds {
        let mut seen = BTreeSet::new();
        let mut open = Vec::from_iter(feed.sources().map(|source| source.flow));
        while let Some(flow) = open.pop() {
            if flow == *destination {
                return Err(Error::Conflict(format!(
                    "that would be a loop: the source is {destination}, or is filled from it"
                )));
            } else if seen.insert(flow) {
                open.extend(sources.get(&flow).into_iter().flatten());
            }
        }
    }
    Ok(())
}
