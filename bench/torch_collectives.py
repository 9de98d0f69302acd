#!/usr/bin/env python3
"""Measures the torch.distributed backend beside Gloo, and a group's all-reduce on one GPU beside bare CUDA IPC.

Needs the grainline package and PyTorch. Contenders run in the same processes, in alternating rounds. Each step writes a
fresh input, meets at a barrier, and is timed until the GPU has finished; it takes as long as its slowest rank. Every
result is then read and checked. A figure is the median of its rounds' medians.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import grainline.torch
import numpy as np
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

SIZES = (12 << 10, 1 << 20, 22_118_400)
WARM_UP, ROUNDS = 5, 3
Reduce = Callable[[int, Tensor], Tensor]
"""Sums the input of a step, whose number it is given, over the ranks."""


class Rank:
    def __init__(self, rank: int, queues: list[Any], arrivals: Tensor, folder: str) -> None:
        self.rank, self.size, self.queues, self.missed = rank, len(queues), queues, False
        self.arrivals = memoryview(arrivals.numpy())
        dist.init_process_group("grainline", f"file://{folder}/store", rank=rank, world_size=self.size)
        self.backends = [dist.group.WORLD, dist.new_group(backend="gloo")]
        self.group = grainline.Group("bench", rank=rank, size=self.size)

    def meet(self) -> None:
        """Spins on shared memory: the cheapest barrier that Python can have."""
        self.arrivals[self.rank] += 1
        while min(self.arrivals) < self.arrivals[self.rank]:
            pass

    def share(self, own: Any) -> list[Any]:
        """Every rank's value. CUDA tensors travel as IPC handles."""
        for queue in self.queues[: self.rank] + self.queues[self.rank + 1 :]:
            queue.put((self.rank, own))
        values = dict(self.queues[self.rank].get() for _ in self.queues[1:]) | {self.rank: own}
        self.meet()
        return [values[rank] for rank in range(self.size)]

    def median(self, times: list[float]) -> float:
        return float(np.median(self.group.all_reduce(np.array(times[WARM_UP:]), op="max"))) * 1e6

    def time_reduce(self, inputs: list[Tensor], reduce: Reduce) -> float:
        finish = torch.cuda.synchronize if inputs[0].is_cuda else lambda: None
        times = []
        for step in range(WARM_UP + min(max((20 << 20) // inputs[0].nbytes, 10), 40)):
            given = inputs[step % len(inputs)].fill_(self.rank + step)
            finish()
            self.meet()
            begun = time.perf_counter()
            result = reduce(step, given)
            finish()
            times.append(time.perf_counter() - begun)
            # A rank that checked at once would take the GPU from those that are still being timed.
            self.meet()
            if not bool((result == sum(range(step, step + self.size))).all()):
                raise RuntimeError(f"the sum is wrong in step {step}")
        return self.median(times)

    def compare(self, name: str, peer: str, limit: float, *contenders: Callable[[], float]) -> None:
        rounds = [[contender() for contender in contenders] for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
        factor = statistics.median(second / first for first, second in rounds)
        self.missed |= factor < limit
        if self.rank == 0:
            verdict = f"{factor:6.2f}  limit {limit}  {'met' if factor >= limit else 'MISSED'}"
            print(f"{self.size} ranks, {name:36} {ours:8.1f} us, {peer} {theirs:8.1f} us  {verdict}", flush=True)

    def backend_all_reduce(self, device: str, nbytes: int) -> None:
        def reduce(backend: Any, step: int, given: Tensor) -> Tensor:
            dist.all_reduce(given, group=backend)
            return given

        inputs = [torch.empty(nbytes // 4, device=device)]
        contenders = [partial(self.time_reduce, inputs, partial(reduce, backend)) for backend in self.backends]
        self.compare(f"dist.all_reduce, {device}, {nbytes} B", "Gloo", 2, *contenders)

    def plain_all_reduce(self, nbytes: int) -> None:
        # Two inputs in turn spare bare IPC a second barrier after its reads.
        *inputs, output = (torch.empty(nbytes // 4, device="cuda") for _ in range(3))
        everyone = self.share(inputs)

        def bare(step: int, given: Tensor) -> Tensor:
            self.meet()
            total = everyone[0][step % 2]
            for theirs in everyone[1:]:
                total = torch.add(total, theirs[step % 2], out=output)
            return total

        contenders = (lambda _, given: self.group.all_reduce(given, out=output), bare)
        timed = [partial(self.time_reduce, inputs, contender) for contender in contenders]
        self.compare(f"group.all_reduce, cuda, {nbytes} B", "IPC ", 0.8, *timed)
        everyone.clear()
        self.meet()

    def training(self, width: int) -> None:
        """A perceptron of four square layers, on batches of 64."""

        def trainer(backend: Any) -> Callable[[], float]:
            """With no backend, each rank keeps its own gradients: the step that no backend can beat."""
            torch.manual_seed(0)
            layers = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())))
            model = nn.parallel.DistributedDataParallel(layers.cuda(), process_group=backend)
            if backend is None:
                model.register_comm_hook(None, noop_hook)
            torch.manual_seed(self.rank)
            return partial(train, model, torch.randn(64, width, device="cuda"), losses.setdefault(backend, []))

        def train(model: Any, batch: Tensor, log: list[float]) -> float:
            times, optimizer = [], torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(WARM_UP + 15):
                self.meet()
                begun = time.perf_counter()
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(batch), batch.abs())
                loss.backward()
                optimizer.step()
                log.append(loss.item())
                times.append(time.perf_counter() - begun)
            return self.median(times)

        losses: dict[Any, list[float]] = {}
        name = f"training step, {4 * width * width / 1e6:.1f} M weights"
        self.compare(name, "Gloo", 1.5, *map(trainer, self.backends))
        torch.testing.assert_close(*losses.values(), rtol=1e-4, atol=0)
        alone = trainer(None)
        floor = statistics.median(alone() for _ in range(ROUNDS))
        if self.rank == 0:
            print(f"{self.size} ranks, {'the same with no exchange':36} {floor:8.1f} us", flush=True)


def run_rank(number: int, arguments: argparse.Namespace, *shared: Any) -> None:
    torch.set_num_threads(1)  # as under torchrun
    rank = Rank(number, *shared)
    for nbytes in SIZES * ("cpu" in arguments.devices):
        rank.backend_all_reduce("cpu", nbytes)
    if "cuda" in arguments.devices:
        for nbytes in SIZES:
            rank.plain_all_reduce(nbytes)
        rank.backend_all_reduce("cuda", SIZES[-1])
        for width in (256, 1024):
            rank.training(width)
    rank.group.close()
    dist.destroy_process_group()
    sys.exit(arguments.check and rank.missed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--devices", nargs="+", choices=["cpu", "cuda"], default=["cpu", "cuda"])
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    arguments = parser.parse_args()
    print(f"PyTorch {torch.__version__}", flush=True)
    # CUDA is not started yet, so forking is safe, and spares each rank the import.
    for size in arguments.ranks:
        queues = [mp.get_context("fork").SimpleQueue() for _ in range(size)]
        arrivals = torch.zeros(size, dtype=torch.int64).share_memory_()
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            os.environ |= {"GRAINLINE_DOMAIN": folder, "GLOO_SOCKET_IFNAME": "lo"}
            mp.start_processes(run_rank, (arguments, queues, arrivals, folder), size, start_method="fork")


if __name__ == "__main__":
    main()
