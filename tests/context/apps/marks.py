"""Lets a program say whose work it is doing, so that a test can compare."""

import tracereel

SECRET = "hunter2"


def mark(path):
    tracereel.message(path)
    return path
