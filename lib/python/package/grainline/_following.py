"""The following reader, and what it reports."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import _native
from ._closing import Closing
from ._definition import Definition, FlowInfo, flow_info, stored_definition
from ._reading import Grain, Window
from .errors import TimedOut

SECONDS_BETWEEN_WARNINGS = 5


@dataclass(frozen=True)
class Attached:
    """The flow has appeared or been replaced, perhaps with another format."""

    info: FlowInfo
    definition: Definition | None


@dataclass(frozen=True)
class Detached:
    """The flow was deleted and all of it has been read."""


@dataclass(frozen=True)
class Skipped:
    """Indices that will not be delivered. The cause is `overrun`, `outage`, `invalid`, `incomplete` or `restart`."""

    first: int
    count: int
    cause: str


@dataclass(frozen=True)
class Rewound:
    """The writer went back in time, to this index."""

    to: int


Event = Grain | Window | Attached | Detached | Skipped | Rewound


class Follower(Closing[_native.Follower]):
    """Reads a flow in order. It waits for the flow, outlasts restarts of its writer, and counts what it skips.

    Iterating gives the media, which is complete grains or windows of samples, and logs a warning of losses. `events`
    gives everything.
    """

    def __init__(self, handle: _native.Follower, flow: str, timeout: float | None) -> None:
        super().__init__(handle)
        self._flow, self._timeout = flow, timeout
        self.definition: Definition | None = None
        """Of the flow that was attached last."""
        self.skipped = 0
        """Grains or samples passed over so far."""

    def events(self) -> Iterator[Event]:
        """Everything that happens to the flow. Raises `TimedOut` if nothing does within the follower's timeout."""
        while True:
            kind, content = self._handle.next(self._timeout)
            match kind:
                case "grain":
                    yield Grain(content, self.definition)
                case "samples":
                    yield Window(content)
                case "attached":
                    self.definition = stored_definition(content[1])
                    yield Attached(flow_info(content[0]), self.definition)
                case "detached":
                    yield Detached()
                case "skipped":
                    skip = Skipped(*content)
                    self.skipped += skip.count
                    yield skip
                case "rewound":
                    yield Rewound(content)
                case "timeout":
                    raise TimedOut(f"flow {self._flow} brought nothing for {self._timeout} s; check its writer")

    def __iter__(self) -> Iterator[Grain | Window]:
        warned = -math.inf
        for event in self.events():
            if isinstance(event, Grain | Window):
                yield event
            elif isinstance(event, Skipped) and time.monotonic() - warned >= SECONDS_BETWEEN_WARNINGS:
                warned = time.monotonic()
                message = "flow %s: lost %d at index %d (%s), %d so far"
                logging.getLogger("grainline").warning(
                    message, self._flow, event.count, event.first, event.cause, self.skipped
                )
