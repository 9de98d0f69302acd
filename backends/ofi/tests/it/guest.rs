//! Loading libfabric, in a process of its own so that nothing has loaded it before.

use std::ffi::CString;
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
    if !is_child("guest::signal_handlers_are_left_as_they_were", &[]) {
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
    let _endpoint = Endpoint::datagram(
        &domain,
        &info,
        &completions,
        &AddressVector::open(&domain).unwrap(),
    )
    .unwrap();
    assert_eq!(handlers(), before);
}

/// Debian's libfabric links a library that takes SIGTERM early in a load of 200 ms.
#[test]
fn signal_handlers_are_not_lent_out_for_the_whole_load() {
    if !is_child(
        "guest::signal_handlers_are_not_lent_out_for_the_whole_load",
        &[],
    ) {
        return;
    }
    let (before, loading) = (handlers(), std::thread::spawn(version));
    let (mut looks, mut taken) = (0, 0);
    while !loading.is_finished() {
        looks += 1;
        taken += u32::from(handlers() != before);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    loading.join().unwrap().unwrap();
    assert!(taken <= 20 + looks / 2, "taken at {taken} of {looks} looks");
}

/// A constructor runs with the loader's lock held, so it must not wait for a thread that needs it.
#[test]
fn a_plugins_constructor_may_be_the_first_caller() {
    if !is_child("guest::a_plugins_constructor_may_be_the_first_caller", &[]) {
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
        "guest::a_missing_library_says_what_to_install",
        &environment,
    ) {
        let message = version().unwrap_err().to_string();
        assert!(
            message.contains("/nonexistent") && message.contains("install libfabric1"),
            "{message}"
        );
    }
}
