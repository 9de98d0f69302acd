//! Atomics with the layout of the standard ones, which go to the model while one runs.

use std::ops::Deref;
use std::sync::atomic::{self, Ordering};

use super::{fault, memory};

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    if !memory::is_running() {
        return atomic::fence(order);
    }
    if let Some(order) = fault::apply(order).filter(|&order| order != Ordering::Relaxed) {
        memory::note_payload_writes();
        loom::sync::atomic::fence(order);
    }
}

macro_rules! modelled {
    ($name:ident, $int:ty) => {
        #[repr(transparent)]
        #[derive(Debug, Default)]
        pub(crate) struct $name(atomic::$name);

        #[allow(dead_code, reason = "no width needs every operation")]
        impl $name {
            fn cell(&self, writes: bool) -> Option<memory::Cell> {
                let initial = self.0.load(Ordering::Relaxed);
                memory::cell(self.0.as_ptr().addr(), u64::from(initial), writes)
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $int {
                match self.cell(false) {
                    Some(cell) => cell.load(fault::apply(order).unwrap_or(order)) as $int,
                    None => self.0.load(order),
                }
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $int, order: Ordering) {
                match (self.cell(true), fault::apply(order)) {
                    (Some(cell), Some(order)) => cell.store(u64::from(value), order),
                    (Some(_), None) => {}
                    (None, _) => self.0.store(value, order),
                }
            }

            #[track_caller]
            pub(crate) fn fetch_add(&self, step: $int, order: Ordering) -> $int {
                let add = |value: $int| Some(value.wrapping_add(step));
                let (Ok(old) | Err(old)) = self.fetch_update(order, Ordering::Relaxed, add);
                old
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                order: Ordering,
                failure: Ordering,
                mut change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                match (self.cell(true), fault::apply(order)) {
                    (Some(cell), Some(order)) => cell
                        .fetch_update(order, failure, |old| change(old as $int).map(u64::from))
                        .map(|old| old as $int)
                        .map_err(|old| old as $int),
                    (Some(cell), None) => Err(cell.load(failure) as $int),
                    (None, _) => self.0.fetch_update(order, failure, change),
                }
            }
        }

        impl From<$int> for $name {
            fn from(value: $int) -> Self {
                Self(value.into())
            }
        }
    };
}

modelled!(AtomicU16, u16);
modelled!(AtomicU32, u32);
modelled!(AtomicU64, u64);

/// For the futex calls. The other widths lack it, so that no operation can slip past the model.
impl Deref for AtomicU32 {
    type Target = atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
