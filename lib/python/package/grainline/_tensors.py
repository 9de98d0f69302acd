"""Pictures as the tensors that models take, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from . import _native
from ._arrays import Array, View, keep_until_done, view
from ._definition import Definition
from ._device import DeviceArray, host_memory
from ._graphs import GraphSlot
from ._reading import Grain
from ._streams import Stream, borrow, raw_stream
from ._writing import Loan
from .errors import InvalidInput

PerChannel = float | Sequence[float]


def unpack(
    grain: Grain | GraphSlot,
    out: Array,
    *,
    resize: bool = False,
    mean: PerChannel = 0,
    std: PerChannel = 1,
    stream: Stream = None,
) -> Array:
    """Fills `out` with a grain's R, G and B as `(value - mean) / std`, where black is 0 and white is 1, and returns it.

    `out` holds float32, float16 or bfloat16, and has the shape (3, lines, width) or (lines, width, 3), as a row of
    a batch does. With `resize` it can have another size. The work runs where `out` is. A device only queues it, so
    call `grain.verify()` before you trust the result.
    """
    found, is_moved = _tensor(out, stream)
    if type(out).__module__.startswith("jax"):
        raise InvalidInput("JAX arrays are read-only; unpack into a DeviceArray, and take that with from_dlpack")
    conversion, device = _conversion(grain, found, is_moved, resize, mean, std), found.memory.device
    if isinstance(grain, Grain) and not grain._handle.is_whole():
        raise InvalidInput(f"grain {grain.index} has only {grain.valid_slices} slices yet")
    if device is not None:
        source = grain._word if isinstance(grain, GraphSlot) else _slot(grain, device, stream)
        conversion.run(False, found.memory, source, _queue(found, stream, written=out))
        keep_until_done(out, found, stream)
    elif isinstance(grain, GraphSlot):
        raise InvalidInput("a graph needs a tensor in device memory")
    else:
        source = grain._handle.memory()
        conversion.run(False, found.memory, host_memory(grain.copy()) if source.device else source, None)
        grain._handle.verify(None)
    return out


def pack(
    tensor: Array, loan: Loan | GraphSlot, *, mean: PerChannel = 0, std: PerChannel = 1, stream: Stream = None
) -> None:
    """Fills a loan from a tensor that is laid out as `unpack` gives it. The work runs where the tensor is."""
    found, is_moved = _tensor(tensor, stream)
    conversion, device = _conversion(loan, found, is_moved, False, mean, std), found.memory.device
    if device is not None:
        target = loan._word if isinstance(loan, GraphSlot) else _slot(loan, device, stream)
        conversion.run(True, target, found.memory, _queue(found, stream))
        keep_until_done(tensor, found, stream)
    elif isinstance(loan, GraphSlot):
        raise InvalidInput("a graph needs a tensor in device memory")
    elif loan._memory.device is None:
        conversion.run(True, loan._handle.memory(), found.memory, None)
    else:
        picture = host_memory(np.empty(conversion.picture_len(), np.uint8))
        conversion.run(True, picture, found.memory, None)
        loan._handle.write(picture)


def unpack_v210(grain: Grain, out: Array, *, stream: Stream = None) -> Array:
    """As `unpack`. On a device, a 16-bit integer array gets the Y, Cb and Cr planes of `yuv422p10le` instead."""
    found = view(out, stream)
    if found.element not in ("u16", "i16"):
        return unpack(grain, out, stream=stream)
    size, device = _planar_size(grain.definition, found)
    _native.convert_planes(False, found.memory, _slot(grain, device, stream), size, _queue(found, stream, written=out))
    keep_until_done(out, found, stream)
    return out


def pack_v210(planes: Array, loan: Loan, *, stream: Stream = None) -> None:
    """The reverse of `unpack_v210`."""
    found = view(planes, stream)
    if found.element not in ("u16", "i16"):
        return pack(planes, loan, stream=stream)
    size, device = _planar_size(loan.definition, found)
    _native.convert_planes(True, _slot(loan, device, stream), found.memory, size, _queue(found, stream))
    keep_until_done(planes, found, stream)


def _slot(picture: Grain | Loan, device: _native.Device, stream: Stream) -> _native.Memory:
    if borrow(device, stream).is_capturing():
        raise InvalidInput("a graph would use this one slot at every replay; capture the slots of a GraphFilter")
    return picture._memory_on(device) if isinstance(picture, Grain) else picture._memory_on(device, stream)


def _tensor(array: Array, stream: Stream) -> tuple[View, bool]:
    """Channels that come first in the shape and last in memory are moved to the end. Also says whether they were."""
    if hasattr(array, "is_contiguous"):
        is_moved = array.dim() >= 3 and not array.is_contiguous()
    else:
        is_moved = hasattr(array, "flags") and array.ndim >= 3 and not array.flags.c_contiguous
    return view(array.swapaxes(-3, -2).swapaxes(-2, -1) if is_moved else array, stream), is_moved


def _conversion(
    picture: Grain | Loan | GraphSlot, found: View, is_moved: bool, resize: bool, mean: PerChannel, std: PerChannel
) -> _native.Conversion:
    definition = picture.definition
    if definition is None or definition.width is None:
        raise InvalidInput("the flow is not video")
    own, shape = (definition.lines, definition.width), found.shape[-3:]
    layouts = [(shape[1:], False)] * (shape[:1] == (3,) and not is_moved) + [(shape[:2], True)] * (shape[2:] == (3,))
    layouts = [layout for layout in layouts if layout[0] == own or resize]
    if not layouts or len(shape) < 3 or math.prod(found.shape[:-3]) != 1:
        raise InvalidInput(
            f"the tensor must have the shape {(3, *own)} or {(*own, 3)}, not {found.shape}; unpack can `resize`"
        )
    if len(layouts) > 1:
        raise InvalidInput(f"in a tensor of shape {shape}, the channels could come first or last")
    ((lines, width), channels_last), normal = layouts[0], (_three(mean), _three(std))
    return _made(definition.json, found.element, (width, lines), channels_last, normal, isinstance(picture, GraphSlot))


_made = lru_cache(64)(_native.Conversion)


def _three(values: PerChannel) -> tuple[float, ...]:
    return (values,) * 3 if isinstance(values, int | float) else tuple(map(float, np.broadcast_to(values, 3)))


def _planar_size(definition: Definition | None, found: View) -> tuple[tuple[int, int], _native.Device]:
    if definition is None or not definition.media_type.startswith("video/v210"):
        raise InvalidInput("the flow is not v210")
    width, lines = definition.width or 0, definition.lines or 0
    count = lines * (width + 2 * math.ceil(width / 2))
    if math.prod(found.shape) != count or found.memory.device is None:
        raise InvalidInput(f"the planes must be {count} 16-bit integers in device memory")
    return (width, lines), found.memory.device


def _queue(found: View, stream: Stream, written: Array = None) -> _native.Stream:
    assert found.memory.device is not None
    if isinstance(written, DeviceArray):
        written._written_on = raw_stream(found.memory.device, stream)
    return borrow(found.memory.device, stream)
