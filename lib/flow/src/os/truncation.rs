//! Surviving a flow's file being cut short while it is mapped.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Set when any file of one open flow has been found cut short.
pub(crate) type Truncated = Arc<AtomicBool>;

/// Each mapping's length and flag, by its address.
type Mappings = BTreeMap<usize, (usize, Truncated)>;
type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What SIGBUS did before the guard was installed.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// The handler may lock this, because no thread touches a flow while it holds the lock. The
/// standard mutex is a bare futex, which never allocates.
fn mappings() -> MutexGuard<'static, Mappings> {
    static MAPPINGS: Mutex<Mappings> = Mutex::new(BTreeMap::new());
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the process alive when someone cuts short a file of a flow that is opened from now on.
///
/// Touching the lost part of a mapped file raises SIGBUS. With this handler installed, that flow
/// alone becomes [`Damaged`](crate::Error::Damaged), and no grain or window of it passes its check.
/// Any other SIGBUS goes where it went before. A library leaves signals to its host, so call this
/// first thing in `main`, and do not block SIGBUS.
pub fn guard_against_truncation() {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    PREVIOUS.get_or_init(|| unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    });
}

pub(crate) fn is_guarded() -> bool {
    PREVIOUS.get().is_some()
}

/// The caller must [`unregister`] the mapping before it unmaps it.
pub(crate) fn register(start: *const u8, len: usize, truncated: &Truncated) {
    if is_guarded() {
        mappings().insert(start.expose_provenance(), (len, Arc::clone(truncated)));
    }
}

pub(crate) fn unregister(start: *const u8) {
    if is_guarded() {
        mappings().remove(&start.addr());
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which has an address for this code. `previous` is
    // what `sigaction` gave, and its flags say which signature its handler has.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR && replace_with_zeros((*info).si_addr().addr()) {
            return;
        }
        let previous = PREVIOUS.wait();
        if previous.sa_flags & libc::SA_SIGINFO != 0 && previous.sa_sigaction > libc::SIG_IGN {
            std::mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        } else {
            libc::sigaction(signal, previous, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
}

/// Puts private memory in place of the flow's mapping at `address`, if there is one, so that the
/// access can be repeated.
fn replace_with_zeros(address: usize) -> bool {
    let mappings = mappings();
    let found = mappings.range(..=address).next_back();
    found.is_some_and(|(&start, (len, truncated))| {
        if address - start >= *len {
            return false;
        }
        // First, so that whoever reads one of the zeros then finds the flag.
        truncated.store(true, SeqCst);
        let start = std::ptr::with_exposed_provenance_mut(start);
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: a registered range is still mapped, and other processes could zero it anyway.
        unsafe { mmap_anonymous(start, *len, ProtFlags::READ | ProtFlags::WRITE, flags) }.is_ok()
    })
}
