"""The text columns of requests and HTTP calls, from what the probe read. They hold no secret."""

import functools
import re

_LONGEST_TEXT = 1000
_LONGEST_WORD = 255  # a method, a scheme or a host
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_QUERY_OR_FRAGMENT = re.compile(r"[?#].*", re.DOTALL)
_WHOLE_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]*)://(?P<authority>[^/]*)(?P<path>.*)", re.DOTALL
)
_HOST_AND_PORT = re.compile(r"(?P<host>\[[^]]*\]|[^:]*):(?P<port>[0-9]{1,5})")
_IPV6_ADDRESS = re.compile(r"[0-9a-fA-F:.]*:[0-9a-fA-F:.]*:[0-9a-fA-F:.]*(%.*)?")


def request_columns(method: str, path: str, script_name: str | None) -> tuple[str, str, str]:
    """`text`, `method` and `path`. `script_name` is None unless the request came through WSGI."""
    if script_name is not None:
        path = _from_wsgi(script_name + path)
    if "://" in path:  # A client may send a whole URL, as it would to a proxy.
        path = _without_authority(path)
    method, path = method[:_LONGEST_WORD], path[:_LONGEST_TEXT] or "/"
    return f"{method} {path}", method, path


@functools.lru_cache(1024)
def route_columns(method: str, mount: str | None, route: str | None) -> tuple[str, str | None]:
    """`name` and `route`."""
    if route is None:
        return f"{method} (no route)", None
    route = route.removeprefix("^")
    if not route.startswith("/") and (route or not mount):  # Django's routes have no first slash.
        route = f"/{route}"
    route = ((mount or "") + route)[:_LONGEST_TEXT]
    return f"{method} {route}", route


def http_call_columns(
    method: str, scheme: str, authority: str, port: int, target: str
) -> tuple[str, str]:
    """`name` and `text`. `port` is 0 if it is in `authority`, or is the scheme's default."""
    path = _QUERY_OR_FRAGMENT.sub("", target)
    if url := _WHOLE_URL.fullmatch(path):  # The call goes through a proxy.
        scheme, authority, path, port = url["scheme"], url["authority"], url["path"], 0
    if not path.startswith("/"):
        path = "" if path else "/"  # CONNECT and OPTIONS have something else in its place.
    host, given_port = _split_authority(authority)
    port = port or given_port or _DEFAULT_PORTS.get(scheme, 0)
    method, address = method[:_LONGEST_WORD], f"{host}:{port}" if port else host
    url_text = f"{scheme[:_LONGEST_WORD]}://{address}{path[:_LONGEST_TEXT]}"
    return f"{method} {address}", f"{method} {url_text}"


def _split_authority(authority: str) -> tuple[str, int]:
    """The host and the port, or 0, without the user and the password."""
    host = authority.rpartition("@")[2]
    if _IPV6_ADDRESS.fullmatch(host):
        return f"[{host[:_LONGEST_WORD]}]", 0
    if parts := _HOST_AND_PORT.fullmatch(host):
        return parts["host"][:_LONGEST_WORD], int(parts["port"])
    # Whatever else follows a colon may be the start of a password.
    return (host if host.endswith("]") else host.partition(":")[0])[:_LONGEST_WORD], 0


def _without_authority(path: str) -> str:
    url = _WHOLE_URL.fullmatch(path)
    return url["path"] if url else path


def _from_wsgi(path: str) -> str:
    """WSGI gives a path's bytes as Latin-1."""
    if path.isascii():
        return path
    try:
        return path.encode("latin-1").decode()
    except UnicodeError:
        return path
