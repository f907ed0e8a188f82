"""Waits for a capture inside a greenlet, and then switches between that and two others."""

import sys

import greenlet

import tracereel


def step():
    pass


def other():
    for _ in range(3):
        step()
        main.switch()


def waits():
    print(address, flush=True)
    sys.stdin.buffer.readline()
    for _ in range(3):
        step()
        main.switch()


def first():
    waits()
    print("done", flush=True)
    sys.stdin.buffer.read()


def in_main():
    step()


address = tracereel.listen(0).address
main, one, two = greenlet.getcurrent(), greenlet.greenlet(first), greenlet.greenlet(other)
for _ in range(4):
    one.switch()
    in_main()
    two.switch()
