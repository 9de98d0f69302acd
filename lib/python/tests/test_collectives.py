import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import DEADLINE
from grainline import DeviceArray, Group, errors

EXAMPLE = Path(__file__).parents[3] / "examples" / "python" / "all_reduce.py"


def on_ranks(domain, size, work):
    def rank_main(rank):
        with Group("test", domain, rank=rank, size=size, timeout=DEADLINE) as group:
            work(group)
            group.barrier()

    with ThreadPoolExecutor(size) as pool:
        failures = [
            failure for future in [pool.submit(rank_main, r) for r in range(size)] if (failure := future.exception())
        ]
    # The rank that failed first makes the others fail too.
    for failure in sorted(failures, key=lambda failure: isinstance(failure, errors.PeerError)):
        raise failure


def inputs(size, dtype, length=5):
    return np.random.default_rng(1).integers(0, 9, (size, size, length)).astype(dtype)


def check_every_operation(group, everyone, put, get):
    rank, mine = group.rank, put(everyone[group.rank])
    total = everyone.sum(0, everyone.dtype)
    assert np.array_equal(get(group.all_reduce(mine)), total)
    assert np.array_equal(get(group.all_reduce(mine, op="max")), everyone.max(0))
    assert np.array_equal(get(group.reduce_scatter(mine)), total[rank])
    assert np.array_equal(get(group.scan(mine)), everyone[: rank + 1].sum(0))
    assert np.array_equal(get(group.exclusive_scan(mine)), everyone[:rank].sum(0))
    assert np.array_equal(get(group.all_gather(mine)), everyone)
    assert np.array_equal(get(group.all_to_all(mine)), everyone[:, rank])
    assert np.array_equal(get(group.scatter(mine, 1)), everyone[1, rank])
    reduced, gathered = group.reduce(mine, 1), group.gather(mine, 1)
    if rank == 1:
        assert np.array_equal(get(reduced), total) and np.array_equal(get(gathered), everyone)
    else:
        assert reduced is None and gathered is None
    assert group.all_reduce(mine, out=mine) is mine and np.array_equal(get(mine), total)
    assert np.array_equal(get(group.broadcast(put(everyone[rank]), 1)), everyone[1])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4", "u4", "i8"])
def test_every_operation_on_numpy_arrays(domain, dtype):
    on_ranks(domain, 3, lambda group: check_every_operation(group, inputs(3, dtype), np.copy, np.asarray))
    assert list(domain) == []


@pytest.mark.parametrize("length", [5, 5000], ids=["through the host", "on the device"])
def test_every_operation_on_device_arrays(domain, backend, length):
    def put(array):
        return DeviceArray.from_numpy(array, backend=backend)

    everyone = inputs(3, "f4", length)
    on_ranks(domain, 3, lambda group: check_every_operation(group, everyone, put, DeviceArray.to_numpy))


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "u2", "u8", "Q", "g", "c8", "c16", "U3", ">f4", "M8[s]", "u1,f8"])
def test_any_type_moves(domain, dtype):
    everyone = np.arange(6).astype(dtype).reshape(2, 3)

    def work(group):
        assert np.array_equal(group.all_gather(everyone[group.rank]), everyone)
        assert group.all_gather(everyone[0, :0]).shape == (2, 0)
        with pytest.raises(errors.InvalidInput, match="takes f32"):
            group.all_reduce(everyone)

    on_ranks(domain, 2, work)


def test_anything_with_dlpack_is_an_array(domain):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def work(group):
        out = np.zeros(4, np.int64)
        group.all_reduce(Foreign(np.arange(4)), out=Foreign(out))
        assert out.tolist() == [0, 2, 4, 6]
        for array, output, words in [
            (Foreign(np.arange(8)[::2]), out, "contiguous"),
            (np.arange(4.0), out, "f64"),
            (np.arange(5), out, "40 bytes"),
            (np.arange(4), np.broadcast_to(out, 4), "read-only"),
        ]:
            with pytest.raises(errors.InvalidInput, match=words):
                group.all_reduce(array, out=output)

    on_ranks(domain, 2, work)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("length", [3, 40_001, 2_200_003])
def test_an_all_reduce_in_place_or_between_overlapping_arrays(domain, size, length):
    everyone = np.random.default_rng(2).integers(0, 99, (size, length + 1)).astype(np.float32)

    def work(group):
        for shift in (0, 1):
            mine = everyone[group.rank].copy()
            result = group.all_reduce(mine[:length], out=mine[shift : length + shift])
            assert np.array_equal(result, everyone[:, :length].sum(0))

    on_ranks(domain, size, work)


def test_ranks_may_mix_blocking_and_started_calls(domain, backend):
    def work(group):
        for length in (5, 1 << 19):
            mine = DeviceArray.from_numpy(np.full(length, group.rank + 1, np.int32), backend=backend)
            result = group.start.all_reduce(mine).wait() if group.rank else group.all_reduce(mine, out=mine)
            assert (result.to_numpy() == 3).all()

    on_ranks(domain, 2, work)


def test_ranks_may_mix_them_on_host_arrays_that_a_blocking_call_cuts_into_pieces(domain):
    everyone = inputs(3, "f4", 200_003)

    def work(group):
        mine = everyone[group.rank]
        check_every_operation(group, everyone, np.copy, np.asarray)
        if group.rank == 0:
            steps = [group.start.all_reduce(mine), group.start.all_to_all(mine)]
            total, exchanged = (step.wait() for step in steps)
        else:
            total, exchanged = group.all_reduce(mine), group.all_to_all(mine)
        assert np.array_equal(total, everyone.sum(0)) and np.array_equal(exchanged, everyone[:, group.rank])

    on_ranks(domain, 3, work)


def test_a_blocking_call_that_times_out_is_never_paired_with_a_later_one(domain):
    def join(rank, timeout):
        group = Group("test", domain, rank=rank, size=2, timeout=timeout)
        group.all_reduce(np.ones(1))
        return group

    with ThreadPoolExecutor(2) as pool:
        hasty, late = pool.map(join, range(2), [3, DEADLINE])
    with hasty, late:
        out = np.zeros(1)
        with pytest.raises(errors.TimedOut):
            hasty.all_reduce(np.ones(1), out=out)
        with pytest.raises(errors.PeerError):
            hasty.all_reduce(np.ones(1))
        with pytest.raises(errors.PeerError):
            for _ in range(2):
                late.all_reduce(np.ones(1))
        assert out[0] == 0


def test_a_subgroup_needs_only_its_members_and_names_one_that_left(domain):
    def work(group):
        if group.rank != 1:
            with group.subgroup("ends", [2, 0]) as ends:
                assert ends.all_gather(np.array(group.rank)).tolist() == [2, 0]

    on_ranks(domain, 3, work)

    def join(rank):
        return Group("test", domain, rank=rank, size=2, timeout=DEADLINE)

    with ThreadPoolExecutor(2) as pool:
        staying, leaving = pool.map(join, range(2))
    leaving.close()
    with staying, pytest.raises(errors.PeerError, match="rank 1"):
        staying.subgroup("pair", [0, 1])


def test_steps_overlap_and_write_into_a_registered_buffer(domain):
    def work(group):
        results = np.zeros((3, 1000), np.float32)
        group.register(results)
        steps = [group.start.all_reduce(np.full(1000, step, np.float32), out=results[step]) for step in range(3)]
        for step in reversed(steps):
            assert np.shares_memory(step.wait(), results)
        assert results[:, -1].tolist() == [0, 2, 4]
        group.deregister(results)
        with pytest.raises(errors.InvalidInput, match="not registered"):
            group.deregister(results)
        # Nobody waits for this one, and its arrays are dropped at once.
        group.start.all_reduce(np.ones(1000, np.float32))
        assert group.all_reduce(np.ones(1000, np.float32))[0] == 2

    on_ranks(domain, 2, work)


def test_a_wait_times_out_and_then_names_the_rank_that_died(domain, spawn):
    peer = spawn("import grainline; group = grainline.Group('test', rank=1, size=2); group.barrier(); input()")
    with Group("test", domain, rank=0, size=2, timeout=DEADLINE) as group:
        group.barrier()
        step = group.start.barrier()
        with pytest.raises(errors.TimedOut) as waited:
            step.wait(0.1)
        peer.kill()
        with pytest.raises(errors.PeerError) as lost:
            step.wait()
        assert waited.value.rank == lost.value.rank == 1
        with group.reform([0]) as alone:
            assert (alone.epoch, alone.all_reduce(np.ones(1))[0]) == (1, 1)


@pytest.mark.parametrize("operation", ["barrier()", "all_reduce(numpy.ones(9))"], ids=["step", "set-up"])
def test_ctrl_c_ends_a_collective(domain, spawn, operation):
    peer = spawn(f"""
        import signal, grainline, numpy
        signal.signal(signal.SIGINT, signal.default_int_handler)
        group = grainline.Group('test', rank=1, size=2, timeout=600)
        group.barrier()
        try:
            print("waiting")
            group.{operation}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    with Group("test", domain, rank=0, size=2, timeout=DEADLINE) as group:
        group.barrier()
        assert peer.stdout.readline() == "waiting\n"
        time.sleep(0.2)
        peer.send_signal(signal.SIGINT)
        assert peer.communicate(timeout=DEADLINE)[0] == "interrupted\n"


def test_the_example_finds_its_rank_in_torchruns_variables(spawn):
    ranks = [spawn(EXAMPLE, RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2") for rank in range(2)]
    assert [rank.communicate(timeout=DEADLINE)[0] for rank in ranks] == [f"rank {r} of 2 has 3.0\n" for r in range(2)]


def test_needs_gpu_tensors_under_torchrun(domain, tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(f"""
import cupy, grainline, torch
with grainline.Group("tensors", {str(domain.path)!r}, timeout=120) as group:
    for device in ("cpu", "cuda"):
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            mine = torch.arange(50, device=device).to(dtype) * (group.rank + 1)
            assert torch.equal(group.all_reduce(mine), torch.arange(50, device=device).to(dtype) * 3)
        for dtype in (torch.bool, torch.int16, torch.complex64, torch.float8_e4m3fn):
            gathered = group.all_gather(torch.full((3,), group.rank, device=device).to(dtype))
            assert gathered.dtype == dtype and gathered.to(torch.complex64).real[:, 0].tolist() == [0, 1]
    outputs = torch.zeros(3, 1 << 20, device="cuda")
    group.register(outputs[1:])
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(200_000_000)
        step = group.start.all_reduce(late.add_(group.rank + 1), out=outputs[2])
    step.wait()
    assert outputs.sum(1).tolist() == [0, 0, 3 << 20]
    assert group.all_reduce(cupy.ones(5, "f4")).tolist() == [2] * 5
    group.barrier()
    print("done")
""")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    assert subprocess.check_output([*launcher, script], text=True, timeout=300).count("done") == 2
