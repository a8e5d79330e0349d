"""The hosts that `--allow-host` lists."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from kodik_cli.errors import UsageError

REGISTRIES = "registries"
_ENTRY = re.compile(r"(?P<name>\[[^\]]+\]|[^:]+)(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]+")
_LOCALHOST = ("localhost", "127.0.0.1", "::1")


class Host(NamedTuple):
    # A name, `*.` and a domain, or an address.
    name: str
    # None stands for every port.
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    def covers(self, name: str, port: int | None) -> bool:
        if self.port not in (None, port):
            return False
        if self.name == "*":
            return True
        if self.name.startswith("*."):
            return name.endswith(self.name[1:]) and not _address(name)
        return name == self.name or (name in _LOCALHOST and self.name in _LOCALHOST)


EVERY_HOST = Host("*")


def parse_host(text: str) -> Host:
    """Read `HOST[:PORT]`. The word `registries` passes as a name."""
    entry = text.strip()
    if address := _address(entry):
        return Host(address)
    if match := _ENTRY.fullmatch(entry):
        name, port = normal_name(match["name"]), int(match["port"]) if match["port"] else None
        if (_address(name) or _NAME.fullmatch(name)) and (port is None or 0 < port < 65536):
            return Host(name, port)
    raise UsageError(
        f"{text!r} is not a host. Write HOST or HOST:PORT with no scheme or path, as in "
        f"example.com, *.example.com or localhost:5432, or the word {REGISTRIES}."
    )


def expand_hosts(entries: Iterable[str]) -> tuple[Host, ...]:
    hosts = [parse_host(entry) for entry in entries]
    if Host(REGISTRIES) in hosts:
        from kodik_cli.sandbox.registries import registry_hosts

        hosts = [*(host for host in hosts if host != Host(REGISTRIES)), *registry_hosts()]
    return tuple(dict.fromkeys(hosts))


def is_listed(hosts: Iterable[Host], name: str, port: int | None) -> bool:
    return any(host.covers(normal_name(name), port) for host in hosts)


def normal_name(name: str) -> str:
    name = name.strip("[]").lower().removesuffix(".")
    with suppress(UnicodeError):
        name = name if name.isascii() else name.encode("idna").decode()
    return _address(name) or name


def loopback_addresses(name: str) -> tuple[str, ...]:
    """Where a name for this machine leads. Empty for any other."""
    if name in _LOCALHOST:
        return _LOCALHOST[1:]
    return (name,) if _address(name) and ipaddress.ip_address(name).is_loopback else ()


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return ""
