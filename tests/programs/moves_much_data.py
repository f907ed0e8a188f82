"""Makes large calls that only a signal would cut short, and prints those that went wrong."""

import os
import signal
import socket
import sys
import tempfile
import threading
import time
import zlib

DATA = os.urandom(1 << 22)
PIECES = [DATA[: 1 << 20], b"", DATA[1 << 20 :]]
SECONDS = float(sys.argv[1])


def repeat():
    end = time.monotonic() + SECONDS
    yield
    while time.monotonic() < end:
        yield


def check(name, count):
    if count != len(DATA):
        print(name, count)


def check_sending(name, ends, send, receive=lambda end: os.read(end, 1 << 16)):
    reading, writing = ends
    received = sent = 0

    def read():
        nonlocal received
        while data := receive(reading):
            received = zlib.crc32(data, received)
            # These are ignored, but wake a traced thread.
            os.kill(os.getpid(), signal.SIGWINCH)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGCONT)
        os.close(reading)

    reader = threading.Thread(target=read)
    reader.start()
    for _ in repeat():
        check(name, send(writing))
        sent = zlib.crc32(DATA, sent)
    os.close(writing)
    reader.join()
    if sent != received:
        print(name, "sent other bytes")


def sockets():
    return [end.detach() for end in socket.socketpair()]


def on_socket(method, *arguments):
    def call(end):
        with socket.socket(fileno=os.dup(end)) as wrapped:
            return getattr(wrapped, method)(*arguments)

    return call


def receive_all(end):
    data = on_socket("recv", len(DATA), socket.MSG_WAITALL)(end)
    check("recv", len(data or DATA))
    return data


check_sending("write", os.pipe(), lambda end: os.write(end, DATA))
check_sending("writev", os.pipe(), lambda end: os.writev(end, PIECES))
check_sending("send", sockets(), on_socket("send", DATA), receive_all)
check_sending("sendmsg", sockets(), on_socket("sendmsg", PIECES))
with tempfile.TemporaryFile() as file:
    file.write(DATA)
    file.flush()
    check_sending("sendfile", sockets(), lambda end: os.sendfile(end, file.fileno(), 0, len(DATA)))
with open("/dev/urandom", "rb", buffering=0) as device:
    for _ in repeat():
        check("read", len(device.read(len(DATA))))
        check("getrandom", len(os.getrandom(len(DATA))))
