//! Finding flows by what people call them: an id, a label, `group:role`, or a group.

use grainline::text::clip;
use grainline::{Definition, Domain, FlowId};

use crate::{Client, Error, ListedFlow, Result, State};

const MAX_LISTED: usize = 12;

/// Something that has a flow's names.
#[derive(Debug, Clone, Copy)]
pub struct Named<'a> {
    /// The flow.
    pub id: FlowId,
    /// Its label.
    pub label: &'a str,
    /// Its group hints.
    pub group_hints: &'a [String],
    /// Its host, or nothing.
    pub host: &'a str,
    /// Whether a writer holds it. Those that none holds count only if no other matches.
    pub has_writer: bool,
}

impl<'a> From<&'a ListedFlow> for Named<'a> {
    fn from(flow: &'a ListedFlow) -> Self {
        Self {
            id: flow.id,
            label: &flow.label,
            group_hints: &flow.group_hints,
            host: &flow.host,
            has_writer: flow.state <= State::Stalled,
        }
    }
}

impl<'a> From<&'a Definition> for Named<'a> {
    fn from(definition: &'a Definition) -> Self {
        Self {
            id: definition.id(),
            label: definition.label(),
            group_hints: definition.group_hints(),
            host: "",
            has_writer: true,
        }
    }
}

impl<'a> Named<'a> {
    /// Its role in `group`, if it is a member.
    pub fn role_in(&self, group: &str) -> Option<&'a str> {
        let mut hints = self.group_hints.iter().map(|hint| hint.split(':'));
        hints.find_map(|mut parts| (parts.next() == Some(group)).then(|| parts.next())?)
    }

    fn is_called(&self, name: &str) -> bool {
        let has_role = |(group, role)| self.role_in(group) == Some(role);
        self.label == name || name.split_once(':').is_some_and(has_role)
    }
}

/// The flow that `name` stands for, among the network's if `domain` has a node, or else among its
/// own. An id is taken as it is, whether or not there is such a flow.
pub fn find(domain: &Domain, name: &str) -> Result<FlowId> {
    if let Ok(id) = name.parse() {
        return Ok(id);
    }
    let network = Client::local(domain).network().unwrap_or_default();
    let is_listed = |id: &FlowId| network.flows.iter().any(|flow| flow.id == *id);
    let unlisted = domain.flows()?.into_iter().filter(|id| !is_listed(id));
    let own = Vec::from_iter(unlisted.filter_map(|id| domain.status(id).ok()));
    let own = own.iter().filter_map(|status| {
        Some(Named {
            has_writer: status.state != grainline::FlowState::Writerless,
            ..status.definition.as_ref()?.into()
        })
    });
    let flows = Vec::from_iter(network.flows.iter().map(Named::from).chain(own));
    Ok(one(name, &flows)?.id)
}

/// The members of `group` on every host, or none if `domain` has no node.
pub fn members(domain: &Domain, group: &str) -> Vec<FlowId> {
    let network = Client::local(domain).network().unwrap_or_default();
    let flows = Vec::from_iter(network.flows.iter().map(Named::from));
    let members = best(&flows, |flow| flow.role_in(group).is_some());
    members.iter().map(|flow| flow.id).collect()
}

/// Every flow that `name` stands for, each id once.
pub fn all<'a>(name: &str, flows: &[Named<'a>]) -> Vec<Named<'a>> {
    match name.parse() {
        Ok(id) => best(flows, |flow| flow.id == id),
        Err(_) => best(flows, |flow| {
            flow.is_called(name) || flow.role_in(name).is_some()
        }),
    }
}

/// The one flow that `name` stands for. A label wins over a group, and the error lists the matches.
pub fn one<'a>(name: &str, flows: &[Named<'a>]) -> Result<Named<'a>> {
    let found = all(name, flows);
    let called = best(&found, |flow| flow.is_called(name));
    match (&called[..], &found[..]) {
        (&[flow], _) | ([], &[flow]) => Ok(flow),
        (_, []) => Err(Error::NotFound(format!(
            "no flow has the id, label or group {:?}",
            clip(name, 120)
        ))),
        _ => Err(ambiguous(name, &found)),
    }
}

/// The members of the group `name`, unless that also is the label of another flow.
pub(crate) fn group<'a>(name: &str, flows: &[Named<'a>]) -> Result<Vec<Named<'a>>> {
    let found = all(name, flows);
    let mut roles: Vec<_> = found.iter().filter_map(|flow| flow.role_in(name)).collect();
    if roles.is_empty() {
        return Ok(Vec::new());
    }
    roles.sort_unstable();
    roles.dedup();
    match roles.len() == found.len() {
        true => Ok(found),
        false => Err(ambiguous(name, &found)),
    }
}

fn best<'a>(flows: &[Named<'a>], matches: impl Fn(&Named) -> bool) -> Vec<Named<'a>> {
    let mut found: Vec<_> = flows.iter().copied().filter(|flow| matches(flow)).collect();
    let any_is_written = found.iter().any(|flow| flow.has_writer);
    found.retain(|flow| flow.has_writer || !any_is_written);
    found.sort_by_key(|flow| flow.id);
    found.dedup_by_key(|flow| flow.id);
    found
}

fn ambiguous(name: &str, found: &[Named]) -> Error {
    let describe = |flow: &Named| {
        let hint = flow.group_hints.first().map_or("", |hint| clip(hint, 60));
        let on = if flow.host.is_empty() { "" } else { " on " };
        let (id, label, host) = (flow.id, clip(flow.label, 60), flow.host);
        format!("{id} ({label:?}, {hint:?}{on}{host})")
    };
    let mut listed: Vec<_> = found.iter().take(MAX_LISTED).map(describe).collect();
    listed.extend((found.len() > MAX_LISTED).then(|| "and more".into()));
    Error::Invalid(format!(
        "{:?} stands for {} flows; give an id or GROUP:ROLE: {}",
        clip(name, 120),
        found.len(),
        listed.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_one_flow_or_lists_its_matches() {
        let hints = ["A:Video", "A:Audio:node", "B:Video", "C:Video", "D:Video"].map(String::from);
        let labels = ["A", "A sound", "Twin", "Twin", "A sound"];
        let flows: Vec<_> = (0..5)
            .map(|at| Named {
                id: FlowId::from_name(&hints[at]),
                label: labels[at],
                group_hints: &hints[at..=at],
                host: "studio",
                has_writer: at != 4,
            })
            .collect();
        let id = flows[4].id.to_string();
        for (name, at) in [("A", 0), ("A:Audio", 1), ("A sound", 1), ("B", 2), (&id, 4)] {
            assert_eq!(one(name, &flows).unwrap().id, flows[at].id, "{name}");
        }
        assert_eq!(group("A", &flows).unwrap().len(), 2);
        assert!(matches!(one("Video", &flows), Err(Error::NotFound(_))));
        let refusal = one("Twin", &flows).unwrap_err().to_string();
        assert!((2..4).all(|at| refusal.contains(&flows[at].id.to_string())));
    }
}
