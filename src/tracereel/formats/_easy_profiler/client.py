"""Asking a running program for a capture."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

from tracereel._errors import RecordingError
from tracereel.formats._easy_profiler import protocol
from tracereel.formats._easy_profiler.protocol import Message, ProtocolError

_ANSWER_SECONDS = 10
# A large capture takes a while to be made ready.
_TRANSFER_SECONDS = 300
# The C++ server handles only the first message of each read, and some have no answer to wait for.
_PAUSE_SECONDS = 0.25


class Received(NamedTuple):
    is_whole: bool
    #: Whether it is a .reel, and not a .prof.
    is_reel: bool
    warnings: list[str]


class ServerFailure(Exception):
    """tracereel's server has said why there is no capture."""


def receive_capture(
    address: str | int, file: IO[bytes], seconds: float | None, on_start: Callable[[], object]
) -> Received:
    """Write the capture into the file. With 0 seconds, only fetch."""
    host, port = protocol.parse_address(address)
    name = protocol.spell_address(host, port)
    try:
        connection = socket.create_connection((host, port), _ANSWER_SECONDS)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RecordingError(
            f"{name}: cannot connect: {cause}; is the program listening?"
        ) from None
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = _Client(connection, file)
        try:
            client.capture(seconds, on_start)
        except ServerFailure as error:
            raise RecordingError(f"{name}: {error}") from None
        except (ProtocolError, EOFError, ConnectionError, TimeoutError) as error:
            if not file.tell():
                raise RecordingError(f"{name}: {client.explain(error)}") from None
        is_whole, is_reel = Message.BLOCKS_END in client.seen, Message.WELCOME in client.seen
        return Received(is_whole, is_reel, client.warnings)


class _Client:
    def __init__(self, connection: socket.socket, file: IO[bytes]) -> None:
        self._connection, self._file = connection, file
        self.seen: set[Message] = set()
        self.warnings: list[str] = []

    def capture(self, seconds: float | None, on_start: Callable[[], object]) -> None:
        self._receive_until(Message.GREETING)
        self._send(Message.SET_STATUS, protocol.HELLO_DESCRIPTOR, 1)
        # No need to wait for a WELCOME: if one is sent, it comes before any other answer.
        self._wait(_PAUSE_SECONDS)
        if seconds == 0 or not self._record(seconds, on_start):
            self._send(Message.STOP)
        self._connection.settimeout(_TRANSFER_SECONDS)
        self._receive_until(Message.BLOCKS_END)

    def explain(self, error: Exception) -> str:
        if isinstance(error, ProtocolError):
            return "it does not speak easy_profiler's protocol"
        if not isinstance(error, TimeoutError):
            return "it closed the connection before it sent a capture"
        if self.seen:
            return "it does not answer"
        return "it does not answer; easy_profiler serves one client at a time"

    def _record(self, seconds: float | None, on_start: Callable[[], object]) -> bool:
        """Record for a while. Returns whether the program has ended, and its capture is coming."""
        self._send(Message.START)
        self._receive_until(Message.STARTED)
        pause_until = 0.0
        if Message.WELCOME not in self.seen:
            # To an older tracereel, this asks for the capture also if the program should end first.
            self._send(Message.PING)
            pause_until = time.monotonic() + _PAUSE_SECONDS
        is_coming = False
        with suppress(KeyboardInterrupt):
            on_start()
            is_coming = self._wait(seconds) and Message.WELCOME in self.seen
        time.sleep(max(0, pause_until - time.monotonic()))
        return is_coming

    def _wait(self, seconds: float | None) -> bool:
        """Wait for something to read or the connection's end, and say whether either came."""
        return bool(select.select([self._connection], [], [], seconds)[0])

    def _send(self, message: Message, *values: int) -> None:
        with suppress(ConnectionError):  # What it sent before it left can still be read.
            self._connection.sendall(protocol.pack(message, *values))

    def _receive_until(self, wanted: Message) -> None:
        while wanted not in self.seen and Message.BLOCKS_END not in self.seen:
            message, values = protocol.receive(self._connection)
            if message == Message.FAILURE:
                raise ServerFailure(protocol.receive_text(self._connection, values[0]))
            if message == Message.WARNING:
                self.warnings.append(protocol.receive_text(self._connection, values[0]))
            if message == Message.WELCOME:  # A start waits for another client's conversion.
                self._connection.settimeout(_TRANSFER_SECONDS)
            left = values[0] if message in (Message.BLOCKS, Message.DESCRIPTORS) else 0
            while left:
                data = protocol.some_bytes(self._connection, left)
                left -= len(data)
                if message == Message.BLOCKS:
                    self._file.write(data)
            self.seen.add(message)
