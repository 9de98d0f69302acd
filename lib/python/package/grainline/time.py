"""The TAI clock, in nanoseconds, and its mapping to indices."""

from __future__ import annotations

import time as _time
from fractions import Fraction

from . import _native

Rate = int | float | str | Fraction
"""Grains or samples a second: `50`, `"30000/1001"`, a `Fraction`, or a broadcast rate such as `59.94`."""


def now() -> int:
    """The kernel's TAI clock."""
    return _native.now()


def index_at(rate: Rate, timestamp: int | None = None) -> int:
    """The index nearest to `timestamp`, or to now."""
    return _native.index_at(str(rate), now() if timestamp is None else timestamp)


def time_of(rate: Rate, index: int) -> int:
    """The timestamp of `index`."""
    return _native.time_of(str(rate), index)


def sleep_until(timestamp: int) -> None:
    """Sleeps until `now` reaches `timestamp`."""
    while (left := timestamp - now()) > 0:
        _time.sleep(left / 1e9)
