import importlib.util
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import grainline
import pytest

RANKS = Path(__file__).with_name("torch_ranks.py")
CHECKS = ["reductions", "movements", "asynchronous", "subgroups", "messages", "pieces", "refusals", "training"]
DEADLINE = 600

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="runs with --full")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="needs_gpu")])


@pytest.fixture
def meeting():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}


def test_the_package_does_not_import_pytorch(spawn):
    assert spawn("import grainline, sys; print('torch' in sys.modules)").communicate(timeout=DEADLINE)[0] == "False\n"


@needs_torch
@devices
def test_everything_under_torchrun_with_no_settings(device, meeting):
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_DOMAIN")} | meeting
    address = ["--master-addr=127.0.0.1", f"--master-port={meeting['MASTER_PORT']}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", *address]
    checks = [*CHECKS, *["streams"] * (device == "cuda"), "sharding", "leftovers"]
    printed = subprocess.check_output([*torchrun, RANKS, device, *checks], env=variables, text=True, timeout=DEADLINE)
    assert printed.count("done") == 3


@needs_torch
@devices
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_killed_rank_raises_on_the_others(domain, spawn, meeting, device, nodes):
    domains = [domain.path / f"node {rank * nodes // 3}" for rank in range(3)]
    ranks = []
    for rank, path in enumerate(domains):
        path.mkdir(exist_ok=True)
        place = {"RANK": str(rank), "WORLD_SIZE": "3", "MXL_DOMAIN": str(path)}
        checks = ["movements", "subgroups"] if nodes > 1 else []
        ranks.append(spawn(RANKS, device, *checks, "death", **place, **meeting))
    for survivor in ranks[:2]:
        printed = survivor.communicate(timeout=DEADLINE)[0]
        print(printed)
        assert survivor.returncode == 0
        assert float(printed.split()[2]) < 2
    assert ranks[2].wait() == -signal.SIGKILL
    assert list(grainline.Domain(domains[0])) == []
