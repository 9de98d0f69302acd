#!/usr/bin/env python3
"""Measures a group's plain calls on NumPy arrays beside mpi4py's, on one node and between two over TCP.

Needs the grainline package, and mpi4py on Open MPI. Both libraries run in the same processes, in alternating rounds.
Each step writes a fresh input, meets at a barrier, and times one call; it takes as long as its slowest rank. Every
result is then read and checked. A figure is the median of its rounds' medians.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import grainline
import numpy as np
from numpy.typing import NDArray

UHD = 22_118_400
ONE_NODE = {("all-reduce", size): limit for size, limit in {64: 1, 12 << 10: 1.25, 1 << 20: 1.5, UHD: 2}.items()}
TWO_NODES = {(name, size): 1 for name in ("all-reduce", "all-gather", "all-to-all") for size in (1 << 20, 4 << 20, UHD)}
WARM_UP = 6
Floats = NDArray[np.float32]
Call = Callable[[Floats, Floats], object]


def time_steps(world: Any, operation: str, nbytes: int, call: Call) -> float:
    """The median microseconds of a step. `nbytes` is the size of the larger array."""
    count, ranks = nbytes // 4, np.arange(world.size, dtype=np.float32)[:, None]
    given = np.empty(count // world.size if operation == "all-gather" else count, np.float32)
    result, times = np.empty(count, np.float32), np.empty(WARM_UP + min(max((30 << 20) // nbytes, 8), 500))
    for step in range(len(times)):
        given.fill(world.rank + step)
        world.Barrier()
        begun = time.perf_counter()
        call(given, result)
        times[step] = time.perf_counter() - begun
        expected = (ranks + step).sum() if operation == "all-reduce" else ranks + step
        if not (result.reshape(world.size, -1) == expected).all():
            raise RuntimeError(f"the {operation} of {nbytes} bytes is wrong in step {step}")
    return float(np.median(np.max(world.allgather(times[WARM_UP:]), axis=0))) * 1e6


def run_rank(arguments: argparse.Namespace) -> bool:
    from mpi4py import MPI

    world, is_spread = MPI.COMM_WORLD, arguments.case == "tcp"
    domain = os.path.join(arguments.folder, str(world.rank if is_spread else 0))
    os.makedirs(domain, exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rendezvous = f"127.0.0.1:{world.bcast(probe.getsockname()[1])}" if is_spread else ""
    verdicts = []
    with grainline.Group("bench", domain, rank=world.rank, size=world.size, rendezvous=rendezvous) as group:
        calls: dict[str, tuple[Call, Call]] = {
            "all-reduce": (lambda a, b: group.all_reduce(a, out=b), lambda a, b: world.Allreduce(a, b)),
            "all-gather": (lambda a, b: group.all_gather(a, out=b), lambda a, b: world.Allgather(a, b)),
            "all-to-all": (lambda a, b: group.all_to_all(a, out=b), lambda a, b: world.Alltoall(a, b)),
        }
        for (operation, nbytes), limit in (TWO_NODES if is_spread else ONE_NODE).items():
            rounds = [
                [time_steps(world, operation, nbytes, call) for call in calls[operation]]
                for _ in range(arguments.rounds)
            ]
            ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
            factor = statistics.median(second / first for first, second in rounds)
            verdicts.append(factor >= limit)
            if world.rank == 0:
                name = f"{operation}, {world.size} {'nodes' if is_spread else 'ranks'}, {nbytes} B"
                verdict = f"{factor:5.2f}  limit {limit}  {'met' if verdicts[-1] else 'MISSED'}"
                print(f"{name:36} {ours:9.2f} us, mpi4py {theirs:9.2f} us  {verdict}", flush=True)
    return all(verdicts)


def launch(case: str, arguments: argparse.Namespace) -> bool:
    ranks = 2 if case == "tcp" else int(case)
    if ranks > len(os.sched_getaffinity(0)):
        print(f"skipped {ranks} ranks (needs as many cores)")
        return True
    settings = {"pml": "ob1", "btl": "self,tcp" if case == "tcp" else "self,vader", "plm": "isolated"}
    settings |= {"btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
    variables = {f"OMPI_MCA_{name}": value for name, value in settings.items()} | {"GRAINLINE_PROVIDER": "tcp"}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
        own = [sys.executable, __file__, "--case", case, "--folder", folder, "--rounds", str(arguments.rounds)]
        command = mpirun + own + ["--check"] * arguments.check
        return subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["2", "8", "tcp"], help="numbers of ranks on one node, or tcp")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    for internal in ("--case", "--folder"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        sys.exit(not run_rank(arguments) and arguments.check)
    sys.exit(not all([launch(case, arguments) for case in arguments.cases]))


if __name__ == "__main__":
    main()
