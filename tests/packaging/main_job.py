"""Frames from the installed package go through `serve` and `pull`, and come back into it unchanged."""

import subprocess
import tempfile
import threading
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import grainline
import numpy as np


def picture(index):
    return np.random.default_rng(index).integers(0, 256, (360, 1792), np.uint8)


def write(writer, done):
    for index in writer:
        if done.is_set():
            return
        writer.write(index, picture(index))


with ExitStack() as stack:

    def start(*arguments):
        process = stack.enter_context(subprocess.Popen(["grainline", *arguments], stdout=subprocess.PIPE, text=True))
        stack.callback(process.terminate)
        return process

    source, replica = (stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")) for _ in range(2))
    Path(replica, "options.json").write_text('{"urn:x-mxl:option:history_duration/v1.0": 2e9}')
    video = grainline.Definition.video(640, 360, 25)
    writer, done = stack.enter_context(grainline.Domain(source).grain_writer(video, history=2)), threading.Event()
    writing = threading.Thread(target=write, args=(writer, done))
    writing.start()
    stack.callback(writing.join)
    stack.callback(done.set)
    address = start("serve", "--domain", source, "--listen", "127.0.0.1:0").stdout.readline().strip().split("/")[-1]
    start("pull", address, video.id, "--domain", replica)
    for grain in islice(grainline.Domain(replica).follow(video.id, timeout=60), 10):
        assert np.array_equal(grain.copy(), picture(grain.index))

    package = Path(grainline.__file__).parent
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    try:
        grainline.DeviceArray.empty((1,), "u1")
    except grainline.errors.DeviceError as error:
        assert "not installed" not in str(error) and "driver" in str(error), (
            f"the bundled backend was not found: {error}"
        )
