//! Describes the machine that a report was measured on.

use procfs::{CpuInfo, Current, LoadAverage, Meminfo};
use serde_json::{Map, Value};

/// The host name, processor, memory, kernel and present load.
pub fn describe() -> Map<String, Value> {
    let cpus = CpuInfo::current().ok();
    let model = cpus.as_ref().and_then(|cpus| cpus.model_name(0));
    let model = model.unwrap_or(std::env::consts::ARCH);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = Meminfo::current().ok().map(|memory| memory.mem_total);
    let load = LoadAverage::current().ok();
    let load = load.map(|load| (f64::from(load.one) * 100.0).round() / 100.0);
    let system = rustix::system::uname();
    let kernel = system.release().to_string_lossy();
    [
        ("host", system.nodename().to_string_lossy().into()),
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
