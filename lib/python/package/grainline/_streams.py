"""Finding the CUDA stream that a call should be ordered with."""

from __future__ import annotations

import sys
from typing import Any

from . import _native

Stream = Any
"""A PyTorch or CuPy stream, anything with `__cuda_stream__`, or a raw handle. `None` is the current one."""

LEGACY_DEFAULT = 1
"""What the array protocols call CUDA's stream 0."""


def raw_stream(device: _native.Device, stream: Stream) -> int:
    return 0 if stream is None and device.backend != "cuda" else cuda_stream(device.ordinal, stream)


def cuda_stream(ordinal: int, stream: Stream) -> int:
    if stream is None:
        return _current(ordinal)
    if isinstance(stream, int):
        return stream
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(f"{type(stream).__name__} is not a CUDA stream")


def borrow(device: _native.Device, stream: Stream) -> _native.Stream:
    return _native.Stream(device, raw_stream(device, stream))


def order_streams(device: _native.Device, producer: int | None, consumer: int) -> bool:
    """Waits for the work on `producer`, unless that is the consumer's own stream. Says whether it did."""
    if producer is None or (producer or LEGACY_DEFAULT) == (consumer or LEGACY_DEFAULT):
        return False
    _native.Stream(device, producer).synchronize()
    return True


def _current(ordinal: int) -> int:
    """PyTorch's current stream, else CuPy's, else the default. Neither library is imported for this."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    raw = 0
    if torch is not None and torch.cuda.is_initialized():
        # As Triton does: making a `Stream` object takes longer than a launch.
        raw = torch._C._cuda_getCurrentRawStream(ordinal)
    if not raw and cupy is not None:
        raw = cupy.cuda.get_current_stream(ordinal).ptr
    return int(raw)
