"""Making one HTML file of the page's modules, its styles and its data.

An import map gives each module a data URL, so there is nothing to build and nothing to fetch.
"""

import base64
import functools
import hashlib
import html
import json
import re
from importlib import resources
from typing import Any

_IMPORT = re.compile(r'(\bfrom\s+)"\./([\w-]+\.js)"')
_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="{icon}">
<style>{styles}</style>
<script type="importmap">{imports}</script>
<script type="application/json" id="data">{data}</script>
<script type="module">{start}</script>
<body><noscript>This page needs JavaScript.</noscript></body>
</html>
"""


@functools.cache
def viewer_page() -> str:
    return page("viewer", "tracereel", None, is_served=True)


def page(entry: str, title: str, data: Any, is_served: bool = False) -> str:
    """The HTML that runs the module `entry` on `data`. Its policy lets nothing else run or load."""
    sheets = ("base", "timeline", "panels", "viewer" if is_served else "report")
    styles = "".join(_read_file(f"{name}.css") for name in sheets)
    imports, start = json.dumps({"imports": _modules(f"{entry}.js")}), f'import "{entry}.js";'
    policy = (
        f"default-src 'none'; script-src data: {_hash(imports)} {_hash(start)};"
        f" style-src {_hash(styles)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    if is_served:
        policy += "; connect-src 'self'"
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return _TEMPLATE.format(
        policy=policy,
        title=html.escape(title.encode(errors="backslashreplace").decode()),
        icon=_data_url("image/svg+xml", _read_file("icon.svg")),
        styles=styles,
        imports=imports,
        data=text.replace("<", "\\u003c"),
        start=start,
    )


def _modules(entry: str) -> dict[str, str]:
    """A data URL for this module and for each that it imports, however indirectly."""
    urls, waiting = {}, [entry]
    while waiting:
        if (name := waiting.pop()) not in urls:
            source = _read_file(name)
            waiting += [imported for _, imported in _IMPORT.findall(source)]
            # A module at a data URL has no folder to be relative to.
            source = _IMPORT.sub(r'\1"\2"', source) + f"//# sourceURL={name}"
            urls[name] = _data_url("text/javascript", source)
    return urls


def _read_file(name: str) -> str:
    return resources.files("tracereel._viewer").joinpath("page", name).read_text("utf-8")


def _data_url(kind: str, text: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(text.encode()).decode()}"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
