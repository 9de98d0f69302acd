"""Forming a group from what PyTorch gives a backend: a store, a rank and a size."""

from __future__ import annotations

import json
import os
import secrets
import socket
import stat
from ipaddress import ip_address
from pathlib import Path

import torch.distributed as dist

from .._collective import Group
from .._domain import Domain
from ..errors import InvalidInput


def join(store: dist.Store, rank: int, size: int, timeout: float) -> Group:
    """Each rank tells rank 0 where it is, and is told where to meet."""
    domain = _domain()
    folder, boot = domain.stat(), Path("/proc/sys/kernel/random/boot_id").read_text()
    store.set(f"node/{rank}", f"{boot} {folder.st_dev} {folder.st_ino}")
    if rank == 0:
        nodes = {_take(store, f"node/{other}") for other in range(size)}
        terms = {
            "name": f"torch-{secrets.token_hex(6)}",
            "rendezvous": _free_address(store) if len(nodes) > 1 else "",
        }
        for other in range(size):
            store.set(f"terms/{other}", json.dumps(terms))
    return Group(domain=domain, rank=rank, size=size, timeout=timeout, **json.loads(_take(store, f"terms/{rank}")))


def _take(store: dist.Store, key: str) -> bytes:
    """torchrun keeps its store when ranks start again, and they must not find this."""
    value: bytes = store.get(key)
    store.delete_key(key)
    return value


def _domain() -> Path:
    if named := os.environ.get("GRAINLINE_DOMAIN") or os.environ.get("MXL_DOMAIN"):
        return Domain(named).path
    path = Path(f"/dev/shm/grainline-torch-{os.geteuid()}")
    path.mkdir(0o700, exist_ok=True)
    found = path.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
        raise InvalidInput(f"{path} is not this user's folder; set GRAINLINE_DOMAIN to one on tmpfs")
    # A job that was killed as a whole has left its memory here.
    Domain(path).collect_garbage()
    return path


def _free_address(store: dist.Store) -> str:
    with socket.create_server(("", 0)) as probe:
        port = probe.getsockname()[1]
    host = _own_host(store)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _own_host(store: dist.Store) -> str:
    """This host's address on the way to the store, which every rank has reached."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, dist.TCPStore):
        return socket.gethostname()
    family, kind, _, _, address = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as route:
        route.connect(address)
        own = route.getsockname()[0]
    # A host's own name may lead to loopback there, and to the host elsewhere.
    return str(store.host if ip_address(own).is_loopback else own)
