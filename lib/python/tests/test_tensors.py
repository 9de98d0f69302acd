"""Tensors, graphs and kernels' handles: on the host, on the test backend and, as needs_gpu, on CUDA."""

import ctypes
import json
import os
from pathlib import Path

import grainline
import numpy as np
import pytest
from conftest import DEADLINE
from grainline import Definition, DeviceArray, errors

WIDTH, HEIGHT = 96, 8
EXAMPLES = Path(__file__).parents[3] / "examples" / "python"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def video(pixel_format="v210", width=WIDTH, height=HEIGHT):
    return Definition.video(width, height, 25, pixel_format=pixel_format)


def squares(seed):
    """RGB whose 2 x 2 squares are flat, so that sharing chroma loses nothing."""
    return np.random.default_rng(seed).random((3, HEIGHT // 2, WIDTH // 2), np.float32).repeat(2, 1).repeat(2, 2)


@pytest.fixture
def flow(domain):
    def make(definition, payload="host"):
        return domain.grain_writer(definition, payload=payload, slots=4), domain.grain_reader(definition.id)

    return make


@pytest.mark.parametrize("pixel_format", ["v210", "nv12", "p010", "rgba"])
def test_numpy_arrays_go_through_a_host_flow(flow, pixel_format):
    (writer, reader), rgb = flow(video(pixel_format)), squares(1)
    with writer.open(1) as loan:
        grainline.pack(rgb, loan)
    grain, batch = reader.get(1), np.zeros((2, HEIGHT, WIDTH, 3), np.float16)
    assert np.allclose(grainline.unpack(grain, np.empty_like(rgb)), rgb, atol=0.007)

    grainline.unpack(grain, batch[1], mean=MEAN, std=STD)
    assert np.allclose(batch[1], (rgb.transpose(1, 2, 0) - MEAN) / STD, atol=0.03) and not batch[0].any()
    grainline.unpack(grain, batch.transpose(0, 3, 1, 2)[0], mean=MEAN, std=STD)
    assert np.array_equal(batch[0], batch[1])

    small = grainline.unpack(grain, np.empty((1, 3, 4, 48), np.float32), resize=True)
    assert np.allclose(small.mean((0, 2, 3)), rgb.mean((1, 2)), atol=0.01)
    three_lines = grainline.unpack(grain, np.empty((3, 5, 3), np.float32).transpose(2, 0, 1), resize=True)
    assert np.array_equal(three_lines, grainline.unpack(grain, np.empty((3, 3, 5), np.float32), resize=True))


def test_what_does_not_fit_is_refused(flow):
    (writer, reader), rgb = flow(video()), squares(1)
    loan = writer.open(1)
    loan.commit_slices(2)
    with pytest.raises(errors.InvalidInput, match="only 2 slices"):
        grainline.unpack(reader.get(1, slices=2), rgb)
    loan.commit()
    grain = reader.get(1)
    for out, options, text in [
        (np.empty((3, WIDTH, HEIGHT), np.float32), {}, "must have the shape"),
        (np.empty((2, 3, HEIGHT, WIDTH), np.float32), {"resize": True}, "must have the shape"),
        (np.empty(3, np.float32), {"resize": True}, "must have the shape"),
        (np.empty((3, 5, 3), np.float32), {"resize": True}, "first or last"),
        (rgb.astype(np.float64), {}, "f32, f16 or bf16"),
        (rgb[:, :, ::2], {"resize": True}, "contiguous"),
        (rgb, {"std": 0}, "normalize"),
    ]:
        with pytest.raises(errors.InvalidInput, match=text):
            grainline.unpack(grain, out, **options)
    writer.open(5).commit_invalid()
    with pytest.raises(errors.Overwritten):
        grainline.unpack(grain, rgb)
    with pytest.raises(errors.InvalidGrain):
        grainline.unpack(reader.get(5), rgb)


@pytest.mark.parametrize("on_device", [False, True])
def test_host_and_device_tensors_mix_with_host_and_device_flows(flow, backend, on_device):
    (writer, reader), rgb = flow(video("nv12"), backend if on_device else "host"), squares(2)
    for index, tensor in enumerate([rgb, DeviceArray.from_numpy(rgb, backend=backend)]):
        with writer.open(index) as loan:
            grainline.pack(tensor, loan)
    grain = reader.get(1, DEADLINE)
    assert np.array_equal(grain.copy(), reader.get(0).copy())
    there = grainline.unpack(grain, DeviceArray.empty(rgb.shape, np.float16, backend=backend))
    grain.verify()
    assert np.array_equal(there.to_numpy(), grainline.unpack(grain, np.empty(rgb.shape, np.float16)))


def test_a_filter_launches_on_each_grain_and_commits_behind_it(flow, backend):
    (source, reader), (writer, results) = flow(video(), backend), flow(video(), backend)
    frames = grainline.GraphFilter(source.definition, writer)
    tensor = DeviceArray.empty((3, HEIGHT, WIDTH), np.float32, backend=backend)
    for index in range(6):
        with source.open(index) as loan:
            grainline.pack(squares(index), loan)
        grain = reader.get(index, DEADLINE)
        frames.run(lambda: grainline.pack(grainline.unpack(frames.input, tensor), frames.output), grain)
        assert np.array_equal(results.get(index, DEADLINE).copy(), grain.copy())
    with pytest.raises(ZeroDivisionError):
        frames.run(lambda: 1 / 0, grain, index=6)
    assert results.head == 5


def mark(handle, number):
    """What a kernel does through the header."""
    ctypes.c_uint64.from_address(int(handle["marks"][0]) + 8 * number).value = int(handle["token"][0])


def test_a_commit_takes_only_the_bands_that_were_marked(flow, backend):
    writer, reader = flow(video())
    with writer.open(1) as loan:
        mark(loan.kernel_writer(4, backend=backend), 0)
    with pytest.raises(errors.DeviceError, match="first 2 of 8"):
        writer.flush(DEADLINE)
    handle = reader.get(1, slices=2).kernel_reader(backend=backend)
    assert (handle["index"], handle["slices"]) == (1, HEIGHT)
    assert (Path(grainline.get_include()) / "mxl" / "grainline-device.cuh").is_file()


KERNELS = r"""
#include <mxl/grainline-device.cuh>

// Marks a band each time the host raises `go`, from the last band to the second and then the first.
extern "C" __global__ void render(mxlKernelWriter writer, volatile int *go, int line, int crash_at) {
    const unsigned long long deadline = mxlDeviceTimeNs() + 20000000000ull;
    for (int step = 0; step < writer.bands; step++) {
        const int band = step < 2 ? 1 - step : step;
        while (*go <= step && mxlDeviceTimeNs() < deadline) {}
        if (step == crash_at) __trap();
        for (int at = mxlBandStart(writer, band) * line + blockIdx.x * blockDim.x + threadIdx.x;
             at < mxlBandStart(writer, band + 1) * line; at += gridDim.x * blockDim.x)
            ((unsigned char *)writer.payload)[at] = band + 1;
        mxlMarkPart(writer, band, blockIdx.x);
    }
}

extern "C" __global__ void follow(mxlKernelReader reader, int line, unsigned long long timeout, int *found) {
    found[0] = mxlValidSlices(reader);
    found[1] = mxlWaitForSlices(reader, reader.slices, timeout);
    found[2] = found[1] ? ((unsigned char *)reader.payload)[found[1] * line - 1] : 0;
    found[3] = mxlGrainHeld(reader);
}

extern "C" __global__ void give(mxlKernelWriter writer, float value, volatile int *go) {
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < writer.slices; at += gridDim.x * blockDim.x)
        ((float *)writer.payload)[at] = value;
    mxlMarkPart(writer, 0, blockIdx.x);
    const unsigned long long deadline = mxlDeviceTimeNs() + 20000000000ull;
    while (!*go && mxlDeviceTimeNs() < deadline) {}
}
"""


@pytest.fixture
def kernels():
    import cupy
    import cupyx

    module, go = cupy.RawModule(code=KERNELS, options=("-I", grainline.get_include())), cupyx.zeros_pinned(1, np.int32)
    yield {name: module.get_function(name) for name in ("render", "follow", "give")}, go, np.uint64(go.ctypes.data)
    go[0] = 1000
    cupy.cuda.Device().synchronize()


@pytest.mark.parametrize("payload", ["cuda", "host"])
def test_needs_gpu_one_kernel_commits_bands_and_another_follows_them(flow, kernels, payload):
    import cupy

    (writer, reader), (kernel, go, go_address), line = flow(video(), payload), kernels, np.int32(256)
    streams, found = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)], cupy.zeros(4, np.int32)
    writer.write(0, np.zeros(HEIGHT * 256, np.uint8))
    reader.get(0, DEADLINE).kernel_reader()  # Registering memory may wait for a running kernel.
    reader.get(0).copy()

    def follow(handle, seconds):
        kernel["follow"]((1,), (1,), (handle, line, np.uint64(seconds * 1e9), found), stream=streams[1])

    follow(reader.get(0).kernel_reader(), 0)
    with streams[0], writer.open(1) as loan:
        kernel["render"]((3,), (64,), (loan.kernel_writer(4, 3), go_address, line, np.int32(-1)))
    go[0] = 1
    with pytest.raises(errors.TooEarly):
        reader.get(1, 0.1, slices=1)
    go[0] = 2
    grain = reader.get(1, DEADLINE, slices=1)
    assert grain.copy()[:, 0].tolist() == [1, 1, 2, 2, 0, 0, 0, 0] and not streams[0].done

    handle = grain.kernel_reader()
    follow(handle, 0.01)
    assert found.get(streams[1]).tolist() == [4, 4, 2, 1], "its wait has a bound"
    follow(handle, 20)
    with pytest.raises(errors.TooEarly):
        reader.get(1, 0.1)
    go[0] = 4
    assert found.get(streams[1]).tolist() == [4, 8, 4, 1]
    writer.flush(DEADLINE)
    assert np.array_equal(reader.get(1).copy(), np.arange(1, 5).repeat(512).reshape(HEIGHT, -1))

    for index in (1, 5):
        loan = writer.open(index)
        follow(handle, 20)
        assert found.get(streams[1]).tolist() == [0, 0, 0, 0]
        loan.cancel()


def test_needs_gpu_a_kernel_that_faults_leaves_an_unfinished_grain(spawn):
    child = spawn(f"""
        import cupy, grainline, numpy as np, os
        kernel = cupy.RawKernel({KERNELS!r}, "render", options=("-I", grainline.get_include()))
        domain, video = grainline.Domain(), grainline.Definition.video({WIDTH}, {HEIGHT}, 25)
        writer, reader = domain.grain_writer(video), domain.grain_reader(video.id)
        go = cupy.cuda.alloc_pinned_memory(4)
        steps = np.frombuffer(go, np.int32, 1)
        steps[0] = 2
        with writer.open(1) as loan:
            kernel((1,), (64,), (loan.kernel_writer(4), np.uint64(go.ptr), np.int32(256), np.int32(2)))
        reader.get(1, 20, slices=4)
        steps[0] = 4
        try:
            writer.flush(20)
        except grainline.errors.DeviceError:
            print(reader.get(1, slices=1).copy()[:, 0].tolist())
        os._exit(0)
    """)
    assert child.stdout.readline().strip() == "[1, 1, 2, 2, 0, 0, 0, 0]"


def test_needs_gpu_a_kernel_starts_a_collectives_step_while_it_runs(domain, kernels):
    import cupy

    (kernel, go, go_address), stream = kernels, cupy.cuda.Stream(non_blocking=True)
    out = cupy.zeros(1000, np.float32)
    with grainline.Group("kernel", domain.path, rank=0, size=1) as group, stream:
        group.register(out)
        group.all_reduce(out, out=out)

        def launch(handle):
            kernel["give"]((4,), (64,), (handle, np.float32(7), go_address))

        group.all_reduce(grainline.KernelInput(out, launch, parts=4), out=out)
        assert not stream.done
        go[0] = 1
        assert (out.get() == 7).all()


def test_needs_gpu_pytorch_gets_every_type_and_layout(flow):
    import torch

    (writer, reader), rgb = flow(video("p010"), "cuda"), torch.from_numpy(squares(3)).cuda()
    normal = (rgb - torch.tensor(MEAN).cuda()[:, None, None]) / torch.tensor(STD).cuda()[:, None, None]
    small = torch.nn.functional.interpolate(normal[None], (3, 20), mode="bilinear", antialias=True)[0]
    for index, dtype in enumerate([torch.float32, torch.float16, torch.bfloat16]):
        with writer.open(index) as loan:
            grainline.pack(normal.to(dtype), loan, mean=MEAN, std=STD)
        for expected in (normal, small):
            for layout in (torch.contiguous_format, torch.channels_last):
                for device in ("cuda", "cpu"):
                    batch = torch.zeros(2, *expected.shape, dtype=dtype, device=device).to(memory_format=layout)
                    grainline.unpack(reader.get(index, DEADLINE), batch[1], resize=True, mean=MEAN, std=STD)
                    torch.testing.assert_close(batch[1].float().cuda(), expected, atol=0.03, rtol=0)
                    assert not batch[0].any()


def test_needs_gpu_calls_that_cannot_be_captured_say_so(flow):
    import torch

    (writer, reader), rgb = flow(video(), "cuda"), torch.zeros(3, HEIGHT, WIDTH, device="cuda")
    with writer.open(1) as loan:
        grainline.pack(rgb, loan)
    grain, loan, graph = reader.get(1, DEADLINE), writer.open(2), torch.cuda.CUDAGraph()
    frames = grainline.GraphFilter(writer.definition, writer)
    with torch.cuda.graph(graph):
        rgb += 1
        for call in (
            lambda: grainline.unpack(grain, rgb),
            lambda: grainline.pack(rgb, loan),
            grain.verify,
            loan.commit,
            lambda: frames.run(graph.replay, grain, index=3),
        ):
            with pytest.raises(errors.Error, match="graph"):
                call()
    graph.replay()
    assert (rgb == 1).all() and reader.head == 1


def test_needs_gpu_jax_arrays_go_in_and_out(flow, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax.numpy as jnp

    (writer, reader), rgb = flow(video("rgba"), "cuda"), squares(4)
    with writer.open(1) as loan:
        grainline.pack(1 - jnp.asarray(1 - rgb), loan)
    grain = reader.get(1, DEADLINE)
    writer.write(2, 255 - jnp.from_dlpack(grain.array))
    assert np.array_equal(reader.get(2, DEADLINE).copy(), 255 - grain.copy())
    for dtype in (jnp.float32, jnp.bfloat16):
        tensor = jnp.from_dlpack(grainline.unpack(grain, DeviceArray.empty(rgb.shape, dtype)))
        assert tensor.dtype == dtype and tensor.device.platform == "gpu"
        assert np.allclose(np.asarray(tensor, np.float32), rgb, atol=0.005)
    with pytest.raises(errors.InvalidInput, match="read-only"):
        grainline.unpack(grain, jnp.asarray(rgb))


@pytest.mark.skipif("GRAINLINE_TEST_MODEL" not in os.environ, reason="needs GRAINLINE_TEST_MODEL, timm and skimage")
def test_needs_gpu_the_classifier_example_names_photographs(domain, flow, spawn):
    from skimage import data, transform

    writer, _ = flow(video("v210", 1920, 1080), "cuda")
    example = spawn(EXAMPLES / "classify.py", writer.definition.id, os.environ["GRAINLINE_TEST_MODEL"])
    results = domain.grain_reader(example.stdout.readline().strip())
    for index, (photograph, words) in enumerate([(data.chelsea(), ["cat"]), (data.coffee(), ["espresso", "cup"])]):
        with writer.open(index + 1) as loan:
            grainline.pack(transform.resize(photograph, (1080, 1920), order=1).astype(np.float32), loan)
        result = json.loads(results.get(index + 1, DEADLINE).copy().tobytes())
        print(result)
        assert any(word in result["label"] for word in words)
