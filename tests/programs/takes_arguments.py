"""Calls with all kinds of arguments. It fails if anything runs a hook of one of its objects."""

import asyncio
import collections
import contextlib
import enum
import sys

hooks_run = []


def hook(*arguments):
    hooks_run.append(arguments[0].__class__)
    raise RuntimeError


HOOKS = "repr str len iter getitem bool index int float format eq getattr bytes reduce"
hooks = {f"__{name}__": hook for name in HOOKS.split()}
hooks |= {"items": hook, "keys": hook, "value": property(hook)}


class Meta(type):
    __name__ = property(hook)
    __repr__ = __getattr__ = __instancecheck__ = __subclasscheck__ = hook


def rude(base, *arguments):
    return Meta(f"Rude{base.__name__}", (base,), hooks)(*arguments)


class Key:
    def __hash__(self):
        hooks_run.append(Key)
        return 1


class Password(str):
    pass


class RudeError(Exception):
    __str__ = __repr__ = hook
    args = property(hook)


Login = collections.namedtuple("Login", "user password")
Color = enum.IntEnum("Color", "red green")


def take(label, value):
    pass


def every_kind(first, /, second, *rest, only=4, **more):
    return first, second


def in_cells(number, items):
    number += 1
    items.append(3)
    return (lambda: number + len(items))()


def log_in(user, password, apiKey, db_passwd, author, tokenizer, **headers):
    return {"user": user, "access_token": password}


def new_token():
    return "hunter2"


def set_password(user_id, raw, *older, **options):
    pass


def check_password():
    return True


def factorial(n):
    return n * factorial(n - 1) if n > 1 else 1


def count(limit):
    yield from range(limit)
    return "done"


async def nap(seconds):
    await asyncio.sleep(seconds)
    return seconds + 1


async def ticks(limit):
    for tick in range(limit):
        yield tick


async def run_coroutines():
    await asyncio.gather(nap(0), nap(0.001))
    return [tick async for tick in ticks(1)]


def unstarted(size):
    yield size


def fail(how, exception=None):
    if how == "divide":
        return 1 / 0
    if how == "key":
        return {}[exception]
    if how == "open":
        return open("no such file")
    if how == "caught":
        with contextlib.suppress(ValueError):
            int("x")
        return "recovered"
    if how == "finally":
        try:
            raise ValueError("the first")
        finally:
            try:
                raise KeyError("the second")
            except KeyError:
                pass
    if how == "with":
        with contextlib.suppress(KeyError):
            raise TypeError
    raise exception


many = eval(compile(f"lambda {', '.join(f'p{n}' for n in range(300))}: None", __file__, "eval"))


def main():
    keyed = {Key(): 1, Key(): 2, 3: 4, None: 5, (6,): 7, b"k": 8}
    hooks_run.clear()
    loop = []
    loop += [loop] * 20
    emptied = set(range(100))
    emptied -= set(range(99))
    values = {
        "plain": [None, True, -7, 2**64, 1.5, 1e300, 'é€😀"\\\n\0', b"a\xff", (), {}],
        "odd": [float("nan"), float("inf"), float("-inf"), "\udc80", 10**5000, emptied],
        "opaque": [
            object(),
            rude(object),
            Meta("Class", (), {}),
            take,
            iter([1]),
            Password("hunter2"),
        ],
        "subclasses": [
            *(rude(type(v), v) for v in (1, 1.5, "a", b"b", [1], (2,), {3}, {"k": 4})),
            Color.green,
        ],
        "keys": keyed,
        "secrets": [
            Login("ann", "hunter2"),
            {"deep": {"X-API-Key": "hunter2", b"Cookie": "hunter2", "pwd": ["hunter2"]}},
            [(b"authorization", b"hunter2"), ("accept", "*")],
            dict.fromkeys(["userPwd", "DBPass", "basicAuth", "myJWT", "PassWord"], "hunter2"),
            dict.fromkeys(["bookAuthor", "numPasses", "BYPASS"], "plain"),
        ],
        "long text": "x" * 10**6,
        "long list": list(range(1000)),
        "deep": [[[[[1]]]]],
        "loop": loop,
        "wide": {str(n) * 300: {"\0" * 300: ["😀" * 300] * 30} for n in range(30)},
    }
    for label, value in values.items():
        take(label, value)
    every_kind(1, 2, 3, only=5, first=6)
    in_cells(1, [2])
    log_in("ann", "hunter2", "hunter2", "hunter2", "bob", "bpe", Authorization="hunter2", page=1)
    new_token()
    check_password()
    set_password(7, "hunter2", b"hunter2", again=["hunter2"], rounds=3)
    factorial(3)
    list(count(2))
    asyncio.run(run_coroutines())
    with contextlib.suppress(KeyError):
        unstarted(5).throw(KeyError("early"))
    many(*["y" * 100] * 300)
    for how in ("divide", "open", "caught", "finally", "with"):
        with contextlib.suppress(Exception):
            fail(how)
    with contextlib.suppress(KeyError):
        fail("key", "k")
    with contextlib.suppress(RudeError):
        fail("rude", RudeError("bad", {"token": "hunter2"}, rude(object)))
    assert hooks_run == [], hooks_run
    assert sys.gettrace() is None


main()
