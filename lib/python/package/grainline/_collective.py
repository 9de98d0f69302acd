"""Collective operations over NumPy arrays and tensors."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from . import _native
from ._arrays import Array, View, empty_like, view
from ._closing import Closing
from ._kernels import KernelInput
from ._streams import Stream, borrow
from .errors import InvalidInput

Operator = Literal["sum", "product", "min", "max"]
Result = TypeVar("Result")

_FOLDED_TYPES = ("f32", "f64", "f16", "bf16", "i32", "u32", "i64", "u8")
_KNOWN_EXCHANGES = 16
"""Half of what the library keeps, so these are sure to be there."""


@dataclass(frozen=True)
class _Call:
    operation: str
    input: Array = None
    output: Array = None
    split_input: bool = False
    """The input holds a block for each rank."""
    operator: Operator | None = None
    root: int = 0
    stream: Stream = None


class Pending:
    """An operation in flight. Leave its arrays alone until `wait` has returned."""

    def __init__(self, step: _native.Step, result: Array, timeout: float) -> None:
        self._step, self._result, self._timeout = step, result, timeout

    def wait(self, timeout: float | None = None) -> Array:
        """Gives the result, complete on a device too. After `TimedOut` it can be called again.

        The default timeout is the group's.
        """
        self._step.wait(self._timeout if timeout is None else timeout)
        return self._result


class Operations(ABC, Generic[Result]):
    """The collective operations. Every rank must make the same calls in the same order.

    Arrays are contiguous, in host or CUDA memory. Reductions take float16, bfloat16, float32, float64, uint8, int32,
    uint32 and int64; the other operations take any type. Without `out`, the result is a new array like the input. `out`
    may be the input. Device arrays are read once `stream` has done the work that is on it.
    """

    rank: int
    size: int

    @abstractmethod
    def _run(self, call: _Call, result: Array) -> Result: ...

    def barrier(self) -> Result:
        """Completes once every rank has arrived."""
        return self._run(_Call("barrier"), None)

    def broadcast(self, array: Array, root: int = 0, *, stream: Stream = None) -> Result:
        """Overwrites every other rank's `array` with the root's."""
        source, target = (array, None) if self.rank == root else (None, array)
        return self._run(_Call("broadcast", source, target, root=root, stream=stream), array)

    def gather(self, array: Array, root: int = 0, *, out: Array = None, stream: Stream = None) -> Result:
        """Stacks every rank's array along a new first axis at the root. The others get `None`."""
        out = _output(out, array, (self.size, *_view(array).shape)) if self.rank == root else None
        return self._run(_Call("gather", array, out, root=root, stream=stream), out)

    def scatter(self, array: Array, root: int = 0, *, out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the root's `array[r]`. The others pass `out`, and may pass `None` for `array`."""
        if array is None and (out is None or self.rank == root):
            raise InvalidInput("a scatter needs an array at the root, and `out` where there is no array")
        out = out if out is not None else _like(array, self._block_shape(array))
        return self._run(_Call("scatter", array if self.rank == root else None, out, True, None, root, stream), out)

    def all_gather(self, array: Array, *, out: Array = None, stream: Stream = None) -> Result:
        """Stacks every rank's array along a new first axis."""
        out = _output(out, array, (self.size, *_view(array).shape))
        return self._run(_Call("all-gather", array, out, stream=stream), out)

    def all_to_all(self, array: Array, *, out: Array = None, stream: Stream = None) -> Result:
        """Cuts `array` along its first axis into a block for each rank. Rank r gets everyone's block r, in order."""
        out = _output(out, array)
        return self._run(_Call("all-to-all", array, out, True, stream=stream), out)

    def reduce(
        self, array: Array, root: int = 0, *, op: Operator = "sum", out: Array = None, stream: Stream = None
    ) -> Result:
        """Folds every rank's array at the root. The others get `None`."""
        out = _output(out, array) if self.rank == root else None
        return self._run(_Call("reduce", array, out, False, op, root, stream), out)

    def reduce_scatter(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of every rank's `array[r]`."""
        out = out if out is not None else _like(array, self._block_shape(array))
        return self._run(_Call("reduce-scatter", array, out, True, op, stream=stream), out)

    def all_reduce(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Folds every rank's array, in rank order, so that all get the same bits."""
        return self._fold("all-reduce", array, op, out, stream)

    def scan(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of the arrays of ranks 0 to r."""
        return self._fold("scan", array, op, out, stream)

    def exclusive_scan(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of the arrays of the ranks before it, and rank 0 the operator's identity."""
        return self._fold("exclusive-scan", array, op, out, stream)

    def _fold(self, operation: str, array: Array, op: Operator, out: Array, stream: Stream) -> Result:
        out = _output(out, array)
        return self._run(_Call(operation, array, out, False, op, stream=stream), out)

    def _block_shape(self, array: Array) -> tuple[int, ...]:
        shape = _view(array).shape
        if shape[:1] != (self.size,):
            raise InvalidInput(
                f"the first axis must have a row for each of {self.size} ranks, but the shape is {shape}"
            )
        return shape[1:]


def _view(array: Array, stream: Stream = None) -> View:
    return view(array.like if isinstance(array, KernelInput) else array, stream)


def _like(array: Array, shape: tuple[int, ...]) -> Array:
    return empty_like(array.like if isinstance(array, KernelInput) else array, shape)


def _output(out: Array, array: Array, shape: tuple[int, ...] | None = None) -> Array:
    return out if out is not None else _like(array, _view(array).shape if shape is None else shape)


class Group(Closing[_native.Group], Operations[Array]):
    """This rank's membership of a group. Making one waits until every rank has joined.

    What is not given comes from the `GRAINLINE_` variables and from those of torchrun, mpirun, Slurm or a Kubernetes
    Indexed Job. The operations block; `group.start.all_reduce(x)` and the like return a `Pending` at once.
    """

    def __init__(
        self,
        name: str,
        domain: str | os.PathLike[str] | None = None,
        *,
        rank: int | None = None,
        size: int | None = None,
        epoch: int | None = None,
        rendezvous: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        no_auth: bool = False,
        lanes: int | None = None,
        timeout: float = 30,
    ) -> None:
        if (rank is None) != (size is None):
            raise InvalidInput("give both `rank` and `size`, or neither")
        settings = {
            "domain": domain,
            "place": None if rank is None else (rank, size),
            "epoch": epoch,
            "rendezvous": rendezvous,
            "token_file": token_file,
            "no_auth": no_auth,
            "lanes": lanes,
            "timeout": timeout,
        }
        self._adopt(_native.Group(name, settings), timeout)

    def _adopt(self, handle: _native.Group, timeout: float) -> None:
        Closing.__init__(self, handle)
        self._known: dict[object, None] = {}
        self.rank, self.size, self.local_rank, self.epoch = handle.fields()
        self.timeout = timeout

    @property
    def start(self) -> Operations[Pending]:
        """The same operations, returning at once. Up to four of one kind and size can be in flight."""
        return _Starter(self)

    def register(self, array: Array) -> None:
        """Keeps `array` ready as an output, so that results for any part of it need no set-up of their own."""
        self._handle.register(view(array).memory)

    def deregister(self, array: Array) -> None:
        """Undoes `register`, once no operation is writing there."""
        self._handle.deregister(view(array).memory)

    def abort(self) -> None:
        """Ends the group's waits on every rank, with an error that names this one."""
        self._handle.abort()

    def reform(self, members: Sequence[int]) -> Group:
        """Forms the next epoch from some ranks, such as the survivors of a failure. Each gives the same list."""
        successor = Group.__new__(Group)
        successor._adopt(self._handle.reform(members), self.timeout)
        return successor

    def _run(self, call: _Call, result: Array) -> Array:
        return self._start(call, result).wait()

    def _start(self, call: _Call, result: Array) -> Pending:
        source, target = (None if array is None else _view(array, call.stream) for array in (call.input, call.output))
        element, count = self._measure(call, source, target)
        devices = [found.memory.device for found in (source, target) if found and found.memory.device]
        device = devices[0] if devices else None

        terms = (call.operation, element, call.operator or "sum", count, call.root)
        key = (terms, device and (device.backend, device.ordinal))
        is_new = key not in self._known
        self._known.pop(key, None)
        exchange = self._handle.exchange(terms, device, is_new)
        self._known[key] = None
        if len(self._known) > _KNOWN_EXCHANGES:
            del self._known[next(iter(self._known))]

        stream = None if device is None else borrow(device, call.stream)
        kernel = (call.input.parts, call.input._launch) if isinstance(call.input, KernelInput) else None
        step = exchange.start(source.memory if source else None, target.memory if target else None, stream, kernel)
        return Pending(step, result, self.timeout)

    def _measure(self, call: _Call, source: View | None, target: View | None) -> tuple[str, int]:
        """The type of the elements, and how many make one block."""
        found = source or target
        if found is None:
            return "u8", 0
        if source and target and source.element != target.element:
            raise InvalidInput(f"the input holds {source.element} but the output {target.element}")
        if call.operator is not None and found.element not in _FOLDED_TYPES:
            raise InvalidInput(f"{call.operation} takes {', '.join(_FOLDED_TYPES)}, not {found.element}")
        blocks = self.size if call.split_input and source else 1
        if blocks > 1 and (not found.shape or found.shape[0] % blocks):
            raise InvalidInput(
                f"an array of shape {found.shape} cannot be cut into {blocks} blocks along its first axis"
            )
        if call.operator is None:
            return "u8", found.memory.nbytes // blocks
        return found.element, math.prod(found.shape) // blocks


class _Starter(Operations[Pending]):
    def __init__(self, group: Group) -> None:
        self._group = group
        self.rank, self.size = group.rank, group.size

    def _run(self, call: _Call, result: Array) -> Pending:
        return self._group._start(call, result)
