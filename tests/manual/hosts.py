"""Two hosts made of namespaces, joined only to each other, with a shell on each."""

import os
import select
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

ADDRESSES = {"studio": "10.1.0.1", "gallery": "10.1.0.2"}
# The seconds that one command may take. Some compile.
LIMIT = 1800

# Takes a command from each line of its input, and answers with the exit status on descriptor $1.
SHELL = """
set -euo pipefail
hostname "$2"
ip link set lo up
for folder in /dev/shm /opt; do mount -t tmpfs tmpfs $folder; done
echo "$3" >/opt/hosts && mount --bind /opt/hosts /etc/hosts
export HOME=/opt/home && mkdir $HOME
answers=$1 started=()
set +e
while read -r typed; do
    echo "$2\\$ $typed"
    eval "$typed" </dev/null {answers}>&-
    echo $? >&"$answers"
done
"""


class Host:
    """A shell with its own network, /dev/shm, /opt, home and name. All that it starts ends with it."""

    def __init__(self, name: str, folder: Path, environment: dict[str, str], log: IO[str]) -> None:
        self.name = name
        self.answers, theirs = os.pipe()
        names = "\n".join(["127.0.0.1 localhost", *(f"{address} {host}" for host, address in ADDRESSES.items())])
        namespaces = ["unshare", "--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self.shell = subprocess.Popen(
            [*namespaces, "bash", "-c", SHELL, "bash", str(theirs), name, names],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[theirs],
            text=True,
        )
        os.close(theirs)

    def run(self, command: str) -> bool:
        if self.shell.poll() is not None:
            return False
        print(command, file=self.shell.stdin, flush=True)
        return bool(select.select([self.answers], [], [], LIMIT)[0]) and os.read(self.answers, 16) == b"0\n"

    def close(self) -> None:
        self.shell.kill()
        self.shell.wait()
        os.close(self.answers)


@contextmanager
def two_hosts(folder: Path, environment: dict[str, str], log: IO[str]) -> Iterator[dict[str, Host]]:
    with ExitStack() as stack:
        hosts = {}
        for name in ADDRESSES:
            hosts[name] = Host(name, folder, environment, log)
            stack.callback(hosts[name].close)
            # Only once it answers is the process in its own network.
            if not hosts[name].run("true"):
                raise OSError(f"cannot make the host {name}")
        studio, gallery = (str(host.shell.pid) for host in hosts.values())
        cable = ["eth0", "netns", studio, "type", "veth", "peer", "name", "eth0", "netns", gallery]
        subprocess.run(["ip", "link", "add", *cable], check=True)
        for name, host in hosts.items():
            if not host.run(f"ip address add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up"):
                raise OSError(f"cannot give {name} its address")
        yield hosts
