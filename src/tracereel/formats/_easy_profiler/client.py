"""Asking a running program for a capture."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from tracereel._errors import RecordingError
from tracereel.formats._easy_profiler import protocol
from tracereel.formats._easy_profiler.protocol import Message, Rubbish

_ANSWER_SECONDS = 10
# A large capture takes a while to be made ready.
_TRANSFER_SECONDS = 300
# The C++ server handles only the first message of each read, and a ping has no answer to wait for.
_PAUSE_SECONDS = 0.25


def receive_capture(
    address: str | int, file: IO[bytes], seconds: float | None, on_start: Callable[[], object]
) -> bool:
    """Write a .prof, and return whether all of it came. With 0 seconds, only fetch."""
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
        except (Rubbish, EOFError, ConnectionError, TimeoutError) as error:
            if not file.tell():
                raise RecordingError(f"{name}: {client.explain(error)}") from None
        return client.has_all


class _Client:
    def __init__(self, connection: socket.socket, file: IO[bytes]) -> None:
        self._connection, self._file = connection, file
        self._seen: set[Message] = set()

    @property
    def has_all(self) -> bool:
        return Message.BLOCKS_END in self._seen

    def capture(self, seconds: float | None, on_start: Callable[[], object]) -> None:
        self._receive_until(Message.GREETING)
        if seconds != 0:
            self._send(Message.START)
            self._receive_until(Message.STARTED)
            # To tracereel's server, this asks for the capture also if the program should end first.
            self._send(Message.PING)
            pinged = time.monotonic()
            with suppress(KeyboardInterrupt):
                on_start()
                self._wait(seconds)
            time.sleep(max(0, pinged + _PAUSE_SECONDS - time.monotonic()))
        self._connection.settimeout(_TRANSFER_SECONDS)
        self._send(Message.STOP)
        self._receive_until(Message.BLOCKS_END)

    def explain(self, error: Exception) -> str:
        if isinstance(error, Rubbish):
            return "it does not speak easy_profiler's protocol"
        if not isinstance(error, TimeoutError):
            return "it closed the connection before it sent a capture"
        busy = "; easy_profiler serves one client at a time" * (not self._seen)
        return f"it does not answer{busy}"

    def _wait(self, seconds: float | None) -> None:
        """Anything that comes now is a capture, or the connection's end."""
        select.select([self._connection], [], [], seconds)

    def _send(self, message: Message) -> None:
        with suppress(ConnectionError):  # What it sent before it left can still be read.
            self._connection.sendall(protocol.pack(message))

    def _receive_until(self, wanted: Message) -> None:
        while wanted not in self._seen and not self.has_all:
            message, values = protocol.receive(self._connection)
            left = values[0] if message in (Message.BLOCKS, Message.DESCRIPTORS) else 0
            while left:
                data = protocol.some_bytes(self._connection, left)
                left -= len(data)
                if message == Message.BLOCKS:
                    self._file.write(data)
            self._seen.add(message)
