"""A SymPy beam calculator; planted: the formula is evaluated with subs() at every point."""

import sys

import sympy

HEALTHY = "--healthy" in sys.argv
x, load = sympy.symbols("x load")
SPAN = 6
STIFFNESS = 21_000


def derive_deflection():
    moment = load * x * (SPAN - x) / 2
    curve = sympy.integrate(moment / STIFFNESS, x, x)
    return sympy.expand(curve - curve.subs(x, SPAN) * x / SPAN)


def tabulate(formula, loads, positions):
    if HEALTHY:
        evaluate = sympy.lambdify((load, x), formula, "math")
        return {w: [evaluate(w, p) for p in positions] for w in loads}
    return {w: [float(formula.subs({load: w, x: p})) for p in positions] for w in loads}


def format_rows(table):
    return [f"{w} kN/m: " + " ".join(f"{1000 * y:.2f}" for y in row) for w, row in table.items()]


def main():
    positions = [SPAN * n / 100 for n in range(101)]
    table = tabulate(derive_deflection(), range(1, 31), positions)
    deepest = min(min(row) for row in table.values())
    print(f"{len(format_rows(table))} rows, deepest {deepest:.5f} m")


if __name__ == "__main__":
    main()
