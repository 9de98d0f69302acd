"""Converting v210 on a device, since no array library can read it."""

from __future__ import annotations

import math

from . import _native
from ._arrays import Array, View, keep_until_done, view
from ._definition import Definition
from ._device import DeviceArray
from ._reading import Grain
from ._streams import Stream, raw_stream
from ._writing import Loan
from .errors import InvalidInput


def unpack_v210(grain: Grain, out: Array, *, stream: Stream = None) -> Array:
    """Queues the unpacking of a device grain into `out`, on the same device, and returns `out`.

    A float32 array of shape (3, lines, width) gets R, G and B planes, with black at 0 and white at 1. A 16-bit integer
    array gets the Y, Cb and Cr planes of `yuv422p10le`, one after another. Of v210a, only the fill is unpacked.
    """
    found, queue, definition = _prepare(grain.definition, grain.array, out, stream, written=out)
    queue.unpack_v210(found.memory, grain.array._memory, definition, found.element == "f32")
    keep_until_done(out, found, queue, stream)
    return out


def pack_v210(planes: Array, loan: Loan, *, stream: Stream = None) -> None:
    """Queues the packing of `planes`, laid out as `unpack_v210` gives them, into a device loan."""
    found, queue, definition = _prepare(loan.definition, loan.array, planes, stream, written=loan.array)
    queue.pack_v210(loan.array._memory, found.memory, definition, found.element == "f32")
    keep_until_done(planes, found, queue, stream)


def _prepare(
    definition: Definition | None, packed: Array, planes: Array, stream: Stream, written: Array
) -> tuple[View, _native.Stream, str]:
    if definition is None or not definition.media_type.startswith("video/v210"):
        raise InvalidInput("the flow is not v210")
    if not isinstance(packed, DeviceArray):
        raise InvalidInput(f"flow {definition.id} is in host memory, and the v210 kernels run on a device")
    width, lines, found = definition.width or 0, definition.lines or 0, view(planes, stream)
    planar_size, size = lines * (width + 2 * math.ceil(width / 2)), math.prod(found.shape)
    is_rgb = found.element == "f32" and found.shape[-3:] == (3, lines, width) and size == 3 * lines * width
    if not is_rgb and not (found.element in ("u16", "i16") and size == planar_size):
        raise InvalidInput(
            f"the planes must be float32 of shape {(3, lines, width)} or {planar_size} 16-bit integers, "
            f"not {found.element} of shape {found.shape}"
        )
    raw = raw_stream(packed._device, stream)
    if isinstance(written, DeviceArray):
        written._written_on = raw
    return found, _native.Stream(packed._device, raw), definition.json
