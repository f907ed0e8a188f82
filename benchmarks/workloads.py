"""The programs that are measured. `python workloads.py NAME SIZE` runs one."""

import sys
import sysconfig
from pathlib import Path


def fib(size):
    """2 * F(size + 1) - 1 calls that do next to nothing: the worst case for a tracer."""

    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    return lambda: fib(size)


def pygments(size):
    """Highlight argparse.py `size` times."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    source = (Path(sysconfig.get_path("stdlib")) / "argparse.py").read_text(encoding="utf-8")
    return lambda: [highlight(source, PythonLexer(), HtmlFormatter()) for _ in range(size)]


def sympy(size):
    """Integrate, expand and simplify `size` times, each from an empty cache."""
    import sympy as s
    from sympy.core.cache import clear_cache

    x, y = s.symbols("x y")

    def run():
        for _ in range(size):
            clear_cache()
            s.integrate(x**2 * s.exp(x) * s.sin(x), x)
            s.simplify(s.expand((x + y + 1) ** 6) / (x + y + 1))

    return run


WORKLOADS = {"fib": fib, "pygments": pygments, "sympy": sympy}

if __name__ == "__main__":
    WORKLOADS[sys.argv[1]](int(sys.argv[2]))()
