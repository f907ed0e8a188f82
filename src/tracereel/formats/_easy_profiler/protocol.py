"""The messages of remote capture, for both of its ends.

tracereel adds to easy_profiler's protocol. Its client first sends HELLO, which any other server
takes for a change to a block that does not exist, and passes over. Its server answers WELCOME, and
from then on sends that client a .reel in place of a .prof, and its warnings and failures.
"""

import enum
import re
import socket
import struct

from tracereel._errors import UsageError

DEFAULT_PORT = 28077
LOOPBACK = "127.0.0.1"

_MAGIC = (20160909).to_bytes(4, "little")


class Message(enum.IntEnum):
    START = 1
    STARTED = 2
    STOP = 3
    BLOCKS = 4
    BLOCKS_END = 5
    GREETING = 6
    ASK_DESCRIPTORS = 7
    DESCRIPTORS = 8
    DESCRIPTORS_END = 9
    SET_STATUS = 10
    SET_EVENT_TRACING = 11
    SET_PRIORITY = 12
    PING = 13
    ASK_FRAME_TIME = 14
    FRAME_TIME = 15
    # These are tracereel's, and far from the numbers that easy_profiler might take next.
    WELCOME = 128
    WARNING = 129
    FAILURE = 130


#: The descriptor of the SET_STATUS that is a HELLO. Its status is 1, and is not looked at.
HELLO_DESCRIPTOR = int.from_bytes(b"REEL", "little")
_MESSAGE_CODES = frozenset(Message)
_LONGEST_TEXT = 0xFFFF
#: After BLOCKS, DESCRIPTORS, WARNING and FAILURE come as many bytes as their field says.
_FIELDS = {
    Message.BLOCKS: "<I",
    Message.GREETING: "<BBB",
    Message.DESCRIPTORS: "<I",
    Message.SET_STATUS: "<IB",
    Message.SET_EVENT_TRACING: "<B",
    Message.SET_PRIORITY: "<B",
    Message.FRAME_TIME: "<II",
    Message.WARNING: "<H",
    Message.FAILURE: "<H",
}


class ProtocolError(Exception):
    """The other end does not speak this protocol."""


def pack(message: Message, *values: int) -> bytes:
    return _MAGIC + bytes([message]) + struct.pack(_FIELDS.get(message, ""), *values)


def pack_text(message: Message, text: str) -> bytes:
    data = text.encode(errors="backslashreplace")[:_LONGEST_TEXT]
    return pack(message, len(data)) + data


def receive_text(connection: socket.socket, size: int) -> str:
    """A text for the terminal: control characters, other than line ends, are spelled out."""
    text = _receive_exactly(connection, size).decode(errors="backslashreplace")
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def receive(connection: socket.socket) -> tuple[Message, tuple[int, ...]]:
    """The next message and its fields. Raises EOFError once the other end has closed."""
    head = _receive_exactly(connection, 5)
    if head[:4] != _MAGIC or head[4] not in _MESSAGE_CODES:
        raise ProtocolError
    fields = struct.Struct(_FIELDS.get(Message(head[4]), ""))
    return Message(head[4]), fields.unpack(_receive_exactly(connection, fields.size))


def some_bytes(connection: socket.socket, most: int) -> bytes:
    if not (data := connection.recv(min(most, 1 << 20))):
        raise EOFError
    return data


def _receive_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += some_bytes(connection, size - len(data))
    return data


def parse_address(address: str | int) -> tuple[str, int]:
    """The host and port of PORT, HOST or HOST:PORT. An IPv6 host is in brackets."""
    text = str(address)
    text = f":{text}" if text.isdecimal() else text
    found = re.fullmatch(r"(?:\[(.+)\]|([\w.-]*))(?::([0-9]{1,5}))?", text)
    if not text or not found or int(found[3] or 0) > 65_535 or text.startswith("-"):
        raise UsageError(f"{address!r} is not an address; write PORT or HOST:PORT")
    return found[1] or found[2] or LOOPBACK, int(found[3] or DEFAULT_PORT)


def spell_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
