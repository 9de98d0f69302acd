"""What every object that holds a native handle has in common."""

from __future__ import annotations

from typing import Generic, TypeVar

from .errors import Closed

Handle = TypeVar("Handle")
Self = TypeVar("Self")


class Closing(Generic[Handle]):
    """A context manager that lets go of its handle on `close`."""

    def __init__(self, handle: Handle) -> None:
        self._held: Handle | None = handle

    @property
    def _handle(self) -> Handle:
        if self._held is None:
            raise Closed(f"this {type(self).__name__} is closed")
        return self._held

    def close(self) -> None:
        """Releases the object, and ends other threads' waits on it. Arrays taken from it stay valid."""
        held, self._held = self._held, None
        interrupt = getattr(held, "interrupt", None)
        if interrupt is not None:
            interrupt()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
