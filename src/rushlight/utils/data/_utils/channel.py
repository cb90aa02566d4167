"""Messages over the socket that joins one worker to the main process.

No lock or queue is shared between workers, so one that is killed halfway through a message holds up no other. The
main process never blocks on a socket: it would hang on such a half message, or on a worker that is itself sending.
"""

from __future__ import annotations

import contextlib
import pickle
import socket
import struct
from collections import deque
from typing import Any

_LENGTH = struct.Struct("=Q")
_CHUNK = 64 << 10
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)  # A program may have restored SIGPIPE's default, which is to die.


def _framed(message: object) -> bytes:
    body = pickle.dumps(message, 5)
    return _LENGTH.pack(len(body)) + body


class Channel:
    def __init__(self, end: socket.socket, blocks: bool) -> None:
        end.setblocking(blocks)
        self.socket = end
        self.inbox: deque[Any] = deque()
        self.unsent = bytearray()
        self.has_ended = False  # Nothing more will arrive.
        self._received = bytearray()

    def send(self, message: object) -> bool:
        self.unsent += _framed(message)
        return self.flush()

    def flush(self) -> bool:
        """Send what can be sent. False if the other side has stopped reading."""
        try:
            with contextlib.suppress(BlockingIOError):
                while self.unsent:
                    del self.unsent[: self.socket.send(self.unsent, _QUIETLY)]
        except ConnectionError:
            self.unsent.clear()
            return False
        return True

    def read(self) -> bool:
        """Read once, and move whole messages to `inbox`. Return whether there was anything."""
        try:
            chunk = self.socket.recv(_CHUNK)
        except BlockingIOError:
            return False
        except ConnectionError:
            chunk = b""
        self.has_ended, received = not chunk, self._received
        received += chunk
        while len(received) >= _LENGTH.size and len(received) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(received)[0]
        ):
            self.inbox.append(pickle.loads(received[_LENGTH.size : end]))
            del received[:end]
        return bool(chunk)

    def drain(self) -> None:
        while self.read():
            pass

    def receive(self) -> Any:
        """For the side that blocks: the next message, or None if there will be none."""
        while not self.inbox and self.read():
            pass
        return self.inbox.popleft() if self.inbox else None
