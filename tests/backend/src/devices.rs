//! The imitated devices, and the switches in the environment.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use grainline_backend::{DeviceInfo, Failure, Interface, Result, Status, Text};

pub(crate) const MODELS: u32 = 4;
pub(crate) const MEMORY: u64 = 16 << 30;

/// The model of each visible device.
static VISIBLE: LazyLock<Vec<u32>> =
    LazyLock::new(|| match std::env::var("GRAINLINE_TEST_DEVICES") {
        Ok(list) => {
            let models = list.split(',').map_while(|model| model.parse().ok());
            models
                .filter(|&model| model < MODELS)
                .take(MODELS as usize)
                .collect()
        }
        Err(_) => (0..MODELS).collect(),
    });

pub(crate) fn fault(name: &str) -> bool {
    static FAULT: LazyLock<String> =
        LazyLock::new(|| std::env::var("GRAINLINE_TEST_FAULT").unwrap_or_default());
    *FAULT == name
}

pub(crate) fn delay() -> Duration {
    static MICROS: LazyLock<Option<u64>> =
        LazyLock::new(|| std::env::var("GRAINLINE_TEST_DELAY_US").ok()?.parse().ok());
    Duration::from_micros(MICROS.unwrap_or(0))
}

pub(crate) fn count() -> u32 {
    VISIBLE.len() as u32
}

pub(crate) fn model(device: u32) -> u32 {
    VISIBLE[device as usize]
}

/// The ordinal of a model in this process, unless it is hidden.
pub(crate) fn ordinal(model: u32) -> Option<u32> {
    (0..count()).find(|&device| self::model(device) == model)
}

static FAULTED: [AtomicBool; MODELS as usize] = [const { AtomicBool::new(false) }; _];

/// Ends this process's use of the device, as a kernel with a bad address does.
pub(crate) fn crash(device: u32) {
    FAULTED[device as usize].store(true, Ordering::SeqCst);
}

pub(crate) fn health(device: u32) -> Result<()> {
    match FAULTED[device as usize].load(Ordering::SeqCst) {
        true => Err(Failure::new(
            Status::FAILED,
            "a kernel used an illegal address",
        )),
        false => Ok(()),
    }
}

/// Whether the processor can use the device's addresses.
pub(crate) fn is_addressable(device: u32) -> bool {
    model(device) >= 2
}

pub(crate) fn are_peers(device: u32, peer: u32) -> bool {
    model(device) + model(peer) == 1
}

pub(crate) fn describe(device: u32) -> DeviceInfo {
    let model = model(device);
    let mut uuid = *b"grainline-test-0";
    uuid[15] += model as u8;
    DeviceInfo {
        uuid,
        memory: MEMORY,
        interface: if is_addressable(device) {
            Interface::SYSTEM
        } else {
            Interface::NONE
        },
        features: if model == 3 {
            0
        } else {
            DeviceInfo::SHARES_DESCRIPTORS
        },
        name: Text::new(&format!("Test device, model {model}")),
    }
}
