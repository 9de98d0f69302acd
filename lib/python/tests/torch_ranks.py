"""What each rank of test_torch.py runs. Arguments: the device, then the names of the checks."""

import copy
import os
import signal
import sys
import time
from datetime import timedelta

import grainline.torch  # noqa: F401
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from grainline.torch import _tensors
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

DEVICE = sys.argv[1]
Op = dist.ReduceOp


def everyone(*shape, dtype=torch.float32):
    """A tensor for each rank, the same on all of them."""
    numbers = torch.randint(-3, 4, (size, *shape), generator=torch.Generator().manual_seed(1))
    return numbers.to(DEVICE, dtype)


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def reductions():
    folds = {Op.SUM: torch.sum, Op.PRODUCT: torch.prod, Op.MIN: torch.amin, Op.MAX: torch.amax}
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.bool):
        for op, fold in folds.items():
            inputs = everyone(7, dtype=dtype)
            dist.all_reduce(mine := inputs[rank].clone(), op)
            same(mine, fold(inputs.long(), 0).to(dtype))
    dist.all_reduce(mine := torch.full((3,), 60000.0, dtype=torch.float16, device=DEVICE), Op.AVG)
    same(mine, torch.full_like(mine, 60000))
    dist.all_reduce(mine := torch.tensor(1 << rank, device=DEVICE), Op.BOR)
    assert mine.item() == (1 << size) - 1
    inputs = everyone(5, dtype=torch.complex64) * (1 + 2j)
    dist.all_reduce(mine := inputs[rank].clone())
    same(mine, inputs.sum(0))
    dist.all_reduce(torch.empty(0, device=DEVICE))

    inputs = everyone(300, 400)
    dist.all_reduce((mine := inputs[rank].clone()).t()[::2])
    same(mine[:, ::2], inputs.sum(0)[:, ::2])
    same(mine[:, 1::2], inputs[rank, :, 1::2])
    dist.all_reduce(weights := nn.Parameter(inputs[rank].clone()), Op.AVG)
    assert_close(weights, inputs.mean(0))
    dist.reduce(mine := inputs[rank].clone(), 1)
    same(mine, inputs.sum(0) if rank == 1 else inputs[rank])


def movements():
    for length in (0, 5, 70_000):
        inputs = everyone(size, length)
        mine, whole = inputs[rank], torch.empty_like(inputs)
        dist.broadcast(result := mine.clone(), 1)
        same(result, inputs[1])
        dist.all_gather_into_tensor(whole.view(size * size, length), mine)
        same(whole, inputs)
        dist.all_gather(rows := [torch.empty_like(mine) for _ in range(size)], mine)
        same(torch.stack(rows), inputs)
        dist.gather(mine * 2, rows if rank == 1 else None, 1)
        same(torch.stack(rows), inputs * (2 if rank == 1 else 1))
        dist.scatter(row := torch.empty_like(mine[0]), list(mine) if rank == 1 else None, 1)
        same(row, inputs[1, rank])
        dist.reduce_scatter_tensor(row, mine.flatten())
        same(row, inputs.sum(0)[rank])
        dist.reduce_scatter(row, [block.clone() for block in mine], Op.MAX)
        same(row, inputs.amax(0)[rank])
        dist.all_to_all_single(result, mine)
        same(result, inputs[:, rank])
        dist.all_to_all(rows := [torch.empty_like(row) for _ in range(size)], list(mine))
        same(torch.stack(rows), inputs[:, rank])

    # Rank r has r + 2 d rows for rank d.
    given, taken = [rank + 2 * other for other in range(size)], [other + 2 * rank for other in range(size)]
    result = torch.empty(sum(taken), 2, device=DEVICE)
    dist.all_to_all_single(result, torch.full((sum(given), 2), float(rank), device=DEVICE), taken, given)
    assert result[:, 1].tolist() == [other for other in range(size) for _ in range(taken[other])]
    dist.all_gather_object(objects := [None] * size, "x" * rank)
    assert objects == ["x" * other for other in range(size)]


def pieces():
    limits = _tensors.HOST_PIECE, _tensors.DEVICE_PIECE
    _tensors.HOST_PIECE = _tensors.DEVICE_PIECE = 100_000
    movements()
    messages()
    _tensors.HOST_PIECE, _tensors.DEVICE_PIECE = limits


def asynchronous():
    inputs = everyone(12, 50_000)
    mine = inputs[rank].clone()
    # Rank 0 starts all of its operations before any other rank starts one.
    store.wait(["started"] * (rank > 0))
    works = [dist.all_reduce(row, async_op=True) for row in mine[1:]]
    if rank == 0:
        assert not works[0].is_completed()
        with pytest.raises(RuntimeError, match="still in flight"):
            works[0].wait(timedelta(milliseconds=20))
        store.set("started", "")
    doubled = works[3].get_future().then(lambda done: done.value()[0] * 2)
    dist.all_reduce(mine[0])
    assert all(work.wait() and work.is_completed() for work in reversed(works))
    same(mine, inputs.sum(0))
    same(doubled.wait(), mine[4] * 2)

    # As PowerSGD's hook does: a callback makes an operation of its own, and waits for it.
    first, second, third = (mine := inputs[rank].clone())[:3]
    future = dist.all_reduce(first, async_op=True).get_future()
    future = future.then(lambda _: dist.all_reduce(second, async_op=True).get_future().wait())
    dist.all_reduce(third)
    future.wait()
    same(mine[:3], inputs.sum(0)[:3])


def streams():
    for length in (1000, 1 << 20):
        for async_op in (False, True):
            with torch.cuda.stream(torch.cuda.Stream()):
                late = torch.zeros(length, device=DEVICE)
                torch.cuda._sleep(50_000_000)
                work = dist.all_reduce(late.add_(rank + 1), async_op=async_op)
                assert work is None or work.wait()
                same(late, torch.full_like(late, size * (size + 1) // 2))


def subgroups():
    for members in ([0, size - 1], [1]):
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(total := torch.tensor([rank + 1], device=DEVICE), group=group)
            assert total.item() == sum(members) + len(members)
            dist.broadcast(total := torch.tensor([rank], device=DEVICE), members[-1], group=group)
            assert total.item() == members[-1]
            dist.destroy_process_group(group)
    dist.barrier()


def messages():
    inputs, after, before = everyone(2, 40_000), (rank + 1) % size, (rank - 1) % size
    received = torch.empty_like(inputs[0])
    ring = [dist.P2POp(dist.irecv, received.t(), before), dist.P2POp(dist.isend, inputs[rank].t(), after)]
    assert all(work.wait() for work in dist.batch_isend_irecv(ring))
    same(received, inputs[before])
    if rank == 0:
        for work in [dist.isend(inputs[0, tag], 1, tag=tag) for tag in (0, 1)]:
            work.wait()
        dist.send(torch.arange(3), 1)
        dist.send_object_list(["words"], 1)
    elif rank == 1:
        for tag in (1, 0):
            dist.recv(received[tag], 0, tag=tag)
        same(received, inputs[0])
        with pytest.raises(RuntimeError, match="rank 0 sent 24 bytes, and the tensor has 16"):
            dist.recv(torch.empty(2, dtype=torch.int64), 0)
        dist.recv(numbers := torch.empty(3, dtype=torch.int64, device=DEVICE), 0)
        dist.recv_object_list(objects := [None], 0)
        assert (numbers.tolist(), objects) == ([0, 1, 2], ["words"])


def refusals():
    ones = torch.ones(2 * size, device=DEVICE)
    for call, words in [
        (lambda: dist.all_reduce(ones.to_sparse()), "make it dense"),
        (lambda: dist.all_gather_into_tensor(ones, ones), "this rank's of"),
        (lambda: dist.all_to_all_single(ones[:size], ones), "has 2 elements for rank 0, which expects 1"),
        (lambda: dist.recv(ones), "named rank"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
    dist.all_reduce(ones)
    assert ones[0].item() == size


def train(group, steps=25):
    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Linear(8, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Linear(300, 300), nn.Linear(300, 1))
    model = nn.parallel.DistributedDataParallel(layers.to(DEVICE), process_group=group, bucket_cap_mb=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.randn(steps, 32, 8, device=DEVICE):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
        yield loss.item()
        loss.backward()
        optimizer.step()


def training():
    ours, gloos = list(train(None)), list(train(dist.new_group(backend="gloo")))
    assert ours[-1] < ours[0] / 5
    assert_close(ours, gloos, rtol=1e-3, atol=0)


def sharding():
    """PyTorch's C++ calls the backend for these."""
    inputs, world = everyone(size, 4), dist.group.WORLD
    same(functional.all_reduce(inputs[rank], "sum", world) + 0, inputs.sum(0))
    same(functional.all_gather_tensor(inputs[rank], 0, world) + 0, inputs.flatten(0, 1))
    same(functional.reduce_scatter_tensor(inputs[rank], "sum", 0, world)[0], inputs.sum(0)[rank])
    torch.manual_seed(0)
    whole = nn.Linear(4, 7, device=DEVICE)
    sharded = fully_shard(copy.deepcopy(whole), mesh=dist.device_mesh.init_device_mesh(DEVICE, (size,)))
    sharded(inputs[rank]).square().mean().backward()
    whole(inputs).square().mean().backward()
    assert_close(sharded.weight.grad.full_tensor(), whole.weight.grad)


def death():
    """The last rank is killed while rank 0 trains, and rank 1 waits for its first message."""
    victim, steps = size - 1, train(None)
    for _ in range(3):
        next(steps)
    if rank == victim:
        store.set("killed", str(time.monotonic()))
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match=f"rank {victim} "):
        dist.recv(torch.empty(1, device=DEVICE), victim) if rank == 1 else next(steps)
    print(f"noticed after {time.monotonic() - float(store.get('killed')):.3f} s")
    store.set(f"noticed {rank}", "")
    store.wait([f"noticed {other}" for other in range(victim)])


def leftovers():
    """The program ends with a message that never comes, and does not destroy its group."""
    dist.barrier()
    dist.irecv(torch.empty(1, device=DEVICE), (rank + 1) % size, tag=9)


torch.set_num_threads(1)
dist.init_process_group("grainline", timeout=timedelta(seconds=200))
rank, size, store = dist.get_rank(), dist.get_world_size(), dist.distributed_c10d._get_default_store()
for name in sys.argv[2:]:
    globals()[name]()
if "leftovers" not in sys.argv:
    dist.destroy_process_group()
sys.stdout.write("done\n")
