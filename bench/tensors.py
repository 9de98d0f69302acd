#!/usr/bin/env python3
"""Measures UHD frames in Python on a GPU: a filter's host time, and unpacking and packing beside PyTorch's operations.

Needs the grainline package and PyTorch. Contenders alternate, and each figure is the median of its rounds.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import grainline
import torch

WIDTH, HEIGHT, SLOTS = 3840, 2160, 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Step = Callable[[int], object]


def medians(*contenders: Callable[[], float], rounds: int = 5) -> list[float]:
    figures = [[contender() for contender in contenders] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*figures[1:], strict=True)]


def gpu_time(step: Step, count: int = 40) -> float:
    """Microseconds a call, until the GPU has finished too."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for number in range(count):
        step(number % SLOTS)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count * 1e6


def judge(name: str, figure: float, limit: float, met: bool) -> bool:
    print(f"{name:48} {figure:8.2f}  limit {limit}  {'met' if met else 'MISSED'}")
    return met


class Operations:
    """The same conversions of narrow-range BT.709 as PyTorch operations."""

    def __init__(self, pixel_format: str) -> None:
        self.format, scale = pixel_format, 1 if pixel_format in ("nv12", "rgba") else 4
        to_rgb = torch.tensor([[1, 0, 1.5748], [1, -0.187324, -0.468124], [1, 1.8556, 0]])
        matrix, black = to_rgb / torch.tensor([219, 224, 224]) / scale, torch.tensor([16.0, 128, 128]) * scale
        if pixel_format == "rgba":
            matrix, black = torch.eye(3) / 255, torch.zeros(3)
        # Normalising is folded into the matrix, as in our kernels.
        matrix = matrix / torch.tensor(STD)[:, None]
        offset = -matrix @ black - torch.tensor(MEAN) / torch.tensor(STD)
        self.forward = offset[:, None].cuda(), matrix.cuda()
        self.back = (-matrix.inverse() @ offset)[:, None].cuda(), matrix.inverse().cuda()
        self.limits = (0, 255) if pixel_format == "rgba" else (scale, 255 * scale - 1)
        self.shifts = torch.tensor([0, 10, 20], dtype=torch.int32, device="cuda")

    def unpack(self, grain: Any, out: Any) -> None:
        codes = torch.empty(3, HEIGHT, WIDTH, device="cuda")
        if self.format == "v210":
            samples = (grain.view(torch.int32)[..., None] >> self.shifts & 1023).view(HEIGHT, -1, 2, 2)
            codes[0] = samples[..., 1].reshape(HEIGHT, WIDTH)
            codes[1:].view(2, HEIGHT, -1, 2)[:] = samples[..., 0].permute(2, 0, 1)[..., None]
        elif self.format == "rgba":
            codes[:] = grain.permute(2, 0, 1)[:3]
        else:
            samples = grain if self.format == "nv12" else grain.view(torch.int16) >> 6 & 1023
            codes[0] = samples[:HEIGHT]
            chroma = samples[HEIGHT:].view(HEIGHT // 2, -1, 2).permute(2, 0, 1)
            codes[1:].view(2, HEIGHT // 2, 2, -1, 2)[:] = chroma[:, :, None, :, None]
        if out.shape != codes.shape:
            codes = torch.nn.functional.interpolate(codes[None], out.shape[1:], mode="bilinear", antialias=True)[0]
        out.copy_(torch.addmm(*self.forward, codes.view(3, -1)).view(out.shape))

    def pack(self, tensor: Any, grain: Any) -> None:
        codes = torch.addmm(*self.back, tensor.view(3, -1).float()).view(tensor.shape)

        def whole(values: Any) -> Any:
            return values.clamp_(*self.limits).round_()

        if self.format == "rgba":
            grain[..., :3], grain[..., 3] = whole(codes).permute(1, 2, 0), 255
            return
        chroma = whole(torch.nn.functional.avg_pool2d(codes[1:], (1 if self.format == "v210" else 2, 2)))
        luma, chroma = whole(codes[0]), chroma.permute(1, 2, 0).reshape(-1, WIDTH)
        if self.format == "v210":
            samples = torch.stack([chroma, luma], -1).int().view(HEIGHT, -1, 3)
            grain.view(torch.int32)[:] = samples[..., 0] | samples[..., 1] << 10 | samples[..., 2] << 20
        elif self.format == "nv12":
            grain[:HEIGHT], grain[HEIGHT:] = luma, chroma
        else:
            grain.view(torch.int16)[:] = torch.cat([luma, chroma]).short() << 6


def conversions(domain: grainline.Domain, pixel_format: Any) -> list[bool]:
    video, theirs = grainline.Definition.video(WIDTH, HEIGHT, 50, pixel_format=pixel_format), Operations(pixel_format)
    source = torch.randn(3, HEIGHT, WIDTH, device="cuda").half()
    with domain.grain_writer(video, payload="cuda", slots=2 * SLOTS) as writer, domain.grain_reader(video.id) as reader:
        for index in range(SLOTS):
            with writer.open(index) as loan:
                grainline.pack(source, loan, mean=MEAN, std=STD)
        grains, loans = [reader.get(n, 10) for n in range(SLOTS)], [writer.open(SLOTS + n) for n in range(SLOTS)]
        read, written = ([torch.from_dlpack(each.array) for each in some] for some in (grains, loans))

        def unpacking(shape: tuple[int, ...]) -> tuple[Step, Step]:
            outs = torch.empty(2, *shape, device="cuda", dtype=torch.float16).unbind()
            steps: tuple[Step, Step] = (
                lambda n: grainline.unpack(grains[n], outs[0], resize=True, mean=MEAN, std=STD),
                lambda n: theirs.unpack(read[n], outs[1]),
            )
            for step in steps:
                step(0)
            torch.testing.assert_close(outs[0], outs[1], atol=0.01, rtol=0)
            return steps

        cases: dict[str, tuple[Step, Step]] = {
            "to f16": unpacking((3, HEIGHT, WIDTH)),
            "to f16 at 224x224": unpacking((3, 224, 224)),
            "from f16": (
                lambda n: grainline.pack(source, loans[n], mean=MEAN, std=STD),
                lambda n: theirs.pack(source, written[n]),
            ),
        }
        theirs.pack(source, written[0])
        same = written[0].view(torch.uint8) == read[0].view(torch.uint8)
        assert same.float().mean() > 0.99, "both pack the same codes, but for rounding"
        verdicts = []
        for name, steps in cases.items():
            ours, other = medians(*(partial(gpu_time, step) for step in steps))
            print(f"{pixel_format} {name}: {ours:.0f} us, PyTorch {other:.0f} us")
            verdicts.append(judge(f"{pixel_format} {name}: times PyTorch's speed", other / ours, 3, other >= 3 * ours))
        return verdicts


def filtering(domain: grainline.Domain) -> list[bool]:
    camera, result = (grainline.Definition.video(WIDTH, HEIGHT, 50) for _ in range(2))
    rgb, graph = torch.zeros(3, HEIGHT, WIDTH, device="cuda"), torch.cuda.CUDAGraph()
    with (
        domain.grain_writer(camera, payload="cuda", slots=SLOTS) as source,
        domain.grain_writer(result, payload="cuda", slots=SLOTS) as writer,
        domain.grain_reader(camera.id) as reader,
        domain.grain_reader(result.id) as results,
    ):
        frames = grainline.GraphFilter(camera, writer)
        with torch.cuda.graph(graph):
            grainline.pack(1 - grainline.unpack(frames.input, rgb), frames.output)

        def replayed(index: int) -> None:
            frames.run(graph.replay, reader.get(index))

        def call_by_call(index: int) -> None:
            with writer.open(index) as loan:
                grainline.pack(1 - grainline.unpack(reader.get(index), rgb), loan)

        def launch_time(pause: float) -> float:
            """The calling thread's microseconds for PyTorch's replay alone, which changes no grain."""
            times = []
            for _ in range(10 if pause else 200):
                torch.cuda.synchronize()
                if pause:
                    time.sleep(pause)
                start = time.perf_counter()
                graph.replay()
                times.append(time.perf_counter() - start)
            return statistics.median(times) * 1e6

        def host_time(step: Step, pause: float) -> float:
            """The calling thread's microseconds for a frame, from reading it to queuing the commit."""
            times = []
            for _ in range(10 if pause else 200):
                index = (source.head or 0) + 1
                with source.open(index) as loan:
                    grainline.pack(rgb.fill_(index % 2), loan)
                source.flush(10)
                if pause:
                    time.sleep(pause)
                start = time.perf_counter()
                step(index)
                times.append(time.perf_counter() - start)
                level = grainline.unpack(results.get(index, 10), rgb).mean().item()
                assert abs(level - (1 - index % 2)) < 1e-3, "the result is the inverted frame"
            return statistics.median(times) * 1e6

        verdicts = []
        for pause, name in ((0, "one after another"), (0.02, "after 20 ms asleep")):
            cases = [partial(host_time, step, pause) for step in (replayed, call_by_call)]
            graphed, plain, bare = medians(*cases, partial(launch_time, pause))
            print(f"host time a frame, {name}: graph {graphed:.1f} us, call by call {plain:.1f}, replay {bare:.1f}")
            verdicts.append(judge(f"graph: us of host time, {name}", graphed, 30, graphed <= 30))
        return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    check = parser.parse_args().check
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path, grainline.Domain(path) as domain:
        verdicts = filtering(domain)
        for pixel_format in ("v210", "nv12", "p010", "rgba"):
            verdicts += conversions(domain, pixel_format)
    sys.exit(check and not all(verdicts))


if __name__ == "__main__":
    main()
