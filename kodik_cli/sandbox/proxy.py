"""The proxy through which sandboxed commands reach listed hosts, and no others."""

import base64
import ipaddress
import re
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

from kodik_cli.sandbox.hosts import Host, is_listed, loopback_addresses, normal_name

_MAX_HEAD_BYTES = 64 * 1024
_CONNECT_SECONDS = 30
_REQUEST = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_NAME = re.compile(r"[a-z0-9_.:-]{1,253}")
# Host is written anew, so that it names the server that was checked.
_NOT_PASSED_ON = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class _RefusedError(Exception):
    """Its arguments are an HTTP status and an explanation."""


def serve_request(
    client: socket.socket, hosts: Sequence[Host], on_refused: Callable[[str], None]
) -> None:
    """Serve one CONNECT or plain HTTP request, to its end."""
    try:
        lines, rest = _read_head(client)
        method, url, version, target = _parse(lines[0])
        if not is_listed(hosts, *target):
            on_refused(str(target))
            raise _RefusedError(f"403 Sandbox refuses {target}", f"{target} is not an allowed host")
        upstream = _upstream(target, "https" if method == "CONNECT" else "http")
        server = _dial(target, upstream, hosts)
    except _RefusedError as refusal:
        body = f"kodik's sandbox: {refusal.args[1]}.\n".encode()
        headers = ["Content-Type: text/plain", f"Content-Length: {len(body)}", "Connection: close"]
        client.sendall(_head([f"HTTP/1.1 {refusal.args[0]}", *headers]) + body)
        return
    with server:
        if method != "CONNECT":
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            authority = str(Host(target.name, url.port))
            first = f"{method} {f'http://{authority}' if upstream else ''}{path} {version}"
            kept = [line for line in lines[1:] if line.split(":")[0].lower() not in _NOT_PASSED_ON]
            own = [f"Host: {authority}", "Connection: close", *_credentials(upstream)]
            server.sendall(_head([first, *own, *kept]))
        elif upstream:
            first = f"CONNECT {target} {version}"
            server.sendall(_head([first, f"Host: {target}", *_credentials(upstream)]))
        else:
            client.sendall(_head(["HTTP/1.1 200 Connection established"]))
        if upstream and method != "CONNECT":
            # The next proxy would take a further request on this connection to any host.
            _send_body(client, server, lines, rest)
            _copy(server, client)
        else:
            server.sendall(rest)
            relay(client, server)


def connect_to_any(addresses: Sequence[str], port: int | None) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port or 0), _CONNECT_SECONDS)
    return socket.create_connection((addresses[-1], port or 0), _CONNECT_SECONDS)


def relay(client: socket.socket, server: socket.socket) -> None:
    for end in (client, server):
        end.settimeout(None)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
    answers.start()
    _copy(client, server)
    answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(256 * 1024):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _send_body(client: socket.socket, server: socket.socket, lines: list[str], data: bytes) -> None:
    length = re.search(r"(?im)^content-length: *([0-9]{1,18}) *$", "\n".join(lines))
    left = int(length[1]) if length else 0
    server.settimeout(None)
    while left > 0 and (data := data or client.recv(256 * 1024)):
        server.sendall(data[:left])
        left, data = left - len(data), b""


def _read_head(client: socket.socket) -> tuple[list[str], bytes]:
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > _MAX_HEAD_BYTES or not (more := client.recv(_MAX_HEAD_BYTES)):
            raise _RefusedError("400 Bad Request", "the request's head is cut off or too long")
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    return re.split(r"\r?\n", head.decode("latin-1")), rest


def _head(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _parse(line: str) -> tuple[str, SplitResult, str, Host]:
    if request := _REQUEST.fullmatch(line):
        method, address, version = request.groups()
        with suppress(ValueError):
            url = urlsplit(f"http://{address}" if method == "CONNECT" else address)
            name = normal_name(url.hostname or "")
            if url.scheme == "http" and _NAME.fullmatch(name):
                return method, url, version, Host(name, url.port or 80)
    raise _RefusedError("400 Bad Request", "the proxy takes CONNECT, or a whole http:// address")


def _upstream(target: Host, scheme: str) -> SplitResult | None:
    """Return the proxy that the user's own programs would go through."""
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(scheme)
    if not proxy or loopback_addresses(target.name) or proxy_bypass(str(target)):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _credentials(upstream: SplitResult | None) -> list[str]:
    if not upstream or not upstream.username:
        return []
    pair = unquote(f"{upstream.username}:{upstream.password or ''}")
    return [f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}"]


def _dial(target: Host, upstream: SplitResult | None, hosts: Sequence[Host]) -> socket.socket:
    try:
        if upstream is None:
            return connect_to_any(_addresses(target, hosts), target.port)
        if upstream.scheme != "http":
            raise OSError(f"your own proxy speaks {upstream.scheme}, and only http can be used")
        return connect_to_any([upstream.hostname or ""], upstream.port or 80)
    except (OSError, ValueError) as error:
        raise _RefusedError("502 Bad Gateway", f"{target} cannot be reached: {error}") from None


def _addresses(target: Host, hosts: Sequence[Host]) -> Sequence[str]:
    """Resolve the name once, and refuse one that its owner has pointed at this machine."""
    if own := loopback_addresses(target.name):
        return own
    found = [str(entry[4][0]) for entry in socket.getaddrinfo(*target, type=socket.SOCK_STREAM)]
    if usable := [one for one in found if not _is_local(one) or is_listed(hosts, one, target.port)]:
        return usable
    reason = f"{target} leads to {found[0]}, a local address that is not itself an allowed host"
    raise _RefusedError(f"403 Sandbox refuses {target}", reason)


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified
