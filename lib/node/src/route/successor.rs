//! A source that was given by name passes to the next flow that has the name.

use grainline::FlowId;

use super::destination::Destinations;
use super::file::SavedRoute;
use super::plan::check_for_loops;
use crate::context::Context;
use crate::names::{self, Named};
use crate::{ListedFlow, Network, RouteSource, State};

/// Says whether any route has changed.
pub(super) fn follow(context: &Context, all: &mut Destinations) -> bool {
    let has_ended = |flow| (context.hosts.locate(flow)).is_none_or(|at| at.state > State::Stalled);
    let mut has_changed = false;
    for (id, one) in all {
        let mut feed = one.route.feed.clone();
        for source in feed.source.iter_mut().chain(&mut feed.backup) {
            if source.name.is_some()
                && has_ended(source.flow)
                && let Some(flow) = successor(source, &one.route, &context.hosts.network())
            {
                source.flow = flow;
            }
        }
        if feed != one.route.feed
            && check_for_loops(&[(*id, &feed)], true, &context.hosts.network()).is_ok()
        {
            let label = one.route.definition.label();
            (context.events).info(format!("route {label}: a source has a new flow"));
            for take in one.takes() {
                let mut queued = take.feed.lock();
                if *queued == one.route.feed {
                    queued.clone_from(&feed);
                }
            }
            (one.route.feed, has_changed) = (feed, true);
        }
    }
    has_changed
}

/// The flow that has taken over the name of a source that has ended. Only its own host counts: a
/// host that is cut off, or not yet listed, must not lose its place to a namesake elsewhere.
fn successor(source: &RouteSource, route: &SavedRoute, network: &Network) -> Option<FlowId> {
    let is_candidate = |flow: &&ListedFlow| {
        let is_other_input =
            |other: &RouteSource| (other.flow, &other.via) == (flow.id, &source.via);
        Some(&flow.host) == source.host.as_ref()
            && flow.state <= State::Stalled
            && !route.feed.sources().any(is_other_input)
    };
    let candidates = Vec::from_iter(network.flows.iter().filter(is_candidate));
    let named = Vec::from_iter(candidates.iter().copied().map(Named::from));
    let id = names::one(source.name.as_ref()?, &named).ok()?.id;
    let definition = candidates.iter().find(|flow| flow.id == id)?.parse().ok()?;
    (definition.difference(&route.definition).is_none()).then_some(id)
}
