"""Jinja2 cost sheets on a thread pool; planted: one product re-costs shared parts recursively."""

import sys
from concurrent.futures import ThreadPoolExecutor

from jinja2 import Template

HEALTHY = "--healthy" in sys.argv
SHEET = Template(
    "<h1>{{ name }}</h1><p>Cost: {{ '%.2f' % cost }}</p><table>"
    "{% for n in batches %}<tr><td>{{ n }}</td><td>{{ '%.2f' % (n * cost) }}</td></tr>"
    "{% endfor %}</table>",
    autoescape=True,
)


def load_parts():
    parts = {"module-0": (0.02, []), "module-1": (0.03, [])}
    for level in range(2, 34):
        parts[f"module-{level}"] = (0.01, [f"module-{level - 1}", f"module-{level - 2}"])
    for number in range(600):
        level = 33 if number == 371 else 3 + number % 3
        parts[f"product-{number}"] = (5.0, [f"module-{level}", "module-2"])
    return parts


def rolled_up_cost(parts, name, known):
    if name in known:
        return known[name]
    cost, components = parts[name]
    for component in components:
        cost += rolled_up_cost(parts, component, known)
    if HEALTHY:
        known[name] = cost
    return cost


def render_sheet(name, cost):
    return SHEET.render(name=name, cost=cost, batches=range(5, 1500, 5))


def build_sheet(parts, name):
    negotiated = {"module-0": 0.015}
    return render_sheet(name, rolled_up_cost(parts, name, negotiated))


def main():
    parts = load_parts()
    products = [name for name in parts if name.startswith("product")]
    with ThreadPoolExecutor(max_workers=2) as pool:
        jobs = [pool.submit(build_sheet, parts, name) for name in products]
        size = sum(len(job.result()) for job in jobs)
    print(f"{len(products)} sheets, {size} bytes")


if __name__ == "__main__":
    main()
