//! Checks of libfabric's providers and of GPUs.

use grainline::payload::{Backend, Device};
use grainline_fabric::{Provider, ProviderInterface};

use super::finding::{Check, Finding, Level};

/// `device` is one to try `FI_HMEM` with, since a provider's own word on that is not reliable.
pub(super) fn providers(device: Option<Device>, has_rdma: bool) -> Vec<Finding> {
    let check = Check("libfabric");
    let survey = match grainline_fabric::survey(device) {
        Ok(survey) => survey,
        Err(cause) => {
            let remedy = "install libfabric 1.17 or later (apt install libfabric1); only --provider \
                          and MXL's fabrics API need it";
            let level = if has_rdma {
                Level::Warning
            } else {
                Level::Note
            };
            return vec![check.found(level, cause.to_string(), remedy)];
        }
    };
    let mut findings = vec![check.ok(format!("version {}", survey.version))];
    for &provider in Provider::ALL {
        let interfaces: Vec<_> = survey
            .interfaces
            .iter()
            .filter(|found| found.provider == provider)
            .collect();
        findings.extend(judge_provider(provider, &interfaces, has_rdma));
    }
    findings
}

fn judge_provider(
    provider: Provider,
    interfaces: &[&ProviderInterface],
    has_rdma: bool,
) -> Option<Finding> {
    let check = Check("provider");
    if interfaces.is_empty() {
        let (level, remedy) = match provider {
            Provider::Tcp => (
                Level::Warning,
                "unset FI_PROVIDER, bring an interface up, or install a libfabric built with tcp",
            ),
            Provider::Verbs if has_rdma => (
                Level::Warning,
                "install ibverbs-providers, give the RDMA device's network interface an IP address, and unset FI_PROVIDER",
            ),
            Provider::Verbs => (
                Level::Note,
                "it needs an RDMA device and the ibverbs-providers package",
            ),
            _ => return None,
        };
        return Some(check.found(level, format!("{provider} is not available"), remedy));
    }
    let mut places: Vec<_> = (interfaces.iter())
        .map(|found| {
            found
                .address
                .map_or_else(|| found.name.clone(), |ip| format!("{} ({ip})", found.name))
        })
        .collect();
    places.sort();
    places.dedup();
    let found = format!("{provider} on {}", places.join(", "));
    let advertised = interfaces.iter().any(|found| found.hmem_advertised);
    Some(match interfaces.iter().filter_map(|found| found.hmem_registers).max() {
        Some(true) => check.ok(format!("{found}; HMEM works")),
        _ if provider == Provider::Tcp => check.ok(format!("{found}; no HMEM, so GPU flows are staged through host memory")),
        Some(false) => check.found(
            Level::Note,
            format!("{found}; GPU memory cannot be registered, so GPU flows are staged through host memory"),
            "use a libfabric built with --with-cuda, and load nvidia-peermem or use the open kernel driver (dma-buf)",
        ),
        None if advertised => check.ok(format!("{found}; HMEM is advertised, but there is no GPU to confirm it with")),
        None => check.ok(format!("{found}; no HMEM")),
    })
}

/// The findings, and the first device.
pub(super) fn gpus(backend: &str) -> (Vec<Finding>, Option<Device>) {
    let check = Check("cuda");
    let backend = match Backend::load(backend) {
        Ok(backend) => backend,
        Err(cause) => {
            let remedy = "only GPU payloads need it: install the NVIDIA driver, and keep \
                          libmxl-payload-cuda.so beside the command or in MXL_PAYLOAD_PLUGIN_PATH";
            return (
                vec![check.found(Level::Note, cause.to_string(), remedy)],
                None,
            );
        }
    };
    let mut findings = vec![check.ok(format!(
        "{}, driver {}",
        backend.path().display(),
        backend.driver()
    ))];
    let devices: Vec<_> = backend.devices().collect();
    for &device in &devices {
        findings.push(if device.supports_vmm() {
            check.ok(device.to_string())
        } else {
            let message = format!(
                "{device}; without cuda-vmm, its flows cannot be read from other containers"
            );
            check.found(
                Level::Note,
                message,
                "share the IPC and PID namespaces, or update the driver",
            )
        });
    }
    for &reader in &devices {
        let others = devices.iter().filter(|&&other| other != reader);
        let (near, far): (Vec<&Device>, Vec<_>) =
            others.partition(|&&other| reader.can_access(other).unwrap_or(false));
        let list = |devices: &[&Device]| {
            devices
                .iter()
                .map(|d| d.ordinal().to_string())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (check, ordinal) = (Check("peer-access"), reader.ordinal());
        if !far.is_empty() {
            findings.push(check.found(
                Level::Note,
                format!("device {ordinal} cannot map the memory of device {}", list(&far)),
                "read a flow on its writer's device, or ask for a copy; peer access needs NVLink or \
                 a common PCIe root without ACS (see `nvidia-smi topo -p2p r`)",
            ));
        } else if !near.is_empty() {
            findings.push(check.ok(format!(
                "device {ordinal} can map the memory of device {}",
                list(&near)
            )));
        }
    }
    (findings, devices.first().copied())
}
