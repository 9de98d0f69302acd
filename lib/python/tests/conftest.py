import ctypes
import os
import subprocess
import sys
import tempfile
import textwrap

import grainline
import pytest

DEADLINE = 60


def pytest_runtest_setup(item):
    if "needs_gpu" in item.nodeid and not os.environ.get("GRAINLINE_REQUIRE_GPU"):
        try:
            ctypes.CDLL("libcuda.so.1")
            __import__("torch")
            __import__("cupy")
        except (OSError, ImportError):
            pytest.skip("needs an NVIDIA GPU, PyTorch and CuPy")


@pytest.fixture
def domain():
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm", prefix="grainline-test-") as path,
        grainline.Domain(path) as opened,
    ):
        yield opened


@pytest.fixture(params=["test", pytest.param("cuda", id="needs_gpu")])
def backend(request):
    return request.param


@pytest.fixture
def spawn(domain):
    """Runs Python source, or a script's path, in another process that has the domain as its default."""
    processes = []

    def start(program, *arguments, **variables):
        command = ["-c", textwrap.dedent(program)] if isinstance(program, str) else [program]
        environment = {**os.environ, "MXL_DOMAIN": str(domain.path), **variables}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, "-u", *command, *arguments], env=environment, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate(timeout=DEADLINE)
