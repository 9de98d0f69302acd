//! Tells a peer of a catalog, and then of each change to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use grainline::FlowId;

use super::{Catalog, SourceFlow};

/// One step from what a peer has been told towards the latest catalog.
#[derive(Debug)]
pub enum CatalogChange {
    /// A flow is new, or has changed.
    Flow(Arc<SourceFlow>),
    /// A flow is no longer listed.
    Gone(FlowId),
    /// The first catalog is complete.
    Listed,
}

/// What one peer has been told.
#[derive(Debug, Default)]
pub struct CatalogSender {
    told: BTreeMap<FlowId, Arc<SourceFlow>>,
    /// The last catalog that it was told in full.
    complete: Option<Arc<Catalog>>,
}

impl CatalogSender {
    /// Sends each difference until `send` fails, as it does while a queue is full. The next call
    /// goes on from there, so a peer that reads slowly gets the latest state, not a backlog.
    pub fn send<E>(
        &mut self,
        catalog: &Arc<Catalog>,
        send: impl Fn(CatalogChange) -> Result<(), E>,
    ) -> Result<(), E> {
        if (self.complete.as_ref()).is_some_and(|told| Arc::ptr_eq(told, catalog)) {
            return Ok(());
        }
        let gone = self.told.keys().filter(|id| !catalog.contains_key(id));
        for id in Vec::from_iter(gone.copied()) {
            send(CatalogChange::Gone(id))?;
            self.told.remove(&id);
        }
        for (id, flow) in catalog.iter() {
            if self.told.get(id).is_none_or(|old| !Arc::ptr_eq(old, flow)) {
                send(CatalogChange::Flow(flow.clone()))?;
                self.told.insert(*id, flow.clone());
            }
        }
        if self.complete.is_none() {
            send(CatalogChange::Listed)?;
        }
        self.complete = Some(catalog.clone());
        Ok(())
    }
}
