//! Loading libfabric, in a process of its own so that nothing has loaded it before.

use std::ffi::CString;
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use grainline_ofi::*;

/// Runs the named test again in a child, and says whether this is that child.
fn is_child(test: &str, environment: &[(&str, &str)]) -> bool {
    if env::var_os("GRAINLINE_OFI_CHILD").is_some() {
        return true;
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", test])
        .env("GRAINLINE_OFI_CHILD", "1")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{report}"
    );
    false
}

fn handlers() -> Vec<usize> {
    let handler = |signal| {
        // SAFETY: all zeros is a valid `sigaction`, and a null new action only queries.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    };
    (1..32).map(handler).collect()
}

#[test]
fn signal_handlers_are_left_as_they_were() {
    if !is_child("loading::signal_handlers_are_left_as_they_were", &[]) {
        return;
    }
    extern "C" fn ours(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGTERM, ours as *const () as usize) };
    let before = handlers();
    assert!(
        !fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("libfabric.so")
    );

    let info = Query::new("shm", EndpointType::Rdm)
        .caps(sys::FI_MSG)
        .run()
        .unwrap()
        .remove(0);
    let domain = Domain::open(&Fabric::open(&info).unwrap(), &info).unwrap();
    let completions = CompletionQueue::open(&domain, 8).unwrap();
    let events = EventQueue::open(&domain).unwrap();
    let _endpoint = Endpoint::open(&info, &completions, &events).unwrap();
    assert_eq!(handlers(), before);
}

/// Debian's libfabric links a library that takes SIGTERM early in a load of 200 ms, and exits on it.
#[test]
fn a_signal_during_the_load_reaches_the_programs_handler() {
    let name = "loading::a_signal_during_the_load_reaches_the_programs_handler";
    if !is_child(name, &[]) {
        return;
    }
    static HEARD: AtomicBool = AtomicBool::new(false);
    extern "C" fn ours(_: i32) {
        HEARD.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores a flag.
    unsafe { libc::signal(libc::SIGTERM, ours as *const () as usize) };
    let (before, loading) = (handlers(), std::thread::spawn(version));
    while handlers() == before && !loading.is_finished() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let is_lent = handlers() != before;
    if is_lent {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(loading.as_pthread_t(), libc::SIGTERM) };
    }
    loading.join().unwrap().unwrap();
    assert_eq!(
        (HEARD.load(Ordering::Relaxed), handlers()),
        (is_lent, before)
    );
}

#[test]
fn queries_and_handlers_survive_a_rescan() {
    if !is_child("loading::queries_and_handlers_survive_a_rescan", &[]) {
        return;
    }
    let open = || {
        let query = Query::new("shm", EndpointType::Rdm).caps(sys::FI_MSG);
        let info = query.run().unwrap().remove(0);
        let domain = Domain::open(&Fabric::open(&info).unwrap(), &info).unwrap();
        let completions = CompletionQueue::open(&domain, 8).unwrap();
        Endpoint::open(&info, &completions, &EventQueue::open(&domain).unwrap()).unwrap()
    };
    let (before, environment) = (handlers(), env::vars_os().collect::<Vec<_>>());
    let old = open();
    rescan().unwrap();
    open().add_peer(&old.address().unwrap()).unwrap();
    assert_eq!(handlers(), before);
    assert!(
        environment
            .iter()
            .all(|(name, value)| env::var_os(name).as_ref() == Some(value))
    );
    assert_eq!(env::var_os("FI_MR_CACHE_MAX_COUNT"), None);
}

/// With the cache, the same memory gets its old key again, since closing has not revoked it.
#[test]
#[ignore = "needs the verbs guest"]
fn verbs_keeps_no_registration_after_it_is_closed_needs_guest() {
    let query = Query::new("verbs", EndpointType::Msg).caps(sys::FI_MSG | sys::FI_RMA);
    let info = query.run().unwrap().remove(0);
    let domain = Domain::open(&Fabric::open(&info).unwrap(), &info).unwrap();
    let bytes = vec![1u8; 1 << 20];
    let memory = Memory {
        address: bytes.as_ptr() as u64,
        len: bytes.len(),
        kind: MemoryKind::Host,
    };
    let key = || {
        // SAFETY: the bytes outlive the regions, whose keys nobody learns.
        unsafe { domain.register(&memory, sys::FI_REMOTE_WRITE, 0) }
            .unwrap()
            .key()
    };
    assert_ne!(key(), key());
    assert_eq!(env::var_os("FI_MR_CACHE_MAX_COUNT"), None);
}

/// A constructor runs with the loader's lock held, so it must not wait for a thread that needs it.
#[test]
fn a_plugins_constructor_may_be_the_first_caller() {
    if !is_child(
        "loading::a_plugins_constructor_may_be_the_first_caller",
        &[],
    ) {
        return;
    }
    static LOADED: AtomicBool = AtomicBool::new(false);
    extern "C" fn construct() {
        LOADED.store(version().is_ok(), Ordering::Relaxed);
    }
    let plugin = format!("{}/constructor.so", env!("CARGO_TARGET_TMPDIR"));
    let source = format!("{plugin}.c");
    let call = format!("((void (*)(void)){:p})();", construct as *const ());
    let code = format!("__attribute__((constructor)) static void run(void) {{ {call} }}");
    fs::write(&source, code).unwrap();
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o", &plugin, &source])
        .status();
    assert!(built.unwrap().success());

    let plugin = CString::new(plugin).unwrap();
    // SAFETY: the path is a C string, and the constructor calls a function of this process.
    unsafe {
        libc::alarm(120);
        assert!(!libc::dlopen(plugin.as_ptr(), libc::RTLD_NOW).is_null());
    }
    assert!(LOADED.load(Ordering::Relaxed));
}

#[test]
fn a_missing_library_says_what_to_install() {
    let environment = [("GRAINLINE_LIBFABRIC", "/nonexistent/libfabric.so.1")];
    if is_child(
        "loading::a_missing_library_says_what_to_install",
        &environment,
    ) {
        let message = version().unwrap_err().to_string();
        assert!(
            message.contains("/nonexistent") && message.contains("install libfabric1"),
            "{message}"
        );
    }
}
