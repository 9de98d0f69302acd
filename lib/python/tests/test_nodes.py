import os
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grainline
import numpy as np
import pytest
from conftest import DEADLINE
from grainline import Definition, errors

BUILT = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target")) / "debug" / "grainline"
VIDEO = Definition.video(96, 4, 25)


def picture(index):
    return np.random.default_rng(index).integers(0, 256, (4, 256), np.uint8)


@pytest.fixture
def node(tmp_path):
    """Starts a node on loopback in a new domain, and gives both the domain and the node's address."""
    with ExitStack() as stack:

        def start(name, *arguments):
            path = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm", prefix="grainline-test-"))
            command = [BUILT if BUILT.exists() else shutil.which("grainline") or BUILT, "node", "--domain", path]
            command += ["--listen", "127.0.0.1:0", "--no-mdns", "--name", name, "--routes", tmp_path / name, *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return grainline.Domain(path), process.stdout.readline().strip().rpartition("//")[2]

        yield start


@pytest.fixture
def studio(node):
    """The address of a node whose domain has a live flow."""
    domain, address = node("studio")
    stop = threading.Event()

    def write(writer):
        for index in writer:
            writer.write(index, picture(index))
            if stop.is_set():
                return

    with domain.grain_writer(VIDEO) as writer:
        thread = threading.Thread(target=write, args=[writer])
        thread.start()
        yield address
        stop.set()
        thread.join()


def eventually(attempt):
    deadline = time.monotonic() + DEADLINE
    while True:
        # The nodes may not have met yet, and a busy machine may keep this process away for a whole ring.
        with suppress(errors.NotFound, errors.Gone, errors.TooLate, errors.Overwritten, errors.InvalidGrain):
            if outcome := attempt():
                return outcome
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check(grain):
    assert np.array_equal(grain.copy(), picture(grain.index))
    assert grain.definition == VIDEO
    return True


def test_a_reader_gets_a_replica_on_demand_which_goes_after_it(node, studio):
    gallery, _ = node("gallery", "--peer", studio, "--grace", "1s")
    assert list(gallery) == []

    def read():
        with gallery.grain_reader(VIDEO.id) as reader:
            return reader.head is not None and check(reader.get(reader.head, DEADLINE))

    eventually(read)
    eventually(lambda: list(gallery) == [])


def test_a_follower_gets_a_replica_on_demand(node, studio):
    gallery, _ = node("gallery", "--peer", studio)
    with gallery.follow(VIDEO.id, timeout=DEADLINE) as follower:
        eventually(lambda: check(next(iter(follower))))
