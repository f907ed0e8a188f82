"""Serving easy_profiler's protocol. Each client has a thread, so none can hold up another."""

import ipaddress
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tracereel._collector.remote.captures import CaptureError, Captures
from tracereel._collector.signal_mask import signals_blocked
from tracereel._errors import RecordingError
from tracereel._util.bugs import report_bug
from tracereel.formats._easy_profiler import layout, protocol
from tracereel.formats._easy_profiler.protocol import Message, ProtocolError, pack

_MOST_CLIENTS = 32
# For a client to take some of what is sent, or to finish a message that it has begun.
_STALL_SECONDS = 30
# For a client to take its capture once the program has ended.
_CLOSING_SECONDS = 5
_LONGEST_MESSAGE = 1 << 30


def bind(address: str | int, warn: Callable[[str], None]) -> tuple[socket.socket, str]:
    """A listening socket, and its HOST:PORT."""
    host, port = protocol.parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        wanted = protocol.spell_address(host, port)
        raise RecordingError(f"cannot listen on {wanted}: {cause}") from None
    if not ipaddress.ip_address(listening.getsockname()[0]).is_loopback:
        warn(
            f"listening on {host}, and the protocol has no authentication: anyone who reaches that"
            " port can start captures and read them"
        )
    return listening, protocol.spell_address(*listening.getsockname()[:2])


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        #: When it asked for the capture that it has not had yet.
        self.start_ns: int | None = None
        #: The GUI never pings, and would hang on a capture that it has not asked for.
        self.has_pinged = False
        #: It has said HELLO, so it takes a .reel, warnings and failures.
        self.is_tracereel = False
        self.is_being_sent_capture = self.is_finished = False
        self.sending = threading.Lock()

    @property
    def is_capturing(self) -> bool:
        return self.start_ns is not None

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class Server:
    def __init__(self, listening: socket.socket, captures: Captures) -> None:
        self._listening, self.captures = listening, captures
        self._clients: list[_Client] = []
        self._is_low_priority = False

    def start(self) -> None:
        with signals_blocked():
            threading.Thread(target=self._accept, name="tracereel-accept", daemon=True).start()

    def close(self) -> None:
        """Once the file is whole: send each running capture, and hang up."""
        self.captures.end()
        with suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._listening.close()
        for client in list(self._clients):
            self._send_last_capture(client)
            client.hang_up()

    def _send_last_capture(self, client: _Client) -> None:
        while not client.sending.acquire(timeout=_CLOSING_SECONDS):
            if not client.is_being_sent_capture:  # Else it ends by itself, or stalls and fails.
                return
        with suppress(OSError), self._reporting_failures(client):
            if client.is_capturing and (client.is_tracereel or client.has_pinged):
                client.connection.settimeout(_CLOSING_SECONDS)
                self._send_capture(client)
        client.is_finished = True
        client.sending.release()

    @contextmanager
    def _reporting_failures(self, client: _Client | None) -> Iterator[None]:
        """Report a failure of ours, also to a client that can hear it, and hang up.

        A failure of the client's or of its connection is raised as it is.
        """
        try:
            yield
        except (OSError, EOFError, ProtocolError):
            raise
        except Exception as error:
            is_bug = not isinstance(error, CaptureError)
            text = f"serving captures failed: {report_bug(error)}" if is_bug else str(error)
            self.captures.warn(text)
            if client:
                if client.is_tracereel:
                    with suppress(OSError):
                        client.connection.sendall(protocol.pack_text(Message.FAILURE, text))
                client.hang_up()
            raise ConnectionAbortedError from error

    def _accept(self) -> None:
        while self._listening.fileno() >= 0:
            try:
                with self._reporting_failures(None):
                    self._add_client(_Client(self._listening.accept()[0]))
            except OSError:
                time.sleep(0.1)  # It is closed, or there are no descriptors just now.

    def _add_client(self, client: _Client) -> None:
        if len(clients := list(self._clients)) >= _MOST_CLIENTS:
            min(clients, key=lambda other: other.is_capturing).hang_up()
        self._clients.append(client)
        try:
            threading.Thread(target=self._serve, args=[client], daemon=True).start()
        except RuntimeError as error:
            self._clients.remove(client)
            client.connection.close()
            raise CaptureError(f"a client was turned away: {error}") from error

    def _serve(self, client: _Client) -> None:
        with suppress(OSError, EOFError, ProtocolError), self._reporting_failures(client):
            self._answer_messages(client)
        self._clients.remove(client)
        client.connection.close()
        if client.is_capturing:
            # What was recorded can still be fetched.
            with suppress(OSError), self._reporting_failures(None):
                self.captures.stop(unless=self._has_capturing_clients)

    def _has_capturing_clients(self) -> bool:
        return any(client.is_capturing for client in list(self._clients))

    def _answer_messages(self, client: _Client) -> None:
        connection, captures = client.connection, self.captures
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        flags = captures.is_capturing, captures.with_switches, self._is_low_priority
        connection.sendall(pack(Message.GREETING, *flags))
        while connection.recv(1, socket.MSG_PEEK):
            connection.settimeout(_STALL_SECONDS)
            message, values = protocol.receive(connection)
            # A failure is said under the lock, since the collector may exit once that is free.
            with client.sending, self._reporting_failures(client):
                if not client.is_finished:
                    self._answer(client, message, values)
            connection.settimeout(None)

    def _answer(self, client: _Client, message: Message, values: tuple[int, ...]) -> None:
        send, captures = client.connection.sendall, self.captures
        if message == Message.START:
            # Set first, so that a client that leaves meanwhile does not stop the capture.
            client.start_ns = client.start_ns or time.monotonic_ns()
            captures.start()
            send(pack(Message.STARTED))
        elif message == Message.STOP:
            self._send_capture(client)
        elif message == Message.ASK_DESCRIPTORS:
            count, records, size = captures.list_descriptors()
            data = layout.pack_version() + struct.pack("<IQ", count, size) + records
            send(pack(Message.DESCRIPTORS, len(data)) + data + pack(Message.DESCRIPTORS_END))
        elif message == Message.ASK_FRAME_TIME:
            send(pack(Message.FRAME_TIME, *captures.frame_times_us()))
        elif message == Message.SET_STATUS and values[0] == protocol.HELLO_DESCRIPTOR:
            client.is_tracereel = True
            send(pack(Message.WELCOME))
        elif message == Message.SET_STATUS:
            captures.set_status(*values)
        elif message == Message.SET_EVENT_TRACING:
            captures.with_switches = bool(values[0])
        elif message == Message.SET_PRIORITY:
            self._is_low_priority = bool(values[0])
        elif message == Message.PING:
            client.has_pinged = True
        else:
            raise ProtocolError

    def _send_capture(self, client: _Client) -> None:
        def leave() -> bool:
            client.start_ns = None
            return self._has_capturing_clients()

        client.is_being_sent_capture = True
        try:
            with self.captures.export(client.start_ns, leave, client.is_tracereel) as capture:
                self._transfer(client, *capture)
        finally:
            client.is_being_sent_capture = False

    def _transfer(self, client: _Client, file: BinaryIO, remarks: tuple[str, ...]) -> None:
        for remark in remarks:
            if client.is_tracereel:
                client.connection.sendall(protocol.pack_text(Message.WARNING, remark))
            else:
                self.captures.warn(remark)
        size = os.fstat(file.fileno()).st_size
        for offset in range(0, size, _LONGEST_MESSAGE):
            count = min(_LONGEST_MESSAGE, size - offset)
            client.connection.sendall(pack(Message.BLOCKS, count))
            client.connection.sendfile(file, offset, count)
        client.connection.sendall(pack(Message.BLOCKS_END))
