"""A group's operations on tensors of any layout, type and size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._collective import Group, Operator
from ..errors import InvalidInput

Step = Callable[[Tensor, Tensor], object]
"""One operation of a group, from its input to its output."""

HOST_PIECE = 2 << 20
DEVICE_PIECE = 32 << 20
"""The most bytes in one step, which bounds the memory of its flows. On a shared GPU each step costs turns."""

_OPERATORS: dict[str, Operator] = {"SUM": "sum", "AVG": "sum", "PRODUCT": "product", "MIN": "min", "MAX": "max"}
DIRECT_OPERATORS = {getattr(ReduceOp, name): operator for name, operator in _OPERATORS.items() if name != "AVG"}
"""Those of PyTorch's that a group has too."""
_BITWISE = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
_FOLDED = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8, torch.int32, torch.int64}


def flat(tensor: Tensor) -> Tensor:
    """The elements in a row, in the tensor's own memory if they lie so."""
    if tensor.layout is not torch.strided:
        raise InvalidInput(f"a tensor of layout {tensor.layout} cannot be sent; make it dense")
    return tensor.resolve_conj().resolve_neg().contiguous().view(-1)


@contextmanager
def writing(tensor: Tensor) -> Iterator[Tensor]:
    """As `flat`, and what is written there ends in the tensor."""
    row = flat(tensor)
    yield row
    if row.data_ptr() != tensor.data_ptr():
        tensor.copy_(row.view(tensor.shape))


def _piece(tensor: Tensor, blocks: int = 1) -> int:
    return (DEVICE_PIECE if tensor.is_cuda else HOST_PIECE) // (tensor.element_size() * blocks)


def folds_as_it_is(tensor: Tensor) -> bool:
    """Whether `in_place` would fold it in one step, and in its own memory."""
    return (
        tensor.dtype in _FOLDED
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and tensor.numel() <= _piece(tensor)
    )


def in_place(step: Step, tensor: Tensor) -> None:
    """Runs an operation that treats each element alone."""
    with writing(tensor) as row:
        length = _piece(row)
        for piece in row.split(length) if row.numel() > length else (row,):
            step(piece, piece)


def in_blocks(step: Step, inputs: Sequence[Tensor], outputs: Sequence[Tensor], ranks: int, longest: int) -> None:
    """Runs an operation from a row for each input to a row for each output, which are padded to `longest`."""
    like, sources = (inputs or outputs)[0], [flat(tensor) for tensor in inputs]
    if any(tensor.dtype != like.dtype for tensor in (*inputs, *outputs)):
        raise InvalidInput("the tensors of one operation must have one type")
    with ExitStack() as stack:
        targets, length = [stack.enter_context(writing(tensor)) for tensor in outputs], _piece(like, ranks)
        for start in range(0, longest, length):
            width = min(length, longest - start)
            given, taken = ([row[start : start + width] for row in rows] for rows in (sources, targets))
            sent, received = _joined(given, width), _joined(taken, width)
            if sent is None:
                sent = like.new_zeros(len(given), width)
                for row, piece in zip(sent, given, strict=True):
                    row[: len(piece)] = piece
            staged = like.new_empty(len(taken), width) if received is None else received
            step(sent, staged)
            if received is None:
                for row, piece in zip(staged, taken, strict=True):
                    piece.copy_(row[: len(piece)])


def _joined(pieces: list[Tensor], width: int) -> Tensor | None:
    """The pieces as the rows of one tensor, if that is how they lie already."""
    if not pieces:
        return None
    first, storage = pieces[0], pieces[0].untyped_storage().data_ptr()
    for index, piece in enumerate(pieces):
        place = (piece.untyped_storage().data_ptr(), piece.storage_offset(), len(piece))
        if place != (storage, first.storage_offset() + index * width, width):
            return None
    return first.as_strided((len(pieces), width), (width, 1))


def fold(group: Group, operation: str, operator: str, **root: int) -> Step:
    """A step of `all_reduce`, `reduce` or `reduce_scatter` by one of PyTorch's operators, on any type."""
    if operator in _BITWISE:
        collect = {"all_reduce": group.all_gather, "reduce": group.gather, "reduce_scatter": group.all_to_all}
        return partial(_fold_bits, partial(collect[operation], **root), _BITWISE[operator])
    if operator not in _OPERATORS:
        raise InvalidInput(f"the operator is one of {', '.join([*_OPERATORS, *_BITWISE])}, not {operator}")
    call = partial(getattr(group, operation), op=_OPERATORS[operator], **root)

    def step(source: Tensor, target: Tensor) -> None:
        if source.is_complex() and _OPERATORS[operator] == "sum":
            source, target = torch.view_as_real(source), torch.view_as_real(target)
        # A sum of halves can overflow where their average does not.
        if source.dtype in _FOLDED and (operator != "AVG" or source.dtype != torch.float16):
            result = call(source, out=target)
        elif source.is_complex():
            raise InvalidInput(f"complex numbers have no {operator}")
        else:
            result = call(source.float() if source.is_floating_point() else source.long())
        if result is not None and operator == "AVG":
            result.div_(group.size, rounding_mode=None if result.is_floating_point() else "trunc")
        if result is not None and result is not target:
            target.copy_(result)

    return step


def _fold_bits(
    collect: Callable[[Tensor], Tensor | None], combine: Callable[..., Tensor], source: Tensor, target: Tensor
) -> None:
    if (rows := collect(source)) is not None:
        target.copy_(reduce(combine, rows))
