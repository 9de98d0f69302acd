"""Writers, and the slots that they lend."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native, time
from ._arrays import Array, grain_array, keep_until_done, view
from ._closing import Closing
from ._definition import Definition, flow_info
from ._device import DeviceArray, host_memory
from ._kernels import WRITER, KernelHandle, kernel_device
from ._streams import Stream, borrow, order_streams, raw_stream
from .errors import InvalidInput


class Loan:
    """A slot to fill with one grain. It still holds an older grain's bytes.

    As a context manager it commits at the end of the block, or cancels if the block raises. On a device flow, commits
    take effect when `stream` gets to them, and do not block.
    """

    def __init__(self, handle: _native.GrainLoan, index: int, definition: Definition) -> None:
        self._handle, self._memory = handle, handle.memory()
        self._is_open, self._device = True, self._memory.device
        self._written_on: int | None = None
        self.index = index
        self.definition = definition
        self.array: Any = grain_array(self._memory, definition)
        """The payload in place: a NumPy array, or a `DeviceArray` on a device flow. Not for use after the commit."""

    def kernel_writer(
        self, bands: int, parts: int = 1, *, device: int | None = None, backend: str = "cuda"
    ) -> KernelHandle:
        """The `mxlKernelWriter` with which a kernel commits the grain as it goes, in `bands` of `parts` each.

        Launch the kernel, then commit as usual: readers get each run of marked bands at once, and never a slice that
        was not marked. `device` and `backend` say where the kernel runs if the flow is in host memory.
        """
        self._device = kernel_device(self._device, device, backend)
        return np.frombuffer(self._handle.kernel_writer(self._device, bands, parts), WRITER)

    def commit_slices(self, slices: int, *, stream: Stream = None) -> None:
        """Makes the first `slices` readable, and keeps the loan for the rest."""
        self._handle.commit_slices(slices, self._stream(stream))

    def commit(self, nbytes: int | None = None, *, stream: Stream = None) -> None:
        """Makes the grain readable. `nbytes` is the length of an opaque grain."""
        if nbytes is not None:
            self._handle.set_len(nbytes)
        borrowed = self._stream(stream)
        self._end()
        self._handle.commit(borrowed)

    def commit_invalid(self) -> None:
        """Tells readers that this index has no media."""
        self._end()
        self._handle.commit_invalid()

    def cancel(self) -> None:
        """Gives up whatever is not committed."""
        self._end()
        self._handle.cancel()

    def _memory_on(self, device: _native.Device, stream: Stream) -> _native.Memory:
        """For a kernel on `stream`, which the commit then follows."""
        memory = self._handle.memory_on(device)
        self._device, self._written_on = device, raw_stream(device, stream)
        if isinstance(self.array, DeviceArray):
            self.array._written_on = self._written_on
        return memory

    def _stream(self, stream: Stream) -> _native.Stream | None:
        if self._device is None:
            return None
        raw = raw_stream(self._device, stream)
        order_streams(self._device, self._written_on, raw)
        return _native.Stream(self._device, raw)

    def _end(self) -> None:
        self._is_open = False
        if isinstance(self.array, np.ndarray):
            self.array.flags.writeable = False

    def __enter__(self) -> Loan:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is not None:
            self.cancel()
        elif self._is_open:
            self.commit()


def _paced(definition: Definition, step: int) -> Iterator[int]:
    """Indices `step` apart, each at its time. After a stall it jumps to the present."""
    index = time.index_at(definition.rate)
    while True:
        time.sleep_until(time.time_of(definition.rate, index))
        yield index
        index += step
        present = time.index_at(definition.rate)
        if present - index > max(step, definition.rate // 10):
            message = "flow %s: its writer fell behind the clock, and skips %d indices"
            logging.getLogger("grainline").warning(message, definition.id, present - index)
            index = present


class GrainWriter(Closing[_native.GrainWriter]):
    """Writes a video or data flow. Closing its last writer deletes the flow.

    Iterating gives each index at its time, from now on.
    """

    def __init__(self, handle: _native.GrainWriter, definition: Definition) -> None:
        super().__init__(handle)
        self._loans: weakref.WeakSet[Loan] = weakref.WeakSet()
        self.info = flow_info(handle.info())
        self.definition = definition

    @property
    def head(self) -> int | None:
        """The last grain committed."""
        return self._handle.head()

    def open(self, index: int) -> Loan:
        """Lends the slot for `index`, which retires the grain that it held."""
        loan = Loan(self._handle.open(index), index, self.definition)
        self._loans.add(loan)
        return loan

    def write(self, index: int, data: Array, *, stream: Stream = None) -> None:
        """Copies in a whole grain, from host or device memory, and commits it."""
        found, size = view(data, stream), self.info.grain_size
        source = found.memory
        may_be_short = self.definition.media_type == "application/octet-stream"
        if source.nbytes > size or (source.nbytes < size and not may_be_short):
            raise InvalidInput(f"flow {self.info.id}: {source.nbytes} bytes do not fit its grains of {size}")
        with self.open(index) as loan:
            if source.device is None:
                loan._handle.write(source)
            else:
                queue = borrow(source.device, stream)
                copy = queue.queue_copy if loan._memory.device == source.device else queue.copy
                copy(loan._memory.first(source.nbytes), source)
                keep_until_done(data, found, stream)
            loan.commit(source.nbytes, stream=stream if loan._memory.device == source.device else None)

    def flush(self, timeout: float | None = None) -> None:
        """Waits for the commits that follow streams, and raises the first failure among them since the last flush."""
        self._handle.flush(timeout)

    def close(self) -> None:
        """Cancels any open loans and releases the flow. Arrays taken from loans stay valid."""
        for loan in list(self._loans):
            loan.cancel()
        super().close()

    def __iter__(self) -> Iterator[int]:
        return _paced(self.definition, 1)


class SampleWriter(Closing[_native.SampleWriter]):
    """Writes an audio flow. Iterating gives the end of each batch of `info.commit_batch` samples, at its time."""

    def __init__(self, handle: _native.SampleWriter, definition: Definition) -> None:
        super().__init__(handle)
        self.info = flow_info(handle.info())
        self.definition = definition

    @property
    def head(self) -> int | None:
        """The end of the last samples committed."""
        return self._handle.head()

    def write(self, end: int, samples: ArrayLike) -> None:
        """Commits samples that end before index `end`: a row for each sample and a column for each channel."""
        if (given := np.asarray(samples)).dtype.kind in "iu" and (
            given.max(initial=0) > 1 or given.min(initial=0) < -1
        ):
            raise InvalidInput(
                f"flow {self.info.id}: samples are floats with full scale at 1, not {given.dtype}; "
                "divide them by their own full scale"
            )
        array = np.ascontiguousarray(given, f"f{self.info.sample_size}")
        channels = self.info.channels
        if array.shape[1:] != (channels,) and not (channels == 1 and array.ndim == 1):
            raise InvalidInput(
                f"flow {self.info.id}: samples must have the shape (count, {channels}), not {array.shape}"
            )
        self._handle.write(end, host_memory(array))

    def __iter__(self) -> Iterator[int]:
        return _paced(self.definition, max(1, min(self.info.commit_batch, self.info.max_window)))
