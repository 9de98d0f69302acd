"""The handles that a caller's own kernels take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

WRITER = np.dtype(
    [("payload", "u8"), ("slices", "u8"), ("bands", "u4"), ("parts", "u4"), ("marks", "u8"), ("token", "u8")]
)
READER = np.dtype([(name, "u8") for name in ("payload", "slices", "index", "stamp", "header", "trailer")])

KernelHandle = NDArray[np.void]
"""A structure of `mxl/grainline-device.cuh`, as the array of one element that CuPy passes to a kernel by value."""


@dataclass(frozen=True)
class KernelInput:
    """A collective's input that a kernel writes in place. The step starts when it has marked `parts` parts of band 0.

    `like` is a device array with the input's shape and type. `launch` gets the `mxlKernelWriter`, and must not wait.
    """

    like: Any
    launch: Callable[[KernelHandle], object]
    parts: int = 1

    def _launch(self, handle: bytes) -> None:
        self.launch(np.frombuffer(handle, WRITER))


def get_include() -> str:
    """The folder to give a CUDA compiler with `-I`, for `#include <mxl/grainline-device.cuh>`."""
    return str(Path(__file__).parent / "include")


def kernel_device(own: _native.Device | None, ordinal: int | None, backend: str) -> _native.Device:
    """A flow's own device, unless it is in host memory or another is named."""
    if own is not None and ordinal is None:
        return own
    return _native.Device(backend if own is None else own.backend, ordinal or 0)
