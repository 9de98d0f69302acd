"""Send and receive, each direction of a pair over a group of its own."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from .._collective import Group
from ..errors import InvalidInput, PeerError, TimedOut
from ._tensors import flat, in_place, writing
from ._work import Queue


class Channel:
    """The messages from one rank to another. Each is a tag, a length and a place, and then its bytes."""

    def __init__(self, parent: Group, sender: int, receiver: int) -> None:
        self.queue = Queue()
        self._parent, self._members = parent, (sender, receiver)
        self._pair: Group | None = None
        self._early: defaultdict[int, deque[Tensor]] = defaultdict(deque)
        """By tag, the messages that came before the one that was asked for."""

    def send(self, tensor: Tensor, tag: int) -> None:
        payload = flat(tensor).view(torch.uint8)
        with self._open() as pair:
            pair.broadcast(np.array([tag, len(payload), payload.is_cuda], np.int64))
            _move(pair, payload)

    def receive(self, tensor: Tensor, tag: int) -> None:
        with writing(tensor) as row, self._open() as pair:
            room = row.view(torch.uint8)
            while not self._early[tag]:
                its_tag, length, is_cuda = pair.broadcast(np.empty(3, np.int64)).tolist()
                if (its_tag, length, is_cuda) == (tag, len(room), room.is_cuda):
                    return _move(pair, room)
                device = room.device if is_cuda == room.is_cuda else "cuda" if is_cuda else "cpu"
                message = torch.empty(length, dtype=torch.uint8, device=device)
                _move(pair, message)
                self._early[its_tag].append(message)
            if (length := len(self._early[tag][0])) != len(room):
                raise InvalidInput(f"rank {self._members[0]} sent {length} bytes, and the tensor has {len(room)}")
            room.copy_(self._early[tag].popleft())

    def close(self) -> None:
        self.queue.close()
        if self._pair is not None:
            self._pair.close()

    @contextmanager
    def _open(self) -> Iterator[Group]:
        """The pair's group, with errors that call ranks by their numbers in the parent."""
        self._pair = self._pair or self._parent.subgroup("{}-to-{}".format(*self._members), self._members)
        try:
            yield self._pair
        except (PeerError, TimedOut) as error:
            if error.rank is not None:
                error.args = (str(error).replace(f"rank {error.rank}", f"rank {self._members[error.rank]}"),)
                error.rank = self._members[error.rank]
            raise


def _move(pair: Group, payload: Tensor) -> None:
    in_place(lambda piece, _: pair.broadcast(piece), payload)
