"""Collective operations over NumPy arrays and tensors."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from . import _native
from ._arrays import Array, empty_like, view
from ._closing import Closing
from ._kernels import KernelInput
from ._streams import Stream
from .errors import InvalidInput

Operator = Literal["sum", "product", "min", "max"]
Result = TypeVar("Result")

_Call = tuple[str, Array, Array, Operator | None, int, Stream]
"""The operation, input, output, operator, root and stream. Making an object would take as long as a small step."""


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
        return self._run(("barrier", None, None, None, 0, None), None)

    def broadcast(self, array: Array, root: int = 0, *, stream: Stream = None) -> Result:
        """Overwrites every other rank's `array` with the root's."""
        source, target = (array, None) if self.rank == root else (None, array)
        return self._run(("broadcast", source, target, None, root, stream), array)

    def gather(self, array: Array, root: int = 0, *, out: Array = None, stream: Stream = None) -> Result:
        """Stacks every rank's array along a new first axis at the root. The others get `None`."""
        out = None if self.rank != root else self._stacked(array) if out is None else out
        return self._run(("gather", array, out, None, root, stream), out)

    def scatter(self, array: Array, root: int = 0, *, out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the root's `array[r]`. The others pass `out`, and may pass `None` for `array`."""
        if array is None and (out is None or self.rank == root):
            raise InvalidInput("a scatter needs an array at the root, and `out` where there is no array")
        out = out if out is not None else _like(array, self._block_shape(array))
        return self._run(("scatter", array if self.rank == root else None, out, None, root, stream), out)

    def all_gather(self, array: Array, *, out: Array = None, stream: Stream = None) -> Result:
        """Stacks every rank's array along a new first axis."""
        out = self._stacked(array) if out is None else out
        return self._run(("all-gather", array, out, None, 0, stream), out)

    def all_to_all(self, array: Array, *, out: Array = None, stream: Stream = None) -> Result:
        """Cuts `array` along its first axis into a block for each rank. Rank r gets everyone's block r, in order."""
        out = _like(array) if out is None else out
        return self._run(("all-to-all", array, out, None, 0, stream), out)

    def reduce(
        self, array: Array, root: int = 0, *, op: Operator = "sum", out: Array = None, stream: Stream = None
    ) -> Result:
        """Folds every rank's array at the root. The others get `None`."""
        out = None if self.rank != root else _like(array) if out is None else out
        return self._run(("reduce", array, out, op, root, stream), out)

    def reduce_scatter(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of every rank's `array[r]`."""
        out = out if out is not None else _like(array, self._block_shape(array))
        return self._run(("reduce-scatter", array, out, op, 0, stream), out)

    def all_reduce(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Folds every rank's array, in rank order, so that all get the same bits."""
        out = _like(array) if out is None else out
        return self._run(("all-reduce", array, out, op, 0, stream), out)

    def scan(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of the arrays of ranks 0 to r."""
        out = _like(array) if out is None else out
        return self._run(("scan", array, out, op, 0, stream), out)

    def exclusive_scan(self, array: Array, *, op: Operator = "sum", out: Array = None, stream: Stream = None) -> Result:
        """Gives rank r the fold of the arrays of the ranks before it, and rank 0 the operator's identity."""
        out = _like(array) if out is None else out
        return self._run(("exclusive-scan", array, out, op, 0, stream), out)

    def _stacked(self, array: Array) -> Array:
        return _like(array, (self.size, *_shape(array)))

    def _block_shape(self, array: Array) -> tuple[int, ...]:
        shape = _shape(array)
        if shape[:1] != (self.size,):
            raise InvalidInput(
                f"the first axis must have a row for each of {self.size} ranks, but the shape is {shape}"
            )
        return shape[1:]


def _shape(array: Array) -> tuple[int, ...]:
    if isinstance(array, KernelInput):
        return _shape(array.like)
    return tuple(array.shape) if hasattr(array, "shape") else view(array).shape


def _like(array: Array, shape: tuple[int, ...] | None = None) -> Array:
    return empty_like(
        array.like if isinstance(array, KernelInput) else array, _shape(array) if shape is None else shape
    )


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
        token: str | None = None,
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
            "token": token,
            "token_file": token_file,
            "no_auth": no_auth,
            "lanes": lanes,
            "timeout": timeout,
        }
        self._adopt(_native.Group(name, settings), timeout)

    def _adopt(self, handle: _native.Group, timeout: float) -> None:
        Closing.__init__(self, handle)
        self._registered: list[Array] = []
        self.rank, self.size, self.local_rank, self.epoch = handle.fields()
        self.timeout = timeout

    @property
    def start(self) -> Operations[Pending]:
        """The same operations, returning at once. Up to four of one kind and size can be in flight."""
        return _Starter(self)

    def register(self, array: Array) -> None:
        """Keeps `array` alive until `deregister`. Any array can be an output without this, and is as fast."""
        self._registered.append(array)

    def deregister(self, array: Array) -> None:
        """Undoes `register`."""
        addresses = [view(held).memory.address for held in self._registered]
        if view(array).memory.address not in addresses:
            raise InvalidInput("the array is not registered")
        del self._registered[addresses.index(view(array).memory.address)]

    def abort(self) -> None:
        """Ends the group's waits on every rank, with an error that names this one."""
        self._handle.abort()

    def reform(self, members: Sequence[int]) -> Group:
        """Forms the next epoch from some ranks, such as the survivors of a failure. Each gives the same list."""
        return self._relative(self._handle.reform(members))

    def subgroup(self, name: str, members: Sequence[int]) -> Group:
        """Forms another group, whose ranks are positions in `members`. Only those call this, all alike."""
        return self._relative(self._handle.subgroup(name, members))

    def _end_waits(self) -> None:
        """Makes every thread that waits on this group or its subgroups raise `Closed`."""
        if self._held is not None:
            self._held.end_waits()

    def _relative(self, handle: _native.Group) -> Group:
        group = Group.__new__(Group)
        group._adopt(handle, self.timeout)
        return group

    def _run(self, call: _Call, result: Array) -> Array:
        if type(call[1]) is KernelInput:
            return self._start(call, result).wait()
        (self._held or self._handle).run(call)
        return result

    def _start(self, call: _Call, result: Array) -> Pending:
        source, kernel = call[1], None
        if isinstance(source, KernelInput):
            call, kernel = (call[0], source.like, *call[2:]), (source.parts, source._launch)
        return Pending(self._handle.start(call, kernel), result, self.timeout)


class _Starter(Operations[Pending]):
    def __init__(self, group: Group) -> None:
        self._group = group
        self.rank, self.size = group.rank, group.size

    def _run(self, call: _Call, result: Array) -> Pending:
        return self._group._start(call, result)
