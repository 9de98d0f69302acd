"""The exceptions that Grainline raises."""


class Error(Exception):
    """The base of them all. The message names the flow or rank, the cause and the remedy."""


class InvalidInput(Error, ValueError):
    """A definition, option or argument breaks a rule."""


class NotFound(Error):
    """The domain has no such flow."""


class Conflict(Error):
    """Another writer has the flow, or has the slot or the samples on loan."""


class TimedOut(Error, TimeoutError):
    """A wait reached its timeout. In a collective, `rank` is a rank that was waited for."""

    rank: int | None = None


class TooEarly(TimedOut):
    """The media was not committed within the timeout."""


class TooLate(Error):
    """The media has left the ring."""


class Gone(Error):
    """The flow was deleted or replaced."""


class Overwritten(Error):
    """A writer reused the memory while it was being read."""


class InvalidGrain(Error):
    """The grain was skipped or flagged invalid, and holds no media."""


class Closed(Error):
    """The object was closed, before the call or while it waited."""


class DeviceError(Error):
    """The payload backend, its driver or a device failed or is missing."""


class PeerError(Error):
    """Another rank died, left, aborted or disagrees. `rank` says which."""

    rank: int
