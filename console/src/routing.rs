//! Takes, and the undoing of the last one.

use std::iter::once;

use anyhow::{Context, Result, ensure};
use grainline::FlowId;
use grainline_node::names::{self, Named};
use grainline_node::{Client, Feed, Network, RouteSource, Take};
use parking_lot::Mutex;
use serde::Serialize;

pub(crate) struct Routing {
    client: Client,
    last: Mutex<Option<LastTake>>,
}

#[derive(Clone, Serialize)]
pub(crate) struct LastTake {
    /// So that a page undoes the take that it shows, and not a later one of another page.
    id: FlowId,
    destination: FlowId,
    before: Feed,
    after: Feed,
}

impl Routing {
    pub fn new(client: Client) -> Self {
        let last = Mutex::default();
        Self { client, last }
    }

    pub fn last(&self) -> Option<LastTake> {
        self.last.lock().clone()
    }

    pub fn take(&self, destination: FlowId, source: FlowId, backup: Option<FlowId>) -> Result<()> {
        let network = self.client.network()?;
        let before = feed_of(destination, &network)?;
        let mut take = Take::nothing(destination);
        // A flow that stays in its place keeps its network path.
        let name = |id, old: &Option<RouteSource>| match old {
            Some(old) if old.flow == id => name_again(old, &network),
            _ => name_of(id, &network),
        };
        take.source = Some(name(source, &before.source));
        take.backup = backup.map(|id| name(id, &before.backup));
        take.return_after_ms = before.return_after_ms;
        // A backup that has failed is kept, as it would be without this take.
        take.allow_absent = network.flows.iter().any(|flow| flow.id == source);
        // The page shows when the switch is on air.
        take.no_wait = true;
        let route = self.client.take(take)?.pop();
        let after = route.context("the node changed no route")?.feed;
        *self.last.lock() = Some(LastTake {
            id: FlowId::random(),
            destination,
            before,
            after,
        });
        Ok(())
    }

    pub fn undo(&self, id: FlowId) -> Result<()> {
        let last = self.last().filter(|last| last.id == id);
        let last = last.context("that is no longer the last take")?;
        let network = self.client.network()?;
        ensure!(
            feed_of(last.destination, &network)? == last.after,
            "the route has been changed since that take, so it stays as it is"
        );
        self.client.restore(last.destination, last.before)?;
        self.last.lock().take_if(|last| last.id == id);
        Ok(())
    }
}

fn feed_of(destination: FlowId, network: &Network) -> Result<Feed> {
    let route = (network.routes.iter()).find(|route| route.destination == destination);
    Ok(route.context("that route has been removed")?.feed.clone())
}

/// Its label or `group:role` if that is its alone, or else its id. A route follows a name when its
/// source starts again under a new id.
fn name_of(id: FlowId, network: &Network) -> String {
    let role = |hint: &String| Vec::from_iter(hint.split(':').take(2)).join(":");
    let own = network.flows.iter().filter(|flow| flow.id == id);
    let names =
        own.flat_map(|flow| once(flow.label.clone()).chain(flow.group_hints.iter().map(role)));
    first_unambiguous(names, id, network)
}

/// What gives a route this source as it had it.
fn name_again(source: &RouteSource, network: &Network) -> String {
    let name = first_unambiguous(source.name.iter().cloned(), source.flow, network);
    match &source.via {
        Some(address) => format!("{name}@{address}"),
        None => name,
    }
}

fn first_unambiguous(
    mut candidates: impl Iterator<Item = String>,
    id: FlowId,
    network: &Network,
) -> String {
    let flows = Vec::from_iter(network.flows.iter().map(Named::from));
    let name =
        candidates.find(|name| matches!(names::all(name, &flows)[..], [only] if only.id == id));
    name.unwrap_or_else(|| id.to_string())
}
