//! iceoryx2 behind four C functions, so that `grainline bench flow` can time it with the loop that
//! times the MXL libraries. This crate's Rust API is internal.
//!
//! A process has one publisher or one subscriber, of 8-byte samples.

use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{Ordering, fence};

use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;

enum Port {
    Publisher(Publisher<ipc::Service, u64, ()>),
    Subscriber(Subscriber<ipc::Service, u64, ()>),
}

/// The port is dropped before its node.
struct End(Port, #[expect(dead_code)] Node<ipc::Service>);

fn open(directory: &CStr, publishes: bool) -> Result<End, Box<dyn Error>> {
    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    config
        .global
        .set_root_path(&Path::new(directory.to_bytes())?);
    let node = NodeBuilder::new()
        .config(&config)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc::Service>()?;
    // One port of each kind is its fastest setting.
    let service = node
        .service_builder(&directory.to_str()?.try_into()?)
        .publish_subscribe::<u64>()
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(1024)
        .open_or_create()?;
    let port = match publishes {
        true => Port::Publisher(service.publisher_builder().create()?),
        false => Port::Subscriber(service.subscriber_builder().create()?),
    };
    Ok(End(port, node))
}

/// Opens one end of the service that lives in `directory`. Returns NULL on failure.
///
/// # Safety
/// `directory` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_open(directory: *const c_char, publishes: bool) -> *mut c_void {
    // SAFETY: passed on to the caller.
    match open(unsafe { CStr::from_ptr(directory) }, publishes) {
        Ok(end) => Box::into_raw(Box::new(end)).cast(),
        Err(error) => {
            eprintln!("iceoryx2: {error}");
            std::ptr::null_mut()
        }
    }
}

/// Borrows and fills a sample, then stores `clock()` in it and sends it. Returns whether that worked.
///
/// # Safety
/// `end` is from [`bench_open`] on this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_send(end: *mut c_void, clock: extern "C" fn() -> u64) -> bool {
    // SAFETY: passed on to the caller.
    let End(Port::Publisher(publisher), _) = (unsafe { &*end.cast() }) else {
        return false;
    };
    publisher.loan_uninit().is_ok_and(|sample| {
        let mut sample = std::hint::black_box(sample.write_payload(0));
        fence(Ordering::SeqCst);
        *sample = clock();
        sample.send().is_ok()
    })
}

/// Polls for a sample and returns its age by `clock`, or `u64::MAX` on failure.
///
/// # Safety
/// As for [`bench_send`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_receive(end: *mut c_void, clock: extern "C" fn() -> u64) -> u64 {
    // SAFETY: passed on to the caller.
    let End(Port::Subscriber(subscriber), _) = (unsafe { &*end.cast() }) else {
        return u64::MAX;
    };
    // About a minute's worth, in case the publisher has died.
    for _ in 0..u32::MAX {
        match subscriber.receive() {
            Ok(None) => {}
            Ok(Some(sample)) => {
                let sent = *sample;
                return clock() - sent;
            }
            Err(_) => break,
        }
    }
    u64::MAX
}

/// # Safety
/// As for [`bench_send`], and `end` is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_close(end: *mut c_void) {
    // SAFETY: passed on to the caller.
    drop(unsafe { Box::<End>::from_raw(end.cast()) });
}
