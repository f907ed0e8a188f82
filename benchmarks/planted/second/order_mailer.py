"""Order e-mail renderer; planted: a module parses every locale's YAML when it is imported."""

import importlib
import sys
import tempfile
from pathlib import Path

import jinja2

HEALTHY = "--healthy" in sys.argv
TRANSLATIONS = """
from pathlib import Path

import yaml

FOLDER = Path(__file__).parent
CATALOGS = {}


def catalog_for(locale):
    if locale not in CATALOGS:
        CATALOGS[locale] = yaml.safe_load((FOLDER / f"{locale}.yaml").read_text())
    return CATALOGS[locale]
"""
PRELOAD = """

LOCALES = {file.stem: catalog_for(file.stem)["message_0"] for file in FOLDER.glob("*.yaml")}
"""
MESSAGES = """
from mail_translations import catalog_for


def render_receipt(template, locale, order):
    return template.render(text=catalog_for(locale), order=order)
"""
RECEIPT = """{{ text.message_1 }} #{{ order.id }}
{% for line in order.lines %}{{ text.message_2 }}: {{ "%.2f" | format(line) }}
{% endfor %}{{ text.message_3 }}: {{ order.lines | sum | round(2) }}"""


def install_package(folder):
    catalog = "".join(f"message_{n}: Text number {n} for the customer\n" for n in range(300))
    for number in range(60):
        (folder / f"locale{number}.yaml").write_text(catalog)
    (folder / "mail_translations.py").write_text(TRANSLATIONS + ("" if HEALTHY else PRELOAD))
    (folder / "mail_messages.py").write_text(MESSAGES)
    sys.path.insert(0, str(folder))


def main():
    with tempfile.TemporaryDirectory() as folder:
        install_package(Path(folder))
        messages = importlib.import_module("mail_messages")
        template = jinja2.Template(RECEIPT)
        messages.catalog_for("locale0")
        orders = [{"id": n, "lines": [4.5 * k for k in range(12)]} for n in range(1000)]
        receipts = [messages.render_receipt(template, "locale0", order) for order in orders]
    print("characters:", sum(map(len, receipts)))


if __name__ == "__main__":
    main()
