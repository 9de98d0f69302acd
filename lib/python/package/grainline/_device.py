"""Arrays in device memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._streams import Stream, borrow, order_streams, raw_stream
from .errors import InvalidInput

DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "bf": 4, "c": 5, "b": 6}
DLPACK_CUDA = 2
_NO_SYNCHRONIZATION = -1


def kind_of(dtype: np.dtype[Any]) -> str:
    return "bf" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def host_memory(array: NDArray[Any]) -> _native.Memory:
    if not array.flags.c_contiguous:
        raise InvalidInput("the array is not contiguous; make a contiguous copy first")
    if array.dtype.hasobject:
        raise InvalidInput("an array of Python objects has no bytes to send")
    return _native.Memory(array.ctypes.data, array.nbytes, not array.flags.writeable, None, array)


class DeviceArray:
    """A dense array in device memory, which it keeps allocated.

    It computes nothing itself: `torch.from_dlpack(array)` and `cupy.from_dlpack(array)` see the same memory.
    Neither library has read-only arrays, so take care not to write to a reader's grain through them.
    """

    def __init__(self, memory: _native.Memory, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        assert memory.device is not None
        self._memory, self._device = memory, memory.device
        self._written_on: int | None = None
        self.shape = shape
        self.dtype = np.dtype(dtype)

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: DTypeLike, *, device: int = 0, backend: str = "cuda") -> DeviceArray:
        """Allocates an array with any contents. That is slow, so keep it from frame to frame."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        return cls(_native.Memory.allocate(_native.Device(backend, device), nbytes), shape, dtype)

    @classmethod
    def from_numpy(cls, array: NDArray[Any], *, device: int = 0, backend: str = "cuda") -> DeviceArray:
        """Copies an array to a device."""
        copy = cls.empty(array.shape, array.dtype, device=device, backend=backend)
        borrow(copy._device, None).copy(copy._memory, host_memory(np.ascontiguousarray(array)))
        return copy

    def to_numpy(self, *, stream: Stream = None) -> NDArray[Any]:
        """Copies the array to the host, after the work that is on `stream`."""
        array = np.empty(self.shape, self.dtype)
        self._order_before(raw_stream(self._device, stream))
        borrow(self._device, stream).copy(host_memory(array), self._memory)
        return array

    @property
    def address(self) -> int:
        """The device address of the first element."""
        return self._memory.address

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._memory.nbytes

    @property
    def device(self) -> int:
        """The ordinal of its device in this process."""
        return self._device.ordinal

    def _order_before(self, consumer: int) -> None:
        if order_streams(self._device, self._written_on, consumer):
            self._written_on = None

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if (holder := _native.Device.holding(self._device.backend, self.address)) != self._device:
            raise BufferError(
                f"the array is mapped for device {self.device}, and its address would be taken for one of device "
                f"{holder.ordinal}; use from_dlpack, which names the device"
            )
        if self._device.backend != "cuda":
            raise AttributeError(f"{self._device.backend} memory is not CUDA memory")
        # PyTorch ignores the interface's `stream` and refuses its read-only flag.
        self._order_before(raw_stream(self._device, None))
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False)}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only lent in place")
        if stream != _NO_SYNCHRONIZATION:
            self._order_before(stream or 0)
        return _native.export_dlpack(
            self._memory, self.shape, DLPACK_CODES[kind_of(self.dtype)], self.dtype.itemsize * 8
        )

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._device.backend}:{self.device})"
