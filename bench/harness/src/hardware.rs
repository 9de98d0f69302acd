//! Describes the machine that a report was measured on.

use serde_json::{Map, Value};

use crate::usage::kilobytes;

/// The processor, memory, kernel and present load.
pub fn describe() -> Map<String, Value> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let cpuinfo = read("/proc/cpuinfo");
    let model = cpuinfo
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == "model name")
        .map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = kilobytes(&read("/proc/meminfo"), "MemTotal:").map(|size| size * 1024);
    let load = read("/proc/loadavg");
    let load: Option<f64> = load.split(' ').next().and_then(|load| load.parse().ok());
    let system = rustix::system::uname();
    let kernel = system.release().to_string_lossy();
    [
        ("cpu", Value::from(model)),
        ("cores", cores.into()),
        ("memory_bytes", memory.into()),
        ("kernel", kernel.into()),
        ("load_average", load.into()),
    ]
    .into_iter()
    .map(|(key, value)| (key.to_owned(), value))
    .collect()
}
