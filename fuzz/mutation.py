"""Mutations that keep most of an input's structure. libFuzzer's own mostly break it."""

import random
import re

import atheris
from targets import SEPARATOR
from uses import USES

_NUMBERS = [
    sign * (2**bits + step)
    for bits in (0, 1, 3, 6, 7, 8, 15, 16, 20, 24, 30, 31, 32, 48, 53, 61, 62, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, 1, -1)
]
_VALUES = [
    *b'null true [] {} "" [null] [[1,2]] {"a":1} 0.5 1e308 1e999 NaN "\\ud800" "\\u0000"'.split(),
    *(b'"\xff"', b'"x"', b"9" * 400, b"9" * 5000, b"[" * 150 + b"]" * 150),
    b"[" * 1100 + b"]" * 1100,
]
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.){0,300}+"|-?[\d.]+|\w+')
_GROUP = re.compile(rb"\[[^][]*+\]|\{[^{}]*+\}|(?<![^\n;{}])[^\n;{}]*+[\n;]")
_NOT_TEXT = re.compile(rb"[\0-\x08]")


def mutate(data, most_bytes, seed):
    random.seed(seed)
    use, pieces = data[:1] or b"-", data[1:].split(SEPARATOR)
    if random.random() < 0.7:
        use = random.choice([*USES]) if random.random() < 0.4 else b"-"
    for _ in range(random.choice([1, 1, 1, 3])):
        (index,) = random.choices(range(len(pieces)), [1 + len(piece) ** 0.5 for piece in pieces])
        if len(pieces) > 2 and random.random() < 0.05:
            pieces[index : index + 2] = pieces[index : index + 2] * random.choice([0, 2]) or [b""]
        else:
            pieces[index] = _mutated(pieces[index])
    return (use + SEPARATOR.join(pieces))[:most_bytes]


def _mutated(piece):
    if not piece or random.random() < 0.15:
        return atheris.Mutate(piece, len(piece) + 64)
    if random.random() < 0.05:
        return piece[: random.randrange(len(piece))]
    if random.random() < 0.02:  # It shows what recurses, or takes quadratic time.
        at = random.randrange(len(piece))
        return piece[:at] + piece[at : at + random.choice([1, 2, 3, 8])] * 3000 + piece[at:]
    if not _NOT_TEXT.search(piece):
        return _mutated_text(piece)
    if piece.startswith(b"\n") and (fields := _protobuf_fields(piece)):
        return _mutated_protobuf(piece, fields)
    size = random.choice([1, 1, 2, 4, 8])
    # Near a byte that is not zero, since padding and empty lists teach little.
    at = max(
        random.choices(range(len(piece)), k=3), key=lambda at: any(piece[max(0, at - 7) : at + 1])
    )
    if random.random() < 0.5:
        at -= at % size
    number = _near(int.from_bytes(piece[at : at + size], "little")) % 256**size
    return piece[:at] + number.to_bytes(size, "little") + piece[at + size :]


def _near(number):
    return random.choice([random.choice(_NUMBERS), number + random.randint(-4, 4)])


def _mutated_text(text):
    pattern = _GROUP if random.random() < 0.25 else _TOKEN
    if not (found := list(pattern.finditer(text))):
        return text
    old = random.choice(found)
    if text[old.end() :].startswith(b":"):  # A key is less interesting than its value.
        old = random.choice(found)
    choices = [random.choice(found)[0], random.choice(_VALUES)]
    if pattern is _GROUP:
        choices += [b"", old[0] * 2, old[0] + b"," + old[0]]
    elif re.fullmatch(rb"-?[\d.]{1,30}", old[0]):
        choices += [b"%d" % _near(int(b"0" + re.sub(rb"\D", b"", old[0])))] * 4
    return text[: old.start()] + random.choice(choices) + text[old.end() :]


def _varint_at(data, at):
    digits = re.match(rb"[\x80-\xff]{0,9}[\0-\x7f]|", data[at : at + 10])[0]
    number = sum((digit & 127) << 7 * index for index, digit in enumerate(digits))
    return number, at + (len(digits) or len(data) + 1)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _protobuf_fields(data):
    """Each field's tag, start, content and end, or none if the data is no message."""
    fields, at = [], 0
    while at < len(data):
        tag, content = _varint_at(data, at)
        number, end = _varint_at(data, content)
        if tag & 7 == 2:
            content, end = end, end + number
        elif tag & 7:
            end = content + {1: 8, 5: 4}.get(tag & 7, len(data))
        fields.append((tag, at, content, at := end))
    return fields if at == len(data) else []


def _mutated_protobuf(data, fields):
    tag, start, content, end = random.choice(fields)
    value = data[content:end]
    if random.random() < 0.1:
        return data[:start] + data[start:end] * random.choice([0, 2]) + data[end:]
    if random.random() < 0.1:
        tag = tag & 7 | random.randrange(1, 64) << 3
    elif tag & 7 == 0:
        value = _varint(_near(_varint_at(value, 0)[0]) % 2**64)
    elif tag & 7 != 2:
        value = random.randbytes(len(value))
    else:
        inner = _protobuf_fields(value)
        value = _mutated_protobuf(value, inner) if inner else _mutated(value)
    length = _varint(len(value)) if tag & 7 == 2 else b""
    return data[:start] + _varint(tag) + length + value + data[end:]
