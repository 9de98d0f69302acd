//! Refuses a take that would go beyond a node's limits, its settings or its space.

use super::destination::Destinations;
use super::plan::Planned;
use crate::context::Context;
use crate::{Error, Result, fetch};

pub(super) const MAX_ROUTES: usize = 1024;
pub(super) const MAX_SCHEDULED: usize = 1024;

pub(super) fn check(
    context: &Context,
    all: &Destinations,
    planned: &[Planned],
    is_scheduled: bool,
) -> Result<()> {
    let is_new = |one: &&Planned| !all.contains_key(&one.definition.id());
    let scheduled: usize = all.values().map(|one| one.route.scheduled.len()).sum();
    let refusal = if all.len() + planned.iter().filter(is_new).count() > MAX_ROUTES {
        Some(format!("a node has at most {MAX_ROUTES} routes"))
    } else if is_scheduled && scheduled + planned.len() > MAX_SCHEDULED {
        Some(format!(
            "a node has at most {MAX_SCHEDULED} scheduled takes"
        ))
    } else {
        let mut sources = planned.iter().flat_map(|one| one.feed.sources());
        sources.find_map(|source| {
            let found = context.hosts.locate(source.flow)?;
            let why = fetch::refusal(context, &found).filter(|_| found.endpoint.is_some())?;
            Some(format!("flow {} cannot be fetched: {why}", source.flow))
        })
    };
    refusal.map_or(Ok(()), |why| Err(Error::Conflict(why)))
}

/// Refuses new formats that cannot fit, before any destination is given up for them. `demand`: the
/// bytes of the replicas that would give way.
pub(super) fn check_space(
    context: &Context,
    all: &Destinations,
    planned: &[Planned],
    demand: u64,
) -> Result<()> {
    let (domain, options) = (&context.domain, &context.options.pull);
    let bytes = |one| domain.space_needed(one, &options.writer_options(one));
    let (mut needed, mut freed) = (0, 0);
    for Planned { definition, .. } in planned {
        if let Some(old) = all.get(&definition.id()).map(|old| &old.route.definition)
            && old.difference(definition).is_some()
        {
            needed += bytes(definition)?;
            freed += bytes(old)?;
        }
    }
    let room = (domain.space_free()).map_or(u64::MAX, |free| free.saturating_add(freed + demand));
    match needed > room {
        true => Err(Error::Conflict(format!(
            "the new format needs {needed} bytes, and the domain has room for {room}; \
             enlarge its file system"
        ))),
        false => Ok(()),
    }
}
