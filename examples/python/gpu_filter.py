"""Reads a video flow on the GPU, inverts it in PyTorch, and writes another. No frame touches host memory.

export MXL_DOMAIN=/dev/shm/mxl
grainline write --video 1080p50 --payload cuda     # prints the id of the flow
python gpu_filter.py ID                            # prints the id of the inverted flow
"""

import sys

import grainline
import torch


def main(source: str) -> None:
    domain = grainline.Domain()
    camera = domain.definition(source)
    if camera.width is None or camera.lines is None:
        sys.exit(f"flow {source} is not video")
    inverted = grainline.Definition.video(
        camera.width, camera.lines, camera.rate, colorspace=camera.colorimetry, label="Inverted"
    )
    rgb = torch.empty(3, camera.lines, camera.width, device="cuda")

    with domain.follow(source) as grains, domain.grain_writer(inverted, payload="cuda") as writer:
        frames, graph = grainline.GraphFilter(camera, writer), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            grainline.unpack(frames.input, rgb)
            grainline.pack(1 - rgb, frames.output)
        print(inverted.id, flush=True)
        for grain in grains:
            assert isinstance(grain, grainline.Grain)
            frames.run(graph.replay, grain)


if __name__ == "__main__":
    main(*sys.argv[1:])
