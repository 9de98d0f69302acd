"""The methods that `torch.distributed` calls."""

from __future__ import annotations

import atexit
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import Error, InvalidInput
from ._joining import join
from ._messages import Channel
from ._tensors import DIRECT_OPERATORS, flat, fold, folds_as_it_is, in_blocks, in_place, writing
from ._work import Job, Queue, Work, without_autograd

NAME = "grainline"

Tensors = list[Tensor]
Options = Any
"""One of PyTorch's structures of options, or `None` for its defaults."""


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("grainline")` and `new_group` make."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        try:
            self._group = join(store, rank, size, timeout.total_seconds())
        except Error as error:
            raise dist.DistBackendError(str(error)) from error
        self._queue = Queue()
        self._channels: dict[tuple[int, int], Channel] = {}
        self._name = self._description = ""
        atexit.register(self._close)

    def barrier(self, opts: Options = None) -> Work:
        # On a GPU it also waits for the current stream, as NCCL's does.
        device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None

        def job() -> None:
            if device is not None:
                torch.cuda.current_stream(device).synchronize()
            self._group.barrier()

        return self._queue.submit(job, [], device, _is_blocking(opts))

    def broadcast(self, tensors: Tensors, opts: Options = None) -> Work:
        def job() -> None:
            for tensor in tensors:
                in_place(lambda piece, _: self._group.broadcast(piece, _root(opts)), tensor)

        return self._submit(job, tensors, tensors, opts)

    def allreduce(self, tensors: Tensors, opts: Options = None) -> Work:
        operator = "sum" if opts is None else DIRECT_OPERATORS.get(opts.reduceOp.op)
        if operator is None or len(tensors) != 1 or not folds_as_it_is(tensor := tensors[0]):
            return self._fold_in_place("all_reduce", tensors, opts)
        # The usual case needs no operation of PyTorch's, each of which takes as long as a small step.
        job = partial(self._group.all_reduce, tensor, op=operator, out=tensor)
        return self._queue.submit(job, tensors, None if tensor.is_cpu else tensor.device, _is_blocking(opts))

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        return self._fold_in_place("reduce", tensors, opts, root=_root(opts))

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        def job() -> None:
            for blocks, tensor in zip(outputs, inputs, strict=True):
                self._all_gather(blocks, tensor)

        return self._submit(job, inputs, [block for blocks in outputs for block in blocks], opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        def job() -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                with writing(output) as row:
                    self._all_gather(self._cut(row), tensor)

        return self._submit(job, inputs, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        root, blocks = _root(opts), outputs[0] if outputs else []

        def step(source: Tensor, target: Tensor) -> None:
            self._group.gather(source, root, out=target)

        def job() -> None:
            in_blocks(step, inputs, blocks, self._group.size, self._common_length(blocks, inputs[0], root))

        return self._submit(job, inputs, blocks, opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options = None) -> Work:
        root, blocks = _root(opts), inputs[0] if inputs else []

        def step(source: Tensor, target: Tensor) -> None:
            self._group.scatter(source, root, out=target)

        def job() -> None:
            in_blocks(step, blocks, outputs, self._group.size, self._common_length(blocks, outputs[0], root))

        return self._submit(job, outputs, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options = None) -> Work:
        def job() -> None:
            for output, blocks in zip(outputs, inputs, strict=True):
                self._reduce_scatter(output, blocks, opts)

        return self._submit(job, outputs, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        def job() -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                self._reduce_scatter(output, self._cut(flat(tensor)), opts)

        return self._submit(job, outputs, outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._submit(lambda: self._all_to_all(outputs, inputs), inputs, outputs, opts)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], opts: Options = None
    ) -> Work:
        def job() -> None:
            with writing(output) as row:
                self._all_to_all(self._cut(row.view(output.shape), output_rows), self._cut(tensor, input_rows))

        return self._submit(job, [tensor], [output], opts)

    def send(self, tensors: Tensors, receiver: int, tag: int = 0) -> Work:
        (tensor,), channel = tensors, self._channel(self._group.rank, receiver)
        job = without_autograd(lambda: channel.send(tensor, tag))
        return channel.queue.submit(job, tensors, tensor.device, False)

    def recv(self, tensors: Tensors, sender: int, tag: int = 0) -> Work:
        (tensor,), channel = tensors, self._channel(sender, self._group.rank)
        job = without_autograd(lambda: channel.receive(tensor, tag))
        return channel.queue.submit(job, tensors, tensor.device, False)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise NotImplementedError("the grainline backend receives only from a named rank; give `src`")

    # The same operations under other names, some of which are older releases' of PyTorch.
    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def shutdown(self) -> None:
        """Finishes the collectives in flight, gives up the messages, and leaves."""
        self._queue.close()
        self._close()

    def abort(self) -> None:
        """Ends the group's operations on every rank."""
        self._group.abort()
        self._close()

    # PyTorch keeps these in a C++ backend, which this group does not have.
    supports_coalescing = supports_splitting = False

    def _get_backend(self, device: torch.device) -> ProcessGroup:
        return self

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _close(self) -> None:
        atexit.unregister(self._close)
        self._group._end_waits()
        self._queue.close()
        for channel in self._channels.values():
            channel.close()
        self._group.close()

    def _submit(self, job: Job, operands: Tensors, results: Tensors, opts: Options) -> Work:
        device = operands[0].device if operands else None
        return self._queue.submit(without_autograd(job), results, device, _is_blocking(opts))

    def _channel(self, sender: int, receiver: int) -> Channel:
        if sender == receiver or not (0 <= sender < self._group.size and 0 <= receiver < self._group.size):
            raise ValueError(f"there is no message from rank {sender} to rank {receiver} among {self._group.size}")
        return self._channels.setdefault((sender, receiver), Channel(self._group, sender, receiver))

    def _fold_in_place(self, operation: str, tensors: Tensors, opts: Options, **root: int) -> Work:
        def job() -> None:
            for tensor in tensors:
                in_place(fold(self._group, operation, _operator(opts), **root), tensor)

        return self._submit(job, tensors, tensors, opts)

    def _all_gather(self, blocks: Sequence[Tensor], own: Tensor) -> None:
        def step(source: Tensor, target: Tensor) -> None:
            self._group.all_gather(source, out=target)

        in_blocks(step, [own], blocks, self._group.size, self._longest(blocks, own))

    def _reduce_scatter(self, own: Tensor, blocks: Sequence[Tensor], opts: Options) -> None:
        step = fold(self._group, "reduce_scatter", _operator(opts))
        in_blocks(step, blocks, [own], self._group.size, self._longest(blocks, own))

    def _common_length(self, blocks: Tensors, own: Tensor, root: int) -> int:
        if self._group.rank == root and [block.numel() for block in blocks] != [own.numel()] * self._group.size:
            raise InvalidInput(f"the root needs {self._group.size} tensors of {own.numel()} elements each")
        return own.numel()

    def _all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        """A rank knows only its own blocks' lengths, so those go first."""
        group = self._group
        if not len(inputs) == len(outputs) == group.size:
            raise InvalidInput(f"an all-to-all needs an input and an output for each of {group.size} ranks")
        lengths = group.all_gather(np.array([[block.numel() for block in blocks] for blocks in (inputs, outputs)]))
        for sender, receiver in np.argwhere(lengths[:, 0] != lengths[:, 1].T):
            sent, room = lengths[sender, 0, receiver], lengths[receiver, 1, sender]
            raise InvalidInput(f"rank {sender} has {sent} elements for rank {receiver}, which expects {room}")
        longest = int(lengths.max())
        in_blocks(lambda source, target: group.all_to_all(source, out=target), inputs, outputs, group.size, longest)

    def _longest(self, blocks: Sequence[Tensor], own: Tensor) -> int:
        if len(blocks) != self._group.size or blocks[self._group.rank].numel() != own.numel():
            raise InvalidInput(f"there must be {self._group.size} blocks, and this rank's of {own.numel()} elements")
        return max(block.numel() for block in blocks)

    def _cut(self, tensor: Tensor, rows: list[int] | None = None) -> Sequence[Tensor]:
        """A block for each rank along the first axis: equal ones, unless `rows` gives their lengths."""
        if not rows and len(tensor) % self._group.size:
            raise InvalidInput(f"{len(tensor)} rows cannot be cut into {self._group.size} equal blocks")
        return tensor.split(rows or [len(tensor) // self._group.size] * self._group.size)


def _is_blocking(opts: Options) -> bool:
    return not getattr(opts, "asyncOp", True)


def _root(opts: Options) -> int:
    return 0 if opts is None else int(opts.rootRank)


def _operator(opts: Options) -> str:
    return "SUM" if opts is None else str(opts.reduceOp.op.name)
