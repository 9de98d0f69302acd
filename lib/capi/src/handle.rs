//! Handles that can be checked.
//!
//! C sees a pointer, but a handle is a number: a kind, a slot in that kind's table, and the slot's
//! generation. Nothing is ever read through it, so a stale, foreign or made-up value is simply not
//! found. A look-up takes no lock, and pins the value so that another thread's release cannot
//! free it during a call. A call that changes a handle's state locks it instead, to the same effect.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use grainline::raw::lock;
use grainline::raw::{Latch, Latched};

use crate::call::{Failure, Outcome};
use crate::status::MXL_ERR_UNKNOWN;

const CHUNK: usize = 256;
const CHUNKS: usize = 256;

// A handle's bits. The lowest three stay clear, since bindings expect pointers to be aligned.
const SLOT_SHIFT: u32 = 3;
const GENERATION_SHIFT: u32 = 24;
const KIND_SHIFT: u32 = 56;

// A slot's state: the generation in the upper half, then this flag, then the number of pins.
const LIVE: u64 = 1 << 31;
const PINS: u64 = LIVE - 1;

/// A handle's top byte. No address has one of these, so the reference's handles are refused too.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    Instance = 0x61,
    Reader,
    Writer,
    SyncGroup,
    FabricsInstance,
    FabricsTarget,
    FabricsTargetInfo,
    FabricsInitiator,
    Group,
    Exchange,
}

/// What C holds in place of a `T`.
#[repr(transparent)]
pub struct Handle<T>(*mut c_void, PhantomData<fn() -> T>);

// SAFETY: the pointer is a number, and is never dereferenced.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self(ptr::null_mut(), PhantomData);

    fn new(kind: Kind, generation: u32, slot: usize) -> Self {
        let bits = (kind as usize) << KIND_SHIFT
            | (generation as usize) << GENERATION_SHIFT
            | slot << SLOT_SHIFT;
        Self(ptr::without_provenance_mut(bits), PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    fn slot(self) -> usize {
        (self.0.addr() >> SLOT_SHIFT) % (CHUNK * CHUNKS)
    }

    fn generation(self) -> u32 {
        (self.0.addr() >> GENERATION_SHIFT) as u32
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// A cache line of its own keeps threads that use different handles from slowing each other.
#[repr(C, align(64))]
struct Slot<T, S> {
    state: AtomicU64,
    value: UnsafeCell<Option<Box<T>>>,
    changing: Latch<S>,
}

// SAFETY: `value` is written only while the slot is neither live nor pinned, by the one thread that
// took it from the free list, or that dropped its last pin and then got the latch. At other times
// threads share the `T`.
unsafe impl<T: Send + Sync, S: Send> Sync for Slot<T, S> {}

impl<T, S> Slot<T, S> {
    /// # Safety
    /// The caller has a pin, or has seen the slot live while holding the latch that it still holds.
    #[inline]
    unsafe fn value(&self) -> &T {
        // SAFETY: nobody writes to a pinned or locked slot.
        unsafe { &*self.value.get() }
            .as_deref()
            .expect("a live slot holds a value")
    }
}

type Chunk<T, S> = [Slot<T, S>; CHUNK];

struct FreeSlots {
    released: Vec<usize>,
    never_used: usize,
}

/// The live values of one kind of handle: for each a `T` that threads share, and an `S` that they
/// take turns to change.
pub struct Table<T, S = ()> {
    kind: Kind,
    chunks: [OnceLock<Box<Chunk<T, S>>>; CHUNKS],
    free: Mutex<FreeSlots>,
}

impl<T, S: Default> Table<T, S> {
    pub const fn new(kind: Kind) -> Self {
        Self {
            kind,
            chunks: [const { OnceLock::new() }; CHUNKS],
            free: Mutex::new(FreeSlots {
                released: Vec::new(),
                never_used: 0,
            }),
        }
    }

    pub fn insert(&self, value: T) -> Outcome<Handle<T>> {
        let index = self.claim().ok_or(Failure::fixed(
            MXL_ERR_UNKNOWN,
            "65536 handles of this kind are in use; release some",
        ))?;
        let chunk = self.chunks[index / CHUNK].get_or_init(|| {
            Box::new(std::array::from_fn(|_| Slot {
                state: AtomicU64::new(0),
                value: UnsafeCell::new(None),
                changing: Latch::default(),
            }))
        });
        let slot = &chunk[index % CHUNK];
        // SAFETY: a claimed slot is ours alone, and no look-up can pin it before it is live.
        unsafe { *slot.value.get() = Some(Box::new(value)) };
        let generation = ((slot.state.load(Ordering::Relaxed) >> 32) as u32).wrapping_add(1);
        // Pairs with the acquires in `get` and `lock`.
        slot.state
            .store(u64::from(generation) << 32 | LIVE, Ordering::Release);
        Ok(Handle::new(self.kind, generation, index))
    }

    /// The value behind `handle`, unless that is NULL, released, of another kind or made up.
    #[inline]
    pub fn get(&'static self, handle: Handle<T>) -> Option<Pinned<T, S>> {
        let (slot, wanted) = self.find(handle)?;
        let pin = |state: u64| (state & !PINS == wanted).then(|| state + 1);
        // Pairs with the release in `insert`.
        slot.state
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, pin)
            .ok()?;
        Some(Pinned {
            table: self,
            slot,
            index: handle.slot(),
        })
    }

    /// As [`get`](Self::get), and with the `S`. It costs one atomic operation, where a pin and a
    /// mutex would cost four.
    #[inline]
    pub fn lock(&'static self, handle: Handle<T>) -> Option<Locked<T, S>> {
        let (slot, wanted) = self.find(handle)?;
        let changing = slot.changing.lock();
        // Pairs with the release in `insert`.
        (slot.state.load(Ordering::Acquire) & !PINS == wanted).then_some(Locked { slot, changing })
    }

    /// The slot that `handle` names, and its state apart from pins if the handle is live.
    #[inline]
    fn find(&self, handle: Handle<T>) -> Option<(&Slot<T, S>, u64)> {
        let (index, generation) = (handle.slot(), handle.generation());
        if handle != Handle::new(self.kind, generation, index) {
            return None;
        }
        let slot = &self.chunks[index / CHUNK].get()?[index % CHUNK];
        Some((slot, u64::from(generation) << 32 | LIVE))
    }

    /// Ends `handle`. Its value is dropped with the last pin, which may be the one returned.
    pub fn remove(&'static self, handle: Handle<T>) -> Option<Pinned<T, S>> {
        let pinned = self.get(handle)?;
        let before = pinned.slot.state.fetch_and(!LIVE, Ordering::Relaxed);
        (before & LIVE != 0).then_some(pinned)
    }

    fn claim(&self) -> Option<usize> {
        let mut free = lock(&self.free);
        free.released.pop().or_else(|| {
            let index = free.never_used;
            (index < CHUNK * CHUNKS).then(|| {
                free.never_used += 1;
                index
            })
        })
    }
}

/// A value that stays alive, even if its handle is released meanwhile.
pub struct Pinned<T: 'static, S: Default + 'static = ()> {
    table: &'static Table<T, S>,
    slot: &'static Slot<T, S>,
    index: usize,
}

impl<T, S: Default> Pinned<T, S> {
    /// Fetches what dropping the pin will need.
    pub fn warm(&self) {
        std::hint::black_box(self.slot.state.load(Ordering::Relaxed));
    }

    #[cold]
    fn free(&mut self) {
        // Waits for a call that locked the slot while it was live. Later ones see that it is not.
        let changing = std::mem::take(&mut *self.slot.changing.lock());
        // SAFETY: the slot is not live, and has neither a pin nor such a call.
        let value = unsafe { (*self.slot.value.get()).take() };
        lock(&self.table.free).released.push(self.index);
        // Outside the lock, since dropping a value may release other handles.
        drop((changing, value));
    }
}

impl<T, S: Default> Deref for Pinned<T, S> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is a pin.
        unsafe { self.slot.value() }
    }
}

impl<T, S: Default> Drop for Pinned<T, S> {
    #[inline]
    fn drop(&mut self) {
        // Each pin's release pairs with the acquire of the last one, which frees the value.
        if self.slot.state.fetch_sub(1, Ordering::AcqRel) & (LIVE | PINS) == 1 {
            self.free();
        }
    }
}

/// One thread's turn with a handle. A release by another thread waits for it to end.
pub struct Locked<T: 'static, S: 'static> {
    slot: &'static Slot<T, S>,
    changing: Latched<'static, S>,
}

impl<T, S> Locked<T, S> {
    #[inline]
    pub fn parts(&mut self) -> (&T, &mut S) {
        // SAFETY: `lock` saw the slot live, and the latch has been held since.
        (unsafe { self.slot.value() }, &mut self.changing)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::thread;

    use super::*;

    fn table<T>(kind: Kind) -> &'static Table<T> {
        Box::leak(Box::new(Table::new(kind)))
    }

    #[test]
    fn only_a_live_handle_of_the_right_kind_is_found() {
        let (readers, writers) = (table(Kind::Reader), table(Kind::Writer));
        let (reader, writer) = (readers.insert(1).unwrap(), writers.insert(2).unwrap());
        assert_eq!(readers.get(reader).as_deref(), Some(&1));
        assert!(readers.get(writer).is_none());
        assert!(readers.get(Handle::NULL).is_none());
        for bit in 0..usize::BITS {
            let damaged = Handle(reader.0.map_addr(|bits| bits ^ 1 << bit), PhantomData);
            assert!(readers.get(damaged).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_released_handle_stays_dead_when_its_slot_is_reused() {
        let table = table(Kind::Reader);
        let old = table.insert(1).unwrap();
        assert!(table.remove(old).is_some());
        let new = table.insert(2).unwrap();
        assert_eq!(new.slot(), old.slot());
        assert!(table.get(old).is_none() && table.remove(old).is_none());
        assert_eq!(table.get(new).as_deref(), Some(&2));
    }

    #[test]
    fn a_pin_outlasts_the_release() {
        let (table, value) = (table(Kind::Reader), Arc::new(()));
        let handle = table.insert(value.clone()).unwrap();
        let pin = table.get(handle).unwrap();
        table.remove(handle);
        assert!(table.get(handle).is_none());
        assert_eq!(Arc::strong_count(&value), 2);
        drop(pin);
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn a_release_waits_for_a_lock_and_clears_the_state() {
        let table: &Table<_, Option<Arc<()>>> = Box::leak(Box::new(Table::new(Kind::Writer)));
        let value = Arc::new(());
        let handle = table.insert(value.clone()).unwrap();
        let mut locked = table.lock(handle).unwrap();
        *locked.parts().1 = Some(value.clone());
        thread::scope(|scope| {
            scope.spawn(|| assert!(table.remove(handle).is_some()));
            // Not by `get`, whose pin could be the last.
            while locked.slot.state.load(Ordering::Relaxed) & (LIVE | PINS) != 0 {
                thread::yield_now();
            }
            thread::sleep(std::time::Duration::from_millis(20));
            assert_eq!(Arc::strong_count(locked.parts().0), 3);
            drop(locked);
        });
        assert_eq!(Arc::strong_count(&value), 1);
        let reused = table.insert(value).unwrap();
        assert!(table.lock(handle).is_none());
        assert!(table.lock(reused).unwrap().parts().1.is_none());
    }

    #[test]
    fn a_full_table_refuses_until_something_is_released() {
        let table = table(Kind::Reader);
        let handles: Vec<_> = (0..CHUNK * CHUNKS)
            .map(|n| table.insert(n).unwrap())
            .collect();
        assert!(table.insert(0).is_err());
        assert_eq!(table.remove(handles[40_000]).as_deref(), Some(&40_000));
        assert!(table.insert(0).is_ok());
    }

    #[test]
    fn racing_releases_drop_each_value_once() {
        let (table, value) = (table(Kind::Reader), Arc::new(()));
        let handles: Vec<_> = (0..20_000)
            .map(|n| table.insert((n, value.clone())).unwrap())
            .collect();
        let release_all = || {
            let released = handles.iter().enumerate().filter(|&(n, &handle)| {
                assert!(table.get(handle).is_none_or(|pin| pin.0 == n));
                table.remove(handle).is_some()
            });
            released.count()
        };
        let released: usize = thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(release_all));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert_eq!(released, handles.len());
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
