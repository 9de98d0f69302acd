"""Other libraries' arrays as memory, and our memory as arrays."""

from __future__ import annotations

import math
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._definition import Definition
from ._device import DLPACK_CODES, DLPACK_CUDA, DeviceArray, host_memory, kind_of
from ._streams import LEGACY_DEFAULT, Stream, borrow, cuda_stream, raw_stream
from .errors import InvalidInput

Array = Any
"""A NumPy array, a tensor or other DLPack array, a `DeviceArray`, or a bytes-like object. It must be contiguous."""

_KINDS = {code: kind for kind, code in DLPACK_CODES.items()}


@dataclass(slots=True)
class View:
    """An array's memory, which it keeps alive, and how that is laid out."""

    memory: _native.Memory
    shape: tuple[int, ...]
    element: str
    """The kind and bits, such as `f32`, `bf16` or `u8`."""


def _element(dtype: np.dtype[Any]) -> str:
    return f"{kind_of(dtype)}{dtype.itemsize * 8}" if dtype.isnative else f"byte-swapped {dtype.name}"


@cache
def _dlpack_element(code: int, bits: int) -> str:
    return f"{_KINDS.get(code, f'type {code} of ')}{bits}"


def view(array: Array, stream: Stream = None) -> View:
    """Work that is put on `stream` afterwards sees all that a device array's library has written to it."""
    if isinstance(array, np.ndarray):
        return View(host_memory(array), array.shape, _element(array.dtype))
    if isinstance(array, DeviceArray):
        array._order_before(raw_stream(array._device, stream))
        return View(array._memory, array.shape, _element(array.dtype))
    if hasattr(array, "__dlpack__"):
        memory, shape, code, bits = _native.import_dlpack(_capsule(array, stream))
        return View(memory, tuple(shape), _dlpack_element(code, bits))
    if hasattr(array, "__cuda_array_interface__"):
        return _cuda_view(array)
    try:
        return view(np.asarray(memoryview(array)))
    except TypeError:
        raise TypeError(f"{type(array).__name__} is not an array, a tensor or bytes") from None


def _capsule(array: Any, stream: Stream) -> Any:
    torch = sys.modules.get("torch")
    # The protocol's checks take ten times as long, and on its own stream a tensor needs no ordering.
    if torch and type(array) is torch.Tensor and _is_plain(array, stream):
        return torch.to_dlpack(array)
    array = array.detach() if getattr(array, "requires_grad", False) else array
    kind, ordinal = array.__dlpack_device__()
    if kind != DLPACK_CUDA:
        return array.__dlpack__()
    consumer = cuda_stream(ordinal, stream) or LEGACY_DEFAULT
    # PyTorch lends a tensor only while its GPU is the current one.
    with torch.cuda.device(ordinal) if torch and isinstance(array, torch.Tensor) else nullcontext():
        return array.__dlpack__(stream=consumer)


def _is_plain(tensor: Any, stream: Stream) -> bool:
    """Whether a tensor's bytes are its values, ready on the host or for the stream."""
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return False
    if not tensor.is_cuda:
        return bool(tensor.is_cpu)
    ordinal = tensor.get_device()
    return bool(cuda_stream(ordinal, stream) == torch._C._cuda_getCurrentRawStream(ordinal))


def _cuda_view(array: Any) -> View:
    interface = array.__cuda_array_interface__
    (address, read_only), shape, dtype = interface["data"], tuple(interface["shape"]), np.dtype(interface["typestr"])
    dense = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if tuple(interface.get("strides") or dense) != dense:
        raise InvalidInput("the array is not contiguous; make a contiguous copy first")
    device = _native.Device.holding("cuda", address)
    if interface.get("stream") is not None:
        _native.Stream(device, interface["stream"]).synchronize()
    memory = _native.Memory(address, math.prod(shape) * dtype.itemsize, read_only, device, array)
    return View(memory, shape, _element(dtype))


def keep_until_done(array: Array, found: View, stream: Stream) -> None:
    """Keeps an array from being reused before the work on `stream` is done with it.

    PyTorch and CuPy see to that on their current stream, and so do we on any. JAX has streams of its own.
    """
    library, device = type(array).__module__.partition(".")[0], found.memory.device
    if device and library != __package__ and (stream is not None or library not in ("torch", "cupy")):
        borrow(device, stream).keep(found.memory)


def empty_like(array: Array, shape: tuple[int, ...]) -> Array:
    """A new array from the same library, of the same type and on the same device."""
    if isinstance(array, DeviceArray):
        return DeviceArray.empty(shape, array.dtype, device=array.device, backend=array._device.backend)
    if hasattr(array, "new_empty"):
        return array.new_empty(shape)
    if hasattr(array, "__array_function__"):
        return np.empty_like(array, shape=shape, order="C")
    raise TypeError(f"cannot make a new {type(array).__name__}; pass `out`")


class _HostMemory:
    """The base of a NumPy array over our memory, which keeps that mapped."""

    def __init__(self, memory: _native.Memory, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._memory = memory
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": np.dtype(dtype).str,
            "data": (memory.address, memory.read_only),
        }


def grain_layout(definition: Definition | None, nbytes: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of a grain's array. Without a definition that fits the ring, plain bytes."""
    if definition is not None and definition.width and definition.lines:
        width, lines = definition.width, definition.lines
        shape, dtype = {
            "video/v210": ((lines, math.ceil(width / 48) * 128), "u1"),
            "video/x-rgba": ((lines, width, 4), "u1"),
            "video/x-nv12": ((lines * 3 // 2, width), "u1"),
            "video/x-p010": ((lines * 3 // 2, width), "u2"),
        }.get(definition.media_type, ((nbytes,), "u1"))
        if math.prod(shape) * np.dtype(dtype).itemsize == nbytes:
            return shape, np.dtype(dtype)
    return (nbytes,), np.dtype("u1")


def grain_array(memory: _native.Memory, definition: Definition | None) -> NDArray[Any] | DeviceArray:
    shape, dtype = grain_layout(definition, memory.nbytes)
    if memory.device is not None:
        return DeviceArray(memory, shape, dtype)
    return np.asarray(_HostMemory(memory, shape, dtype))
