"""Device flows on the test backend and, as needs_gpu, on CUDA with PyTorch and CuPy."""

import gc
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import grainline
import numpy as np
import pytest
from conftest import DEADLINE
from grainline import Definition, DeviceArray, errors

WIDTH, HEIGHT = 96, 8
VIDEO = Definition.video(WIDTH, HEIGHT, 25, id=grainline.flow_id("video"))
EXAMPLES = Path(__file__).parents[3] / "examples" / "python"


def samples(seed):
    """Legal Y, Cb and Cr planes, one after another."""
    return np.random.default_rng(seed).integers(64, 941, 2 * WIDTH * HEIGHT, np.uint16)


def v210(planes):
    y, cb, cr = np.split(planes.astype(np.uint32), [WIDTH * HEIGHT, WIDTH * HEIGHT * 3 // 2])
    triples = np.stack([cb, y[0::2], cr, y[1::2]], axis=1).reshape(-1, 3)
    return (triples[:, 0] | triples[:, 1] << 10 | triples[:, 2] << 20).view(np.uint8).reshape(HEIGHT, -1)


def test_grains_stay_on_the_device_through_the_v210_kernels(domain, backend):
    planes = DeviceArray.from_numpy(samples(1), backend=backend)
    rgb = DeviceArray.empty((3, HEIGHT, WIDTH), np.float32, backend=backend)
    with domain.grain_writer(VIDEO, payload=backend) as writer, domain.grain_reader(VIDEO.id) as reader:
        with writer.open(1) as loan:
            grainline.pack_v210(planes, loan)
        grain = reader.get(1, DEADLINE)
        assert isinstance(grain.array, DeviceArray) and np.array_equal(grain.copy(), v210(samples(1)))

        with writer.open(2) as loan:
            grainline.pack_v210(grainline.unpack_v210(grain, rgb), loan)
        grain.verify()
        writer.write(3, reader.get(2, DEADLINE).array)
        assert np.array_equal(grainline.unpack_v210(reader.get(3, DEADLINE), planes).to_numpy(), samples(1))

        with pytest.raises(errors.InvalidInput, match="must have the shape"):
            grainline.unpack_v210(grain, DeviceArray.empty((3, WIDTH, HEIGHT), np.float32, backend=backend))
        with pytest.raises(errors.InvalidInput, match="device memory"):
            grainline.unpack_v210(grain, samples(1))
        writer.write(6, v210(samples(2)))
        with pytest.raises(errors.Overwritten):
            grain.verify()


def test_a_full_range_flow_has_white_at_the_last_code(domain, backend):
    video = Definition.video(WIDTH, HEIGHT, 25, range="FULL")
    white = DeviceArray.from_numpy(np.ones((3, HEIGHT, WIDTH), np.float32), backend=backend)
    with domain.grain_writer(video, payload=backend) as writer, domain.grain_reader(video.id) as reader:
        with writer.open(1) as loan:
            grainline.pack_v210(white, loan)
        assert np.array_equal(reader.get(1, DEADLINE).copy(), v210(np.repeat([1023, 512], WIDTH * HEIGHT)))


def test_a_producer_is_told_our_stream_while_its_gpu_is_current(domain, monkeypatch):
    current, streams = [0], []

    @contextmanager
    def device(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    class Tensor:
        pass

    class Subclass(Tensor):
        """Is asked through the protocol, claims the second GPU, and keeps the rules of PyTorch and JAX."""

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, *, stream):
            if current[-1] != 1 or stream < 1:
                raise BufferError(f"stream {stream} on GPU {current[-1]}")
            streams.append(stream)
            return v210(samples(1)).__dlpack__()

    cuda = SimpleNamespace(device=device, is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda))
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with domain.grain_writer(VIDEO) as writer:
        writer.write(1, Subclass())
        writer.write(2, Subclass(), stream=0x7F00)
    assert (streams, current) == ([1, 0x7F00], [0])


def test_a_peer_mapped_grain_is_not_lent_by_its_address_alone(domain):
    with domain.grain_writer(VIDEO, payload="test") as writer, domain.grain_reader(VIDEO.id, device=1) as reader:
        writer.write(1, v210(samples(1)))
        array = reader.get(1).array
        assert array.__dlpack_device__() == (2, 1)
        with pytest.raises(BufferError, match="from_dlpack"):
            _ = array.__cuda_array_interface__


def test_a_missing_backend_is_named(domain):
    with pytest.raises(errors.DeviceError, match="libmxl-payload-absent.so"):
        domain.grain_writer(VIDEO, payload="absent")


@pytest.mark.parametrize("payload", ["cuda-vmm", "cuda-linear"])
def test_needs_gpu_torch_and_cupy_see_another_processs_grain_in_place(domain, spawn, payload):
    import cupy
    import torch

    writer = spawn(f"""
        import grainline, torch
        video = grainline.Definition.parse({VIDEO.json!r})
        with grainline.Domain().grain_writer(video, payload={payload!r}) as writer, writer.open(1) as loan:
            torch.from_dlpack(loan.array).fill_(7)
            loan.commit()
            input()
    """)
    with domain.follow(VIDEO.id, timeout=DEADLINE) as follower:
        array = next(iter(follower)).array
    views = [
        torch.from_dlpack(array),
        torch.as_tensor(array, device="cuda"),
        cupy.from_dlpack(array),
        cupy.asarray(array),
    ]
    assert [view.data_ptr() for view in views[:2]] + [view.data.ptr for view in views[2:]] == [array.address] * 4
    del array
    writer.communicate("\n", timeout=DEADLINE)
    gc.collect()
    if payload == "cuda-vmm":
        assert all(view.shape == (HEIGHT, 256) and bool((view == 7).all()) for view in views), "they keep the memory"


def test_needs_gpu_a_commit_waits_for_the_current_stream_and_the_caller_does_not(domain):
    import torch

    stream = torch.cuda.Stream()
    with domain.grain_writer(VIDEO, payload="cuda") as writer, domain.grain_reader(VIDEO.id) as reader:
        for index, cycles in [(1, 1), (2, 2_000_000_000)]:
            with torch.cuda.stream(stream), writer.open(index) as loan:
                target = torch.from_dlpack(loan.array)
                torch.cuda._sleep(cycles)
                target.fill_(index)
        assert not stream.query() and reader.head != 2
        assert (reader.get(2, DEADLINE).copy() == 2).all()


def test_needs_gpu_the_filter_example_inverts_a_flow(domain, spawn):
    def grey(luma):
        return v210(np.repeat(np.array([luma, 512], np.uint16), WIDTH * HEIGHT))

    with domain.grain_writer(VIDEO, payload="cuda", slots=16) as writer:
        writer.write(1, grey(64))
        example = spawn(EXAMPLES / "gpu_filter.py", VIDEO.id)
        with domain.follow(example.stdout.readline().strip(), start="oldest", timeout=DEADLINE) as follower:
            grains = iter(follower)
            assert np.array_equal(next(grains).copy(), grey(940))
            writer.write(2, grey(164))
            grain = next(grains)
            assert (grain.index, type(grain.array)) == (2, DeviceArray) and np.array_equal(grain.copy(), grey(840))
