"""Serving easy_profiler's protocol. Each client has a thread, so none can hold up another."""

import ipaddress
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tracereel._collector.captures import Captures
from tracereel._errors import RecordingError
from tracereel.formats._easy_profiler import layout, protocol
from tracereel.formats._easy_profiler.protocol import Message, Rubbish, pack

_MOST_CLIENTS = 32
# For a client to take some of what is sent, or to finish a message that it has begun.
_STALL_SECONDS = 30
_FAREWELL_SECONDS = 5
_LONGEST_MESSAGE = 1 << 30


def bind(address: str | int, warn: Callable[[str], None]) -> socket.socket:
    host, port = protocol.parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise RecordingError(
            f"cannot listen on {protocol.spell_address(host, port)}: {cause}"
        ) from None
    if not ipaddress.ip_address(listening.getsockname()[0]).is_loopback:
        warn(
            f"listening on {host}, and the protocol has no authentication: anyone who reaches that"
            " port can start captures and read them"
        )
    return listening


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        #: When it asked for the capture that it has not had yet.
        self.start_ns: int | None = None
        #: The GUI never pings, and would hang on a capture that it has not asked for.
        self.has_pinged = False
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
        self.address = protocol.spell_address(*listening.getsockname()[:2])

    def start(self) -> None:
        threading.Thread(target=self._accept, name="tracereel-accept", daemon=True).start()

    def close(self) -> None:
        """The program has ended, and the file is whole."""
        self.captures.end()
        with suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._listening.close()
        for client in list(self._clients):
            # This also waits for a capture that is on its way.
            if client.sending.acquire(
                timeout=_STALL_SECONDS if self.captures.is_exporting else _FAREWELL_SECONDS
            ):
                with suppress(OSError):
                    if client.is_capturing and client.has_pinged:
                        client.connection.settimeout(_FAREWELL_SECONDS)
                        self._send_capture(client)
                client.sending.release()
            client.hang_up()

    def _accept(self) -> None:
        while self._listening.fileno() >= 0:
            try:
                client = _Client(self._listening.accept()[0])
            except OSError:
                time.sleep(0.1)  # It is closed, or there are no descriptors just now.
                continue
            if len(clients := list(self._clients)) >= _MOST_CLIENTS:
                min(clients, key=lambda other: other.is_capturing).hang_up()
            self._clients.append(client)
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: _Client) -> None:
        connection, captures = client.connection, self.captures
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            flags = captures.is_capturing, captures.with_switches, self._is_low_priority
            connection.sendall(pack(Message.GREETING, *flags))
            while connection.recv(1, socket.MSG_PEEK):
                connection.settimeout(_STALL_SECONDS)
                message, values = protocol.receive(connection)
                with client.sending:
                    self._answer(client, message, values)
                connection.settimeout(None)
        except (OSError, EOFError, Rubbish):
            pass
        finally:
            self._clients.remove(client)
            connection.close()
            # What was recorded can still be fetched.
            if client.is_capturing and not any(other.is_capturing for other in self._clients):
                captures.stop()

    def _answer(self, client: _Client, message: Message, values: tuple[int, ...]) -> None:
        send, captures = client.connection.sendall, self.captures
        if message == Message.START:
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
        elif message == Message.SET_STATUS:
            captures.set_status(*values)
        elif message == Message.SET_EVENT_TRACING:
            captures.with_switches = bool(values[0])
        elif message == Message.SET_PRIORITY:
            self._is_low_priority = bool(values[0])
        elif message == Message.PING:
            client.has_pinged = True
        else:
            raise Rubbish

    def _send_capture(self, client: _Client) -> None:
        start_ns, client.start_ns = client.start_ns, None
        goes_on = any(other.is_capturing for other in self._clients)
        with self.captures.export(start_ns, goes_on) as file:
            size = os.fstat(file.fileno()).st_size
            for offset in range(0, size, _LONGEST_MESSAGE):
                count = min(_LONGEST_MESSAGE, size - offset)
                client.connection.sendall(pack(Message.BLOCKS, count))
                client.connection.sendfile(file, offset, count)
            client.connection.sendall(pack(Message.BLOCKS_END))
