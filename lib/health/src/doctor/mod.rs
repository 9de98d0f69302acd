//! Looks for what makes RDMA and GPU flows fail obscurely, and says how to mend it.

mod devices;
mod finding;
mod host;
mod rdma;

use std::path::Path;

pub use finding::{Finding, Level};

/// Checks this host, and each of `domains`. `backend` names the payload backend whose devices are
/// listed, usually `cuda`. Nothing is changed.
pub fn examine(domains: &[impl AsRef<Path>], backend: &str) -> Vec<Finding> {
    let root = Path::new("/");
    let has_rdma = rdma::present(root);
    let (gpus, device) = devices::gpus(backend);
    let mut findings: Vec<_> = domains
        .iter()
        .flat_map(|domain| host::domain(domain.as_ref()))
        .collect();
    findings.extend([host::tai_offset(), host::locked_memory(has_rdma)]);
    findings.extend(rdma::devices(root));
    findings.extend(devices::providers(device, has_rdma));
    findings.extend(gpus);
    findings
}
