//! Faults planted in the real code, to show that the model would catch them.

use std::cell::Cell;
use std::fs;
use std::panic::Location;
use std::path::Path;
use std::sync::atomic::Ordering;

thread_local! {
    static PLANTED: Cell<Option<(Fault, u32)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Weakening {
    /// The operation's ordering becomes `Relaxed`.
    Weaken,
    /// The store or fence is left out.
    Omit,
}

/// A harm to the first operation in `function` whose line has `text`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub file: &'static str,
    pub function: &'static str,
    pub text: &'static str,
    pub harm: Weakening,
}

impl Fault {
    pub(super) fn planted<T>(self, run: impl FnOnce() -> T) -> T {
        PLANTED.set(Some((self, self.line())));
        let result = run();
        PLANTED.set(None);
        result
    }

    fn line(&self) -> u32 {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src")
            .join(self.file);
        let start = format!("fn {}(", self.function);
        (1..)
            .zip(fs::read_to_string(path).unwrap().lines())
            .skip_while(|(_, line)| !line.contains(&start))
            .skip(1)
            .take_while(|(_, line)| !line.contains("fn "))
            .find(|(_, line)| line.contains(self.text))
            .unwrap_or_else(|| panic!("the code has changed, so update {self:?}"))
            .0
    }
}

pub(super) fn is_planted() -> bool {
    PLANTED.get().is_some()
}

/// The ordering that the calling operation gets, or none if it is left out.
#[track_caller]
pub(super) fn apply(order: Ordering) -> Option<Ordering> {
    let caller = Location::caller();
    match PLANTED.get() {
        Some((fault, line)) if caller.line() == line && caller.file().ends_with(fault.file) => {
            matches!(fault.harm, Weakening::Weaken).then_some(Ordering::Relaxed)
        }
        _ => Some(order),
    }
}
