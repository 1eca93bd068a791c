"""Takes a connection's responses straight from its socket, once aiokafka has opened it and logged in.

aiokafka reads through a stream and a task, which copy each fetch five times and cost two turns of the event loop. Here
the socket fills the memory that the records are then read from.
"""

import asyncio
import logging
import struct
import time
import weakref
from typing import Any

import numpy as np
from aiokafka.conn import CloseReason

from streamdbn.worker.kafka import wire

log = logging.getLogger("streamdbn")

_SIZE = struct.Struct(">i")
_SCRATCH_BYTES = 16 * 1024


class Frames:
    """Owns the part of a response that has come so far. Each is its size, and then so many bytes."""

    def __init__(self) -> None:
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))  # so that a small response takes one read
        self._frame: memoryview | None = None  # one that the scratch did not have whole
        self._unfilled = self._scratch

    def room(self) -> memoryview:
        """For the next bytes."""
        return self._unfilled

    def note_filled(self, count: int) -> list[memoryview]:
        """Gives the responses that are now whole."""
        self._unfilled = self._unfilled[count:]
        frame = self._frame
        if frame is None:
            return self._split_scratch()
        if len(self._unfilled):
            return []
        self._frame = None
        self._unfilled = self._scratch
        return [frame]

    def _split_scratch(self) -> list[memoryview]:
        whole: list[memoryview] = []
        rest = self._scratch[: _SCRATCH_BYTES - len(self._unfilled)]
        while len(rest) >= _SIZE.size:
            (size,) = _SIZE.unpack_from(rest)
            if size < 0:
                raise ValueError(f"a response cannot have {size} bytes")
            rest = rest[_SIZE.size :]
            if size > len(rest):
                self._begin_frame(size, rest)
                return whole
            whole.append(memoryview(bytearray(rest[:size])))
            rest = rest[size:]
        self._scratch[: len(rest)] = rest
        self._unfilled = self._scratch[len(rest) :]
        return whole

    def _begin_frame(self, size: int, start: memoryview) -> None:
        self._frame = np.empty(size, np.uint8).data  # a bytearray would be filled with zeros first
        self._frame[: len(start)] = start
        self._unfilled = self._frame[len(start) :]


class _Receiver(asyncio.BufferedProtocol):
    """Stands in for the connection's own protocol. Like that, it does not keep a forgotten connection alive."""

    def __init__(self, connection: Any) -> None:
        self._connection = weakref.ref(connection)
        self._stock = connection._protocol
        self._frames = Frames()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.room()

    def buffer_updated(self, nbytes: int) -> None:
        try:
            for frame in self._frames.note_filled(nbytes):
                self._answer(frame)
        except Exception as error:
            log.warning("A broker's response cannot be read, so its connection is closed: %r", error)
            self._close(CloseReason.OUT_OF_SYNC, error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._close(CloseReason.CONNECTION_BROKEN, exc)
        self._stock.connection_lost(None)

    def _close(self, reason: int, cause: Exception | None) -> None:
        if connection := self._connection():
            connection.close(reason, cause)

    def _answer(self, frame: memoryview) -> None:
        """The request stays listed until it has been answered, so that closing fails it if this raises."""
        connection = self._connection()
        if not (connection and connection.connected()):
            return
        number, message, response = connection._requests[0]
        answer = wire.read_response(message, number, frame)
        if not response.done():
            response.set_result(answer)
        connection._last_action = time.monotonic()
        connection._requests.popleft()


def take_over(connection: Any) -> None:
    """No request may be waiting. One that has been lost already is left to aiokafka's own reader to close."""
    if connection.connected() and not connection._writer.is_closing():
        connection._read_task.cancel()
        connection._writer.transport.set_protocol(_Receiver(connection))
