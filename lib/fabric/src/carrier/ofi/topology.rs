//! How far an adapter is from a GPU or a CPU, as sysfs tells it.

use std::fs;
use std::path::{Path, PathBuf};

/// Traffic that leaves a PCI tree crosses the CPU, and may then cross to another one.
const ACROSS_HOST_BRIDGE: u32 = 100;
const ACROSS_NUMA_NODES: u32 = 200;

/// Where a flow's memory is.
pub(super) enum Place {
    /// On the GPU with this PCI address.
    Gpu(String),
    /// On the NUMA node of this CPU.
    Cpu(usize),
}

/// Less is nearer. An adapter that sysfs does not place counts as on the same NUMA node.
pub(super) fn distance(sysfs: &Path, adapter: &str, place: &Place) -> u32 {
    let device = |class| {
        sysfs
            .join(class)
            .join(adapter)
            .join("device")
            .canonicalize()
    };
    let Ok(adapter) = device("class/infiniband").or_else(|_| device("class/net")) else {
        return ACROSS_HOST_BRIDGE;
    };
    let is_remote = match place {
        Place::Gpu(address) => {
            let gpu = sysfs.join("bus/pci/devices").join(address).canonicalize();
            let gpu = gpu.unwrap_or_default();
            if let Some(hops) = hops(&adapter, &gpu) {
                return hops;
            }
            (numa_node(&adapter).zip(numa_node(&gpu))).is_some_and(|(one, other)| one != other)
        }
        Place::Cpu(cpu) => numa_node(&adapter).is_some_and(|node| {
            let member = format!("devices/system/node/node{node}/cpu{cpu}");
            !sysfs.join(member).exists()
        }),
    };
    match is_remote {
        true => ACROSS_NUMA_NODES,
        false => ACROSS_HOST_BRIDGE,
    }
}

/// The PCI links between two devices below one host bridge.
fn hops(one: &Path, other: &Path) -> Option<u32> {
    let pairs = one
        .iter()
        .zip(other)
        .take_while(|(one, other)| one == other);
    let common: PathBuf = pairs.map(|(name, _)| name).collect();
    let is_bridge = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"pci0");
    let below = |path: &Path| (path.iter().count() - common.iter().count()) as u32;
    (common.iter().any(is_bridge)).then(|| below(one) + below(other))
}

/// The kernel writes -1 where it does not know.
fn numa_node(device: &Path) -> Option<u32> {
    let text = fs::read_to_string(device.join("numa_node")).ok()?;
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// From `tests/sysfs/record --qemu`. The first node has two switches, each with a GPU and an
    /// adapter, and a lone adapter below another host bridge. The second has a GPU and an adapter
    /// in slots of their own.
    const SERVER: &str = include_str!("../../../tests/sysfs/qemu-two-nodes.txt");
    /// In that order.
    const ADAPTERS: [&str; 4] = ["eth2", "eth3", "eth1", "eth0"];
    /// Made up: a virtual machine that is told nothing of its host.
    const FLAT: &str = "
        link bus/pci/devices/0000:00:1e.0 devices/pci0000:00/0000:00:1e.0
        link class/net/eth2/device devices/pci0000:00/0000:00:06.0
        link class/net/eth3/device devices/pci0000:00/0000:00:07.0
        file devices/pci0000:00/0000:00:06.0/numa_node -1
        file devices/pci0000:00/0000:00:07.0/numa_node -1";

    fn distances(recording: &str, place: Place) -> [u32; 4] {
        let root = tempfile::tempdir().unwrap();
        for line in recording.lines().filter(|line| !line.starts_with('#')) {
            let [kind, path, value] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                continue;
            };
            let (path, target) = (root.path().join(path), root.path().join(value));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match kind {
                "link" => fs::create_dir_all(&target).and_then(|()| symlink(target, path)),
                _ => fs::write(path, format!("{value}\n")),
            }
            .unwrap();
        }
        ADAPTERS.map(|adapter| distance(root.path(), adapter, &place))
    }

    #[test]
    fn a_gpu_is_nearest_to_its_switch_then_its_host_bridge_then_its_numa_node() {
        // QEMU's adapters are not RDMA devices, whose class has the same link.
        for recording in [SERVER, &SERVER.replace("class/net", "class/infiniband")] {
            let from = |address: &str| distances(recording, Place::Gpu(address.into()));
            assert_eq!(from("0000:23:00.0"), [4, 8, 100, 200]);
            assert_eq!(from("0000:27:00.0"), [8, 4, 100, 200]);
            assert_eq!(from("0000:81:00.0"), [200, 200, 200, 100]);
        }
    }

    #[test]
    fn a_cpu_is_nearest_to_its_numa_node() {
        assert_eq!(distances(SERVER, Place::Cpu(0)), [100, 100, 100, 200]);
        assert_eq!(distances(SERVER, Place::Cpu(1)), [200, 200, 200, 100]);
    }

    #[test]
    fn what_sysfs_does_not_know_decides_nothing() {
        assert_eq!(distances(FLAT, Place::Cpu(3)), [100; 4]);
        let gpu = |address: &str| Place::Gpu(address.into());
        assert_eq!(distances(FLAT, gpu("0000:00:1e.0"))[..2], [2, 2]);
        assert_eq!(distances(SERVER, gpu("0000:ff:00.0")), [100; 4]);
    }
}
