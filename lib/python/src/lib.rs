//! `grainline._native`, which the typed Python package in `../package` wraps. Its API is internal.
//!
//! This half owns what must be right for memory safety: every address that reaches Python comes
//! with the object that keeps it mapped. Shapes, defaults and conveniences are the package's.

mod collective;
mod conversion;
mod definition;
mod device;
mod dlpack;
mod domain;
mod error;
mod follow;
mod grains;
mod info;
mod memory;
mod operand;
mod reader;
mod samples;
mod stream;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::collective::{Group, Step};
    #[pymodule_export]
    use crate::conversion::{Conversion, GraphFilter, convert_planes};
    #[pymodule_export]
    use crate::definition::{build_definition, describe_definition, flow_id_from_name};
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::dlpack::{export_dlpack, import_dlpack};
    #[pymodule_export]
    use crate::domain::Domain;
    #[pymodule_export]
    use crate::follow::Follower;
    #[pymodule_export]
    use crate::grains::{Grain, GrainLoan, GrainReader, GrainWriter};
    #[pymodule_export]
    use crate::info::{index_at, now, time_of};
    #[pymodule_export]
    use crate::memory::Memory;
    #[pymodule_export]
    use crate::samples::{SampleReader, SampleWriter, Window};
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The library's warnings go straight to standard error. Python's `logging` would need the GIL,
    /// which the media threads must never wait for.
    #[pymodule_init]
    fn log_to_stderr(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        use tracing_subscriber::filter::LevelFilter;
        let level = grainline::os::log_level().unwrap_or(None);
        let _ = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(level.unwrap_or(LevelFilter::WARN))
            .with_writer(std::io::stderr)
            .log_internal_errors(false)
            .try_init();
        Ok(())
    }
}
