import contextlib


def three():
    yield from (1, 2, 3)


def never_started():
    yield


def catches():
    while True:
        with contextlib.suppress(ValueError):
            yield


class Pause:
    def __await__(self):
        yield


async def pauses_twice():
    await Pause()
    await Pause()


def raises(depth):
    if depth:
        raises(depth - 1)
    raise KeyError


def after():
    pass


list(three())
unused = never_started()
catcher = catches()
next(catcher)
catcher.throw(ValueError)
list(pauses_twice().__await__())
with contextlib.suppress(KeyError):
    raises(4)
after()
