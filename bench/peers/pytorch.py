"""Times a PyTorch all-reduce on one GPU in the way that src/steps.rs times Grainline.

Arguments: gloo or ipc, the number of ranks, then all-reduce:COUNT:STEPS for each case.
Rank 0 prints a line of JSON for each case.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WARM_UP = 10
# Gloo takes tens of milliseconds a step.
MOST_GLOO_STEPS = 20


class Barrier:
    """Spins on shared memory: the cheapest barrier that Python can have."""

    def __init__(self, counts: torch.Tensor, rank: int) -> None:
        self.counts = memoryview(counts.numpy())
        self.rank = rank

    def wait(self) -> None:
        self.counts[self.rank] += 1
        while min(self.counts) < self.counts[self.rank]:
            pass


def share(own: Any, queues: list[Any], rank: int) -> list[Any]:
    """Returns every rank's value. CUDA tensors travel as IPC handles."""
    for other, queue in enumerate(queues):
        if other != rank:
            queue.put((rank, own))
    values = dict(queues[rank].get() for _ in queues[1:]) | {rank: own}
    return [values[other] for other in range(len(queues))]


def measure(method: str, rank: int, queues: list[Any], barrier: Barrier, count: int, steps: int) -> None:
    # Two inputs in turn spare the IPC method a second barrier after its reads.
    inputs = [torch.empty(count, device="cuda") for _ in range(2)]
    output = torch.empty(count, device="cuda")
    everyone = share(inputs, queues, rank) if method == "ipc" else []
    barrier.wait()

    def step(number: int, clock: Callable[[], float]) -> tuple[float, torch.Tensor]:
        own = inputs[number % 2].fill_(rank + number % 4)
        torch.cuda.synchronize()
        barrier.wait()
        begun = clock()
        if method == "gloo":
            dist.all_reduce(own)
        else:
            barrier.wait()
            total = everyone[0][number % 2]
            for theirs in everyone[1:]:
                total = torch.add(total, theirs[number % 2], out=output)
            own = total
        torch.cuda.synchronize()
        return (clock() - begun) * 1e6, own

    steps = min(steps, MOST_GLOO_STEPS) if method == "gloo" else steps
    cpu_steps = (steps + 3) // 4
    numbers = iter(range(WARM_UP + steps + cpu_steps + 1))
    for _ in range(WARM_UP):
        step(next(numbers), time.perf_counter)
    times = [step(next(numbers), time.perf_counter)[0] for _ in range(steps)]
    cpu = sum(step(next(numbers), time.process_time)[0] for _ in range(cpu_steps))
    last = next(numbers)
    expected = sum(other + last % 4 for other in range(len(queues)))
    if not bool((step(last, time.perf_counter)[1] == expected).all()):
        raise RuntimeError("wrong result")

    everyone.clear()
    results = share((times, cpu / cpu_steps), queues, rank)
    if rank == 0:
        slowest = [max(each) for each in zip(*(r[0] for r in results), strict=True)]
        cpu = sum(result[1] for result in results)
        line = {"algorithm": "default", "cpu_us": cpu, "steps_us": slowest}
        print(json.dumps(line), flush=True)
    barrier.wait()


def run_rank(rank: int, queues: list[Any], counts: torch.Tensor, store: str) -> None:
    method, ranks = sys.argv[1], len(queues)
    if method == "gloo":
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    barrier = Barrier(counts, rank)
    for case in sys.argv[3:]:
        _, count, steps = case.split(":")
        measure(method, rank, queues, barrier, int(count), int(steps))
    if method == "gloo":
        dist.destroy_process_group()


def main() -> None:
    ranks = int(sys.argv[2])
    # CUDA is not started yet, so forking is safe, and spares each rank the import.
    queues = [mp.get_context("fork").SimpleQueue() for _ in range(ranks)]
    counts = torch.zeros(ranks, dtype=torch.int64).share_memory_()
    with tempfile.TemporaryDirectory() as directory:
        arguments = (queues, counts, os.path.join(directory, "store"))
        mp.start_processes(run_rank, arguments, nprocs=ranks, start_method="fork")


if __name__ == "__main__":
    main()
