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

    /// Two sockets. The first has two switches, each with a GPU and an adapter, and a lone adapter
    /// below another host bridge. The second has a GPU and an adapter in slots of their own.
    const SERVER: &str = "
        gpu0   0 pci0000:00/0000:00:01.1/0000:01:00.0/0000:02:08.0/0000:07:00.0
        mlx5_0 0 pci0000:00/0000:00:01.1/0000:01:00.0/0000:02:04.0/0000:0c:00.0
        gpu1   0 pci0000:00/0000:00:03.1/0000:0d:00.0/0000:0e:08.0/0000:0f:00.0
        mlx5_1 0 pci0000:00/0000:00:03.1/0000:0d:00.0/0000:0e:04.0/0000:12:00.0
        mlx5_2 0 pci0000:40/0000:40:01.1/0000:41:00.0
        gpu2   1 pci0000:80/0000:80:01.1/0000:81:00.0
        mlx5_3 1 pci0000:c0/0000:c0:01.1/0000:c1:00.0";
    /// A virtual machine that is told nothing of its host.
    const FLAT: &str = "
        gpu0   -1 pci0000:00/0000:00:1e.0
        mlx5_0 -1 pci0000:00/0000:00:06.0
        mlx5_1 -1 pci0000:00/0000:00:07.0";

    /// Each line has a device's name, NUMA node and path. CPU `n` is on node `n`.
    fn sysfs(devices: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let folder = |path: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(&path).unwrap();
            path
        };
        for line in devices.trim().lines() {
            let [name, node, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let device = folder(&format!("devices/{path}"));
            fs::write(device.join("numa_node"), format!("{node}\n")).unwrap();
            let address = device.file_name().unwrap();
            symlink(&device, folder("bus/pci/devices").join(address)).unwrap();
            let adapter = folder(&format!("class/infiniband/{name}"));
            symlink(&device, adapter.join("device")).unwrap();
            folder(&format!("devices/system/node/node{node}/cpu{node}"));
        }
        root
    }

    fn distances(devices: &str, place: Place) -> [u32; 4] {
        let root = sysfs(devices);
        [0, 1, 2, 3].map(|number| distance(root.path(), &format!("mlx5_{number}"), &place))
    }

    #[test]
    fn a_gpu_is_nearest_to_its_switch_then_its_host_bridge_then_its_numa_node() {
        let from = |address: &str| distances(SERVER, Place::Gpu(address.into()));
        assert_eq!(from("0000:07:00.0"), [4, 8, 100, 200]);
        assert_eq!(from("0000:0f:00.0"), [8, 4, 100, 200]);
        assert_eq!(from("0000:81:00.0"), [200, 200, 200, 100]);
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
