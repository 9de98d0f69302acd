"""Readers, and the media that they hand out."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import grain_array, grain_layout
from ._closing import Closing
from ._definition import Definition, flow_info, stored_definition
from ._device import host_memory
from ._kernels import READER, KernelHandle, kernel_device
from ._streams import Stream, borrow
from .errors import Gone, TooEarly

ALL_SLICES = 0xFFFF


class Grain:
    """A committed grain, still in its slot, which a writer may reuse at any moment.

    Either take a `copy`, or work on `array` and call `verify` before trusting the outcome.
    """

    def __init__(self, handle: _native.Grain, definition: Definition | None) -> None:
        self._handle = handle
        self.definition = definition
        self.index, self.timestamp, self.valid_slices, self.nbytes, self.invalid = handle.fields()
        self._read_by: _native.Device | None = None

    @cached_property
    def array(self) -> Any:
        """The payload in place: a read-only NumPy array, or a `DeviceArray` on a device flow."""
        return grain_array(self._handle.memory(), self.definition)

    def copy(self) -> NDArray[Any]:
        """A verified copy in host memory. Slices that a partial grain lacks are zero."""
        array = np.zeros(*grain_layout(self.definition, self.nbytes))
        self._handle.copy_to(host_memory(array))
        return array

    def verify(self, *, stream: Stream = None) -> None:
        """Raises `Overwritten` unless everything read from `array` was this grain's own.

        If a device may be reading the grain, it first waits for the work that is on `stream`.
        """
        device = self._read_by or self._handle.memory().device
        self._handle.verify(None if device is None else borrow(device, stream))

    def kernel_reader(self, *, device: int | None = None, backend: str = "cuda") -> KernelHandle:
        """The `mxlKernelReader` with which a kernel asks how many slices are valid, and whether the grain held.

        `device` and `backend` say where the kernel runs if the flow is in host memory.
        """
        self._read_by = kernel_device(self._handle.memory().device, device, backend)
        return np.frombuffer(self._handle.kernel_reader(self._read_by), READER)

    def _memory_on(self, device: _native.Device) -> _native.Memory:
        self._read_by = device
        return self._handle.memory_on(device)

    def __repr__(self) -> str:
        return f"Grain(index={self.index}, nbytes={self.nbytes}{', invalid' * self.invalid})"


class Window:
    """Committed samples `start` to `end` of every channel, still in the ring."""

    def __init__(self, handle: _native.Window) -> None:
        self._handle = handle
        self.lost = 0
        """How many of the samples no writer wrote. They read as silence."""
        self.start, self.end, self.timestamp, self.channels, self._sample_size = handle.fields()

    def __len__(self) -> int:
        return self.end - self.start

    def copy(self) -> NDArray[np.floating[Any]]:
        """A verified copy, with a row for each sample and a column for each channel."""
        array = np.empty((len(self), self.channels), f"f{self._sample_size}")
        self._handle.copy_to(host_memory(array))
        return array

    def __repr__(self) -> str:
        return f"Window(start={self.start}, end={self.end}, channels={self.channels})"


Native = TypeVar("Native", bound=_native.GrainReader | _native.SampleReader)


class _Reader(Closing[Native]):
    def __init__(self, handle: Native) -> None:
        super().__init__(handle)
        self.info = flow_info(handle.info())
        self.definition = stored_definition(handle.definition())

    @property
    def head(self) -> int | None:
        """The last grain committed, or the end of the last samples. `None` before the first commit."""
        return self._handle.head()

    @property
    def oldest(self) -> int | None:
        """The oldest index that can be read."""
        return self._handle.oldest()

    def _first_index(self, behind_head: int) -> int:
        """Where iteration starts: near the head, or at the beginning of a flow that has none yet."""
        if (head := self.head) is not None:
            return max(head - behind_head, self.oldest or 0)
        while (oldest := self.oldest) is None:
            try:
                # No index is later, so this only asks whether the flow is still there.
                self._handle.get(2**64 - 1, 1, 0)
            except TooEarly:
                time.sleep(0.001)
        return oldest


class GrainReader(_Reader[_native.GrainReader]):
    """Reads a video or data flow by index.

    Iterating gives every grain from the head on, invalid ones too, until the flow is deleted. It raises `TooLate` if it
    falls a ring behind; `Domain.follow` carries on instead.
    """

    def get(self, index: int, timeout: float | None = None, *, slices: int = ALL_SLICES) -> Grain:
        """Waits up to `timeout` seconds for the grain, or for its first `slices`."""
        return Grain(self._handle.get(index, slices, timeout), self.definition)

    def __iter__(self) -> Iterator[Grain]:
        try:
            for index in itertools.count(self._first_index(0)):
                yield self.get(index)
        except Gone:
            return


class SampleReader(_Reader[_native.SampleReader]):
    """Reads an audio flow. Iterating gives windows of the writer's batch size, as `GrainReader` gives grains."""

    def get(self, end: int, count: int, timeout: float | None = None) -> Window:
        """Waits up to `timeout` seconds for the `count` samples before index `end`."""
        window = Window(self._handle.get(end, count, timeout))
        window.lost = self._handle.unwritten(window.start, window.end)
        return window

    def __iter__(self) -> Iterator[Window]:
        batch = max(1, min(self.info.commit_batch, self.info.max_window // 2))
        try:
            for end in itertools.count(self._first_index(batch) + batch, batch):
                yield self.get(end, batch)
        except Gone:
            return
