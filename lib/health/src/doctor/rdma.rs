//! What the kernel says of RDMA devices, which tells why libfabric offers no `verbs`.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::finding::{Check, Finding, Level};

const CHECK: Check = Check("rdma");

pub(super) fn present(root: &Path) -> bool {
    !entries(&root.join("sys/class/infiniband")).is_empty()
}

/// `root` is `/`, except in tests.
pub(super) fn devices(root: &Path) -> Vec<Finding> {
    if !present(root) {
        return vec![CHECK.found(
            Level::Note,
            "the kernel has no RDMA device, so hosts are linked by the encrypted stream",
            "for verbs, load the NIC's RDMA driver and ib_uverbs and rdma_ucm; in a pod, request \
             the RDMA resource",
        )];
    }
    let mut findings = Vec::new();
    for device in entries(&root.join("sys/class/infiniband")) {
        for port in entries(&device.join("ports")) {
            let state = std::fs::read_to_string(port.join("state")).unwrap_or_default();
            let state = state.rsplit(' ').next().unwrap_or_default().trim();
            let message = format!("{} port {} is {state}", name(&device), name(&port));
            findings.push(match state {
                "ACTIVE" => CHECK.ok(message),
                _ => CHECK.found(
                    Level::Warning,
                    message,
                    "bring its network interface up and check the cable; InfiniBand also needs a \
                     subnet manager",
                ),
            });
        }
    }
    let nodes = entries(&root.join("dev/infiniband"));
    for (node, module) in [("uverbs", "ib_uverbs"), ("rdma_cm", "rdma_ucm")] {
        let usable = |path: &PathBuf| {
            name(path).starts_with(node)
                && rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).is_ok()
        };
        if !nodes.iter().any(usable) {
            findings.push(CHECK.found(
                Level::Warning,
                format!("/dev/infiniband/{node}* is missing, or closed to this user"),
                format!("modprobe {module}, and pass /dev/infiniband into the container"),
            ));
        }
    }
    findings
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let found = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_down_and_a_missing_node_are_named() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(devices(root.path())[0].level, Level::Note);
        for (file, text) in [
            ("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n"),
            ("dev/infiniband/uverbs0", ""),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let found: Vec<_> = devices(root.path())
            .into_iter()
            .map(|f| (f.level, f.message))
            .collect();
        assert_eq!(found[0], (Level::Ok, "mlx5_0 port 1 is ACTIVE".into()));
        assert_eq!(found[1], (Level::Warning, "mlx5_1 port 1 is DOWN".into()));
        assert!(found.len() == 3 && found[2].1.contains("rdma_cm"));
    }
}
