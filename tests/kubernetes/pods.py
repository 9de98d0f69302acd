"""Runs the pods of a manifest on this machine, as a kubelet would, without Kubernetes.

Each pod gets a network namespace on a private bridge. Each container gets mount, PID and IPC namespaces of its own, a
read-only root that holds little more than /usr, its volumes, and the user 10001 with no capabilities.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

USER = 10001
MANIFESTS = Path(__file__).parents[2] / "k8s"


def run(*command):
    subprocess.run([str(word) for word in command], check=True)


def workload(file, name):
    documents = yaml.safe_load_all((MANIFESTS / file).read_text())
    return next(found for found in documents if found["metadata"]["name"] == name and "template" in found["spec"])


class Cluster:
    """It must be made inside mount and network namespaces that nothing else uses."""

    def __init__(self, programs):
        self.root = Path(tempfile.mkdtemp(prefix="grainline-cluster-"))
        run("mount", "-t", "tmpfs", "tmpfs", self.root)
        for program in programs:
            folder = self.root / "image" / ("lib" if program.suffix == ".so" else "bin")
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(program, folder)
        (self.root / "secret").mkdir()
        for name in ("token", "monitor-token"):
            (self.root / "secret" / name).write_text(os.urandom(16).hex())
        (self.root / "hosts").write_text("127.0.0.1 localhost\n")
        self.pods = []
        run("ip", "link", "add", "cluster", "up", "type", "bridge")
        run("ip", "address", "add", "192.0.2.1/24", "dev", "cluster")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for pod in self.pods:
            pod.stop(show_logs=failure is not None)
        run("ip", "link", "delete", "cluster")
        run("umount", "--lazy", self.root)
        self.root.rmdir()


class Pod:
    def __init__(self, cluster, file, name, hostname=None, host="host", **overrides):
        """`overrides` replace the values of the containers' variables, or add those that Kubernetes would."""
        self.cluster, self.name, self.overrides = cluster, hostname or name, overrides
        self.host = host
        self.spec = workload(file, name)["spec"]["template"]["spec"]
        self.containers = {container["name"]: container for container in self.spec["containers"]}
        self.processes = {}
        self.folder = Path(tempfile.mkdtemp(dir=cluster.root))
        self.folder.chmod(0o755)
        self.volumes = {volume["name"]: self._volume(volume) for volume in self.spec["volumes"]}

        number = len(cluster.pods) + 2
        self.address, self.network = f"192.0.2.{number}", self.folder / "network"
        self.network.touch()
        run("unshare", f"--net={self.network}", "true")
        cluster.pods.append(self)
        inside = ["nsenter", f"--net={self.network}", "ip"]
        self.link = f"pod{number}"
        run(*inside, "link", "add", "eth0", "type", "veth", "peer", "name", self.link, "netns", os.getpid())
        run("ip", "link", "set", self.link, "master", "cluster", "up")
        run(*inside, "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            run(*inside, "link", "set", device, "up")
        with (cluster.root / "hosts").open("a") as hosts:
            hosts.write(f"{self.address} {self.name}\n")

    def _volume(self, volume):
        if "secret" in volume:
            return self.cluster.root / "secret"
        if "hostPath" in volume:
            path = self.cluster.root / self.host / volume["hostPath"]["path"].lstrip("/")
            path.mkdir(parents=True, exist_ok=True)
            return path
        path = self.folder / volume["name"]
        path.mkdir()
        run("mount", "-t", "tmpfs", "-o", f"size={volume['emptyDir']['sizeLimit'].rstrip('i')}", "tmpfs", path)
        return path

    def command(self, container, words=None, as_root=False):
        # The only variable that is not given as a value is the name of the host.
        variables = {
            entry["name"]: entry.get("value", self.host) for entry in container.get("env", [])
        } | self.overrides
        if words is None:
            words = container.get("command", ["grainline"]) + container.get("args", [])
            words = [re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word) for word in words]
        sandbox = ["nsenter", f"--net={self.network}", "bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
        sandbox += ["--hostname", self.name.split(".")[0], "--die-with-parent", "--clearenv", "--proc", "/proc"]
        sandbox += ["--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm", "--perms", "755", "--dir", "/etc"]
        for path in (
            "/usr",
            "/bin",
            "/lib",
            "/lib64",
            "/sys",
            "/etc/alternatives",
            "/etc/ld.so.cache",
            "/etc/nsswitch.conf",
        ):
            sandbox += ["--ro-bind-try", path, path]
        sandbox += ["--ro-bind", self.cluster.root / "image", "/usr/local"]
        sandbox += ["--ro-bind", self.cluster.root / "hosts", "/etc/hosts"]
        for mount in container["volumeMounts"]:
            sandbox += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                self.volumes[mount["name"]],
                mount["mountPath"],
            ]
        for name, value in {"PATH": "/usr/local/bin:/usr/bin:/bin", **variables}.items():
            sandbox += ["--setenv", name, value]
        sandbox += ["--remount-ro", "/"]
        if not as_root:
            sandbox += ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--no-new-privs"]
        return [str(word) for word in sandbox + words]

    def start(self):
        for container in self.spec.get("initContainers", []):
            run(*self.command(container, as_root=container["securityContext"].get("runAsUser") == 0))
        for name, container in self.containers.items():
            with (self.folder / f"{name}.log").open("w") as log:
                command = self.command(container)
                self.processes[name] = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
                )
        return self

    def is_ready(self):
        """Whether every probe passes."""
        for name, container in self.containers.items():
            assert self.processes[name].poll() is None, f"{self.name}/{name} has ended"
            for probe in filter(None, (container.get("livenessProbe"), container.get("readinessProbe"))):
                if "exec" in probe:
                    command = self.command(container, probe["exec"]["command"])
                else:
                    port = next(port for port in container["ports"] if port["name"] == probe["httpGet"]["port"])
                    url = f"http://{self.address}:{port['containerPort']}{probe['httpGet']['path']}"
                    command = ["curl", "--fail", "--noproxy", "*", "--max-time", "10", url]
                if subprocess.run(command, capture_output=True).returncode != 0:
                    return False
        return True

    def stop(self, show_logs):
        for name, process in self.processes.items():
            process.kill()
            process.wait()
            if show_logs:
                print(f"--- {self.name}/{name}\n{(self.folder / f'{name}.log').read_text()}")
        run("ip", "link", "delete", self.link)
