"""Supervisors that have seen a job through, and wait a moment for another of the same user's.

For a short job, a new supervisor takes more CPU than all the rest. One serves a single user, so
that nothing of a job is in the memory from which another user's is forked.
"""

import contextlib
import socket
import struct
import time
from collections import deque
from typing import NamedTuple

WAIT_S = 2.0
MOST_SPARES = 128

_MESSAGE = struct.Struct("!q256s")


class Request(NamedTuple):
    """To supervise an attempt."""

    attempt_id: int
    user: bytes
    fds: list[int]
    """The bell and the control FIFO. They stay open in transit, so the bell never looks dead."""

    def send(self, through: socket.socket) -> None:
        socket.send_fds(through, [_MESSAGE.pack(self.attempt_id, self.user)], self.fds)


def receive(through: socket.socket) -> Request | None:
    """None once the other end is closed."""
    message, fds, _, _ = socket.recv_fds(through, _MESSAGE.size, 2)
    return Request._make((*_MESSAGE.unpack(message), fds)) if message else None


def offer(desk: socket.socket, user: bytes) -> Request | None:
    """For a supervisor: its next request, or None if it is to exit."""
    ours, theirs = socket.socketpair()
    with ours, contextlib.suppress(OSError):  # the fork server went with its agent
        with theirs:
            Request(0, user, [theirs.fileno()]).send(desk)
        return receive(ours)
    return None


class _Spare(NamedTuple):
    user: bytes
    line: socket.socket
    until: float


class Spares:
    """The fork server's. Only it sends a spare away, so none can leave with a request unread."""

    def __init__(self) -> None:
        self.offers, self.desk = socket.socketpair(type=socket.SOCK_DGRAM)
        self._waiting: deque[_Spare] = deque()

    def take_offer(self) -> None:
        if (offered := receive(self.offers)) and offered.fds:
            line = socket.socket(fileno=offered.fds[0])
            self._waiting.append(_Spare(offered.user, line, time.monotonic() + WAIT_S))

    def hand_over(self, request: Request) -> bool:
        for spare in reversed([each for each in self._waiting if each.user == request.user]):
            self._waiting.remove(spare)
            with spare.line, contextlib.suppress(OSError):  # it may have been killed
                request.send(spare.line)
                return True
        return False

    def dismiss_unwanted(self) -> float | None:
        """Returns the seconds until the next has waited long enough."""
        while self._waiting:
            left_s = self._waiting[0].until - time.monotonic()
            if left_s > 0 and len(self._waiting) <= MOST_SPARES:
                return left_s
            self._waiting.popleft().line.close()
        return None

    def close(self) -> None:
        """In a new supervisor, which keeps only the desk."""
        self.offers.close()
        for spare in self._waiting:
            spare.line.close()
