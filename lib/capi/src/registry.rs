//! An instance's readers, or its writers: one handle for each flow, with counted references.

use std::collections::HashMap;

use grainline::FlowId;

use crate::error::Outcome;
use crate::handle::{Handle, Pinned, Table};

/// What a handle to a flow stands for.
pub trait Opened: Sized + 'static {
    fn table() -> &'static Table<Self>;

    /// Whether its flow has been deleted or replaced.
    fn is_gone(&self) -> bool;

    /// Called when its handle ends, while other threads may still be using it.
    fn on_release(&self) {}
}

pub struct Registry<T: Opened> {
    references: HashMap<Handle<T>, (FlowId, usize)>,
    /// Handles to a flow's earlier lives stay in `references` until they are released.
    newest: HashMap<FlowId, Handle<T>>,
}

impl<T: Opened> Default for Registry<T> {
    fn default() -> Self {
        Self {
            references: HashMap::new(),
            newest: HashMap::new(),
        }
    }
}

impl<T: Opened> Registry<T> {
    /// The handle to the flow that now has this id, if there is one.
    pub fn current(&self, id: FlowId) -> Option<(Handle<T>, Pinned<T>)> {
        let handle = *self.newest.get(&id)?;
        T::table()
            .get(handle)
            .filter(|opened| !opened.is_gone())
            .map(|opened| (handle, opened))
    }

    pub fn insert(&mut self, id: FlowId, opened: T) -> Outcome<Handle<T>> {
        let handle = self.insert_private(id, opened)?;
        self.newest.insert(id, handle);
        Ok(handle)
    }

    /// Adds a handle that [`current`](Self::current) never gives.
    pub fn insert_private(&mut self, id: FlowId, opened: T) -> Outcome<Handle<T>> {
        let handle = T::table().insert(opened)?;
        self.references.insert(handle, (id, 1));
        Ok(handle)
    }

    pub fn add_reference(&mut self, handle: Handle<T>) {
        self.references
            .entry(handle)
            .and_modify(|(_, count)| *count += 1);
    }

    /// Drops one reference. Another instance's handle is left alone.
    pub fn release(&mut self, handle: Handle<T>) {
        let Some((id, count)) = self.references.get_mut(&handle) else {
            return;
        };
        *count -= 1;
        if *count == 0 {
            if self.newest.get(id) == Some(&handle) {
                self.newest.remove(id);
            }
            self.references.remove(&handle);
            end(handle);
        }
    }
}

impl<T: Opened> Drop for Registry<T> {
    fn drop(&mut self) {
        self.references.keys().copied().for_each(end);
    }
}

fn end<T: Opened>(handle: Handle<T>) {
    if let Some(opened) = T::table().remove(handle) {
        opened.on_release();
    }
}
