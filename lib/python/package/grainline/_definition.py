"""Flow definitions, and what an open flow says about itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from .errors import InvalidInput
from .time import Rate

if TYPE_CHECKING:
    from typing_extensions import Unpack


def flow_id(name: str) -> str:
    """The id that every Grainline program derives from this name."""
    return _native.flow_id_from_name(name)


class Naming(TypedDict, total=False):
    """How a new flow is known. Unless set, the id is random and the label describes the media."""

    id: str
    label: str
    description: str
    group_hint: str


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A valid description of a flow. Make one with the class methods."""

    json: str = field(repr=False)
    id: str
    label: str
    group_hints: tuple[str, ...]
    media_type: str
    rate: Fraction
    """Of the ring's indices: samples for audio, fields for interlaced video, else grains."""
    width: int | None = None
    height: int | None = None
    interlace: str | None = None
    colorspace: str | None = None
    colorimetry: str | None = None
    """Range, matrix, transfer function and primaries. As `colorspace=`, it gives another flow all four."""
    range: str | None = None
    transfer: str | None = None
    pixel_aspect: Fraction | None = None
    channel_layout: str | None = None

    @classmethod
    def parse(cls, json: str | bytes) -> Definition:
        """Checks an NMOS IS-04 Flow object."""
        fields = _native.describe_definition(json.encode() if isinstance(json, str) else json)
        fields.update(rate=Fraction(fields["rate"]), group_hints=tuple(fields["group_hints"]))
        if "pixel_aspect" in fields:
            fields["pixel_aspect"] = Fraction(fields["pixel_aspect"])
        return cls(**fields)

    @classmethod
    def video(
        cls,
        width: int,
        height: int,
        rate: Rate,
        *,
        pixel_format: Literal["v210", "v210a", "nv12", "p010", "rgba"] = "v210",
        interlace: Literal["progressive", "interlaced_tff", "interlaced_bff"] = "progressive",
        colorspace: str | None = None,
        range: Literal["NARROW", "FULL"] | None = None,
        transfer: Literal["SDR", "PQ", "HLG", "LINEAR"] | None = None,
        pixel_aspect: Fraction | None = None,
        **naming: Unpack[Naming],
    ) -> Definition:
        """Pictures. The height and rate are a frame's, also when each grain is a field.

        Unless set, they are narrow-range SDR with square pixels: BT601 at 480, 486 and 576 lines, and else BT709.
        """
        picture = {"pixel_format": pixel_format, "interlace": interlace, "pixel_aspect": pixel_aspect}
        colour = {"colorspace": colorspace, "range": range, "transfer": transfer}
        return cls._build("video", [width, height], rate, naming, **picture, **colour)

    @classmethod
    def audio(
        cls,
        channels: int,
        rate: Rate = 48_000,
        *,
        bit_depth: Literal[32, 64] = 32,
        channel_layout: str | None = None,
        **naming: Unpack[Naming],
    ) -> Definition:
        """Floating-point samples. `channel_layout` names their loudspeakers, as in `FL+FR+FC+LFE+SL+SR`."""
        return cls._build("audio", [channels], rate, naming, bit_depth=bit_depth, channel_layout=channel_layout)

    @classmethod
    def ancillary(cls, rate: Rate, **naming: Unpack[Naming]) -> Definition:
        """SMPTE ST 291 ancillary data."""
        return cls._build("ancillary", [], rate, naming)

    @classmethod
    def opaque(cls, max_size: int, rate: Rate, **naming: Unpack[Naming]) -> Definition:
        """Grains of any bytes, each of its own length up to `max_size`."""
        return cls._build("opaque", [max_size], rate, naming)

    @classmethod
    def _build(cls, kind: str, sizes: list[int], rate: Rate, naming: Naming, **media: object) -> Definition:
        if unknown := naming.keys() - Naming.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if absurd := [size for size in sizes if not 0 <= size < 2**32]:
            raise InvalidInput(f"bad flow definition: a size of {absurd[0]} is out of range")
        settings = [(name, str(value)) for name, value in {**naming, **media}.items() if value is not None]
        return cls.parse(_native.build_definition(kind, sizes, str(rate), settings))

    @property
    def lines(self) -> int | None:
        """Picture lines in a grain: the height, or half of it when a grain is a field."""
        return self.height if self.height is None or self.interlace == "progressive" else self.height // 2


@dataclass(frozen=True, kw_only=True)
class FlowInfo:
    """What stays fixed for the life of a flow. Fields that belong to the other kind of flow are 0."""

    id: str
    format: str
    """`video`, `audio` or `data`."""
    rate: Fraction
    commit_batch: int
    on_device: bool = False
    slots: int = 0
    total_slices: int = 0
    grain_size: int = 0
    channels: int = 0
    sample_size: int = 0
    max_window: int = 0


def flow_info(fields: dict[str, Any]) -> FlowInfo:
    return FlowInfo(**{**fields, "rate": Fraction(fields["rate"])})


def stored_definition(json: str | None) -> Definition | None:
    return None if json is None else Definition.parse(json)
