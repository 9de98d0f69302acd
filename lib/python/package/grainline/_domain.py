"""The directory that programs meet in."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._closing import Closing
from ._definition import Definition, FlowInfo, flow_info
from ._following import Follower
from ._reading import GrainReader, SampleReader
from ._writing import GrainWriter, SampleWriter
from .errors import InvalidInput

Wait = Literal["sleep", "poll", "paced"]


@dataclass(frozen=True)
class FlowStatus:
    """A look at a flow that maps none of its media. The state is `live`, `stalled` or `writerless`."""

    info: FlowInfo
    state: str
    head: int | None
    lost: int


class Domain(Closing[_native.Domain]):
    """An existing directory of flows, by default the one that `MXL_DOMAIN` names. Iterating gives the flows' ids."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None and not (path := os.environ.get("MXL_DOMAIN")):
            raise InvalidInput("no domain was given, and MXL_DOMAIN is not set")
        super().__init__(_native.Domain(path))
        self.path: Path = self._handle.path

    def __iter__(self) -> Iterator[str]:
        return iter(self._handle.flows())

    def status(self, flow: str) -> FlowStatus:
        """Describes a flow. It needs no GPU and counts as no read."""
        info, state, head, lost = self._handle.status(str(flow))
        return FlowStatus(flow_info(info), state, head, lost)

    def definition(self, flow: str) -> Definition:
        """A flow's stored definition."""
        return Definition.parse(self._handle.definition(str(flow)))

    def collect_garbage(self) -> list[str]:
        """Removes every flow that has no writer, and gives their ids."""
        return self._handle.collect_garbage()

    def grain_writer(
        self,
        definition: Definition,
        *,
        payload: str = "host",
        device: int = 0,
        history: float | None = None,
        slots: int | None = None,
        share: bool = False,
        standby: bool = False,
        exclusive: bool = False,
        keep_on_release: bool = False,
    ) -> GrainWriter:
        """Writes a video or data flow. `payload="cuda"` puts it on GPU `device`. `history` is in seconds.

        A flow that has a writer raises `Conflict`, unless `share` joins that writer or `standby` waits until it has
        gone. `exclusive` lets no later writer join.
        """
        if definition.media_type.startswith("audio/"):
            raise InvalidInput(f"flow {definition.id} holds audio samples; use sample_writer")
        options = _options(history, share, exclusive, keep_on_release, slots)
        if payload != "host":
            options["payload"] = {"location": "device", "deviceIndex": device, "backend": payload}
        handle = self._handle.writer(definition.json, json.dumps(options), bool(standby))
        assert isinstance(handle, _native.GrainWriter)
        return GrainWriter(handle, definition)

    def sample_writer(
        self,
        definition: Definition,
        *,
        batch: int | None = None,
        history: float | None = None,
        share: bool = False,
        standby: bool = False,
        exclusive: bool = False,
        keep_on_release: bool = False,
    ) -> SampleWriter:
        """As `grain_writer`, for audio. `batch` is the samples in a commit, by default 10 ms of them."""
        if not definition.media_type.startswith("audio/"):
            raise InvalidInput(f"flow {definition.id} holds grains; use grain_writer")
        options = _options(history, share, exclusive, keep_on_release)
        if batch is not None:
            options.update(maxCommitBatchSizeHint=batch, maxSyncBatchSizeHint=batch)
        handle = self._handle.writer(definition.json, json.dumps(options), bool(standby))
        assert isinstance(handle, _native.SampleWriter)
        return SampleWriter(handle, definition)

    def grain_reader(self, flow: str, *, wait: Wait = "sleep", device: int | None = None) -> GrainReader:
        """Opens a video or data flow. `device` asks for a device flow's payloads on that GPU, not the writer's."""
        handle = self._handle.reader(str(flow), wait, device)
        if not isinstance(handle, _native.GrainReader):
            raise InvalidInput(f"flow {flow} holds audio samples; use sample_reader")
        return GrainReader(handle)

    def sample_reader(self, flow: str, *, wait: Wait = "sleep") -> SampleReader:
        """Opens an audio flow."""
        handle = self._handle.reader(str(flow), wait, None)
        if not isinstance(handle, _native.SampleReader):
            raise InvalidInput(f"flow {flow} holds grains; use grain_reader")
        return SampleReader(handle)

    def follow(
        self,
        flow: str,
        *,
        start: Literal["head", "oldest"] = "head",
        timeout: float | None = None,
        batch: int | None = None,
        wait: Wait = "sleep",
        device: int | None = None,
    ) -> Follower:
        """Reads a flow in order, whenever it exists. `batch` fixes the samples in a window of audio."""
        if start not in ("head", "oldest"):
            raise InvalidInput(f"{start!r} is neither head nor oldest")
        return Follower(self._handle.follow(str(flow), start == "oldest", batch, wait, device), flow, timeout)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Domain({str(self.path)!r})"


def _options(
    history: float | None, share: bool, exclusive: bool, keep: bool, slots: int | None = None
) -> dict[str, Any]:
    ours = {
        "historyNs": None if history is None else round(history * 1e9),
        "slots": slots,
        "share": bool(share),
        "exclusive": bool(exclusive),
        "keepOnRelease": bool(keep),
    }
    return {"grainline": {key: value for key, value in ours.items() if value is not None}}
