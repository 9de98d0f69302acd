//! Loom's stand-in for the words of a flow that its writer changes.
//!
//! The mapped files keep the state from before the scenario, so every execution starts alike.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// Loom forgets older values of an atomic, and would then miss executions.
const LONGEST_HISTORY: usize = 7;

pub(super) type Cell = Rc<loom::sync::atomic::AtomicU64>;

/// An inode and an offset: the same for the writer's mapping and the reader's.
type Place = (u64, usize);

thread_local! {
    // Loom runs all of a model's threads on the test's own.
    static MEMORY: RefCell<Option<Memory>> = const { RefCell::new(None) };
}

struct Memory {
    mappings: Vec<(Range<usize>, Place)>,
    words: BTreeMap<Place, Word>,
    payload: Vec<PayloadWord>,
    reading: bool,
}

struct Word {
    initial: u64,
    cell: Cell,
    history: usize,
}

struct PayloadWord {
    pointer: *mut u32,
    initial: u32,
    latest: u32,
}

impl Word {
    fn new(initial: u64) -> Self {
        Self {
            initial,
            cell: Cell::new(initial.into()),
            history: 1,
        }
    }
}

fn with<T>(action: impl FnOnce(&mut Memory) -> T) -> T {
    MEMORY.with_borrow_mut(|memory| action(memory.as_mut().expect("a model is running")))
}

/// Takes over the flows in `domain` while `run` runs, with the payload words at the addresses
/// `payload`, which are the writer's.
pub(super) fn take_over(domain: &Path, payload: &[usize], run: impl FnOnce()) {
    let payload = payload.iter().map(|&address| {
        let pointer = std::ptr::with_exposed_provenance_mut::<u32>(address);
        // SAFETY: the scenario's writer keeps it mapped.
        let initial = unsafe { pointer.read() };
        PayloadWord {
            pointer,
            initial,
            latest: initial,
        }
    });
    MEMORY.set(Some(Memory {
        mappings: mappings_in(domain),
        words: BTreeMap::new(),
        payload: payload.collect(),
        reading: false,
    }));
    // Also after a panic, since dropping the scenario's handles must not call loom.
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            MEMORY.take();
        }
    }
    let _release = Release;
    run();
}

fn mappings_in(domain: &Path) -> Vec<(Range<usize>, Place)> {
    let hex = |text| usize::from_str_radix(text, 16).unwrap();
    let domain = domain.canonicalize().unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines()
        .filter(|line| line.contains(domain.to_str().unwrap()))
        .map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            (
                hex(start)..hex(end),
                (fields[4].parse().unwrap(), hex(fields[2])),
            )
        })
        .collect()
}

pub(super) fn is_running() -> bool {
    MEMORY.with_borrow(Option::is_some)
}

/// Starts an execution, with a fresh cell for each word that an earlier one wrote.
pub(super) fn reset() {
    with(|memory| {
        memory.reading = false;
        for word in memory.words.values_mut() {
            *word = Word::new(word.initial);
        }
        for word in &mut memory.payload {
            word.latest = word.initial;
            // SAFETY: as in `take_over`.
            unsafe { word.pointer.write(word.initial) };
        }
    });
}

/// Ends the writer's part of an execution.
pub(super) fn start_reading() {
    note_payload_writes();
    with(|memory| memory.reading = true);
}

impl Memory {
    fn cell(&mut self, address: usize, initial: u64, writes: bool) -> Option<Cell> {
        let mut mappings = self.mappings.iter();
        let (range, (inode, offset)) = mappings.find(|(range, _)| range.contains(&address))?;
        let place = (*inode, offset + address - range.start);
        if writes {
            assert!(!self.reading, "a reader wrote to the flow");
            self.words
                .entry(place)
                .or_insert_with(|| Word::new(initial))
                .history += 1;
        }
        let word = self.words.get(&place)?;
        assert!(
            !self.reading || word.history <= LONGEST_HISTORY,
            "the scenario changes one word too often for loom"
        );
        Some(Rc::clone(&word.cell))
    }
}

/// The cell for an atomic, unless no model is running or the scenario never changes it.
pub(super) fn cell(address: usize, initial: u64, writes: bool) -> Option<Cell> {
    if !is_running() {
        return None;
    }
    note_payload_writes();
    with(|memory| memory.cell(address, initial, writes))
}

/// Makes a relaxed store of each payload word that the writer has changed since its last atomic
/// operation, by whatever means.
pub(super) fn note_payload_writes() {
    with(|memory| {
        for position in 0..memory.payload.len() {
            let word = &mut memory.payload[position];
            // SAFETY: as in `take_over`.
            let value = unsafe { word.pointer.read() };
            if std::mem::replace(&mut word.latest, value) != value {
                let (address, initial) = (word.pointer.addr(), word.initial.into());
                let cell = memory
                    .cell(address, initial, true)
                    .expect("it is in the flow");
                cell.store(value.into(), Relaxed);
            }
        }
    });
}

/// Reads a payload word in place, through a reader's mapping.
///
/// # Safety
/// `pointer` must be aligned and mapped.
pub(super) unsafe fn read_payload(pointer: *const u8) -> u32 {
    match cell(pointer.addr(), 0, false) {
        Some(cell) => cell.load(Relaxed) as u32,
        // SAFETY: the caller vouches for it.
        None => unsafe { pointer.cast::<u32>().read() },
    }
}
