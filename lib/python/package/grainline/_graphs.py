"""Replaying one CUDA graph on grain after grain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import _native
from ._definition import Definition
from ._kernels import kernel_device
from ._reading import Grain
from ._streams import Stream, raw_stream
from ._writing import GrainWriter
from .errors import InvalidInput


@dataclass(frozen=True)
class GraphSlot:
    """Stands for a grain or a loan in `unpack` and `pack`, while a graph is captured."""

    definition: Definition
    _word: _native.Memory

    @property
    def address(self) -> int:
        """For your own kernels: a device word that holds the slot's address during a run, and may be 0 outside one."""
        return self._word.address


class GraphFilter:
    """Lets a graph that is captured once read other grains, and fill another slot of `writer`, at each replay.

    Capture `unpack(filter.input, x)` and `pack(y, filter.output)`, call `run` for each grain, and keep the filter as
    long as the graph. `device` and `backend` say where the graph runs if the writer's flow is in host memory.
    """

    def __init__(
        self,
        inputs: Definition | Sequence[Definition],
        writer: GrainWriter,
        *,
        device: int | None = None,
        backend: str = "cuda",
    ) -> None:
        inputs = [inputs] if isinstance(inputs, Definition) else list(inputs)
        self._writer, self._device = writer, kernel_device(writer._handle.device(), device, backend)
        self._handle = _native.GraphFilter(self._device, [each.json for each in inputs], writer.definition.json)
        *self.inputs, self.output = map(GraphSlot, [*inputs, writer.definition], self._handle.words())

    @property
    def input(self) -> GraphSlot:
        """The first of `inputs`."""
        return self.inputs[0]

    def run(
        self, launch: Callable[[], object], *grains: Grain, index: int | None = None, stream: Stream = None
    ) -> None:
        """Calls `launch`, such as `graph.replay`, on a grain of each input, and commits behind it without waiting.

        The result has the first grain's index, unless given. It is flagged invalid if a grain is, or is overwritten
        before the graph has ended. `launch` must use `stream`.
        """
        for grain, slot in zip(grains, self.inputs, strict=True):
            found = grain.definition
            if found is None or found.colorimetry != slot.definition.colorimetry:
                raise InvalidInput(f"the graph was made for {slot.definition.colorimetry}, and this grain is not that")
        index = grains[0].index if index is None else index
        handles = [grain._handle for grain in grains]
        self._handle.run(self._writer._handle, index, handles, launch, raw_stream(self._device, stream))
