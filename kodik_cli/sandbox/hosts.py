"""The hosts that `--allow-host` lists."""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from kodik_cli.errors import UsageError
from kodik_cli.sandbox.stores import CARGO, go_settings
from kodik_cli.sandbox.tool_settings import located

REGISTRIES = "registries"
_ENTRY = re.compile(r"(?P<name>\[[^\]]+\]|[^:]+)(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]+")
_LOCALHOST = ("localhost", "127.0.0.1", "::1")

_URL = re.compile(r"https?://[^\s,|'\"<>]+")
# The public registries keep their files, or their checksums, on a second host.
_COMPANIONS = {
    "pypi.org": ("files.pythonhosted.org",),
    "registry.npmjs.org": ("registry.yarnpkg.com",),
    "index.crates.io": ("static.crates.io", "crates.io"),
    "proxy.golang.org": ("sum.golang.org",),
    "repo.maven.apache.org": ("repo1.maven.org", "plugins.gradle.org"),
    "plugins.gradle.org": ("plugins-artifacts.gradle.org",),
}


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
    """Return where a name for this machine leads, or nothing for any other name."""
    if name in _LOCALHOST:
        return _LOCALHOST[1:]
    return (name,) if _address(name) and ipaddress.ip_address(name).is_loopback else ()


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return ""


def registry_hosts() -> list[Host]:
    """Return the hosts that the user's own tools are set to. A cloned repository has no say."""
    hosts: list[Host] = []
    for url in _URL.findall(" ".join([*_pip(), *_uv(), *_npm(), *_cargo(), *_go(), *_maven()])):
        with suppress(ValueError):
            parts = urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            if parts.hostname and "*" not in parts.hostname:
                hosts.append(Host(normal_name(parts.hostname), port))
    for host in hosts:
        hosts += (Host(name, 443) for name in _COMPANIONS.get(host.name, ()))
    return hosts


def _pip() -> Iterator[str]:
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    folders = [*shared, "~/Library/Application Support", located("~/.config")]
    files = ["/etc/pip.conf", "~/.pip/pip.conf", *(f"{folder}/pip/pip.conf" for folder in folders)]
    text = _read(*files, os.environ.get("PIP_CONFIG_FILE", ""))
    main = _variables("PIP_INDEX_URL") or _values(text, "index[-_]url")[-1:]
    yield from main or ["https://pypi.org"]
    yield from _variables("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
    yield from _values(text, "extra[-_]index[-_]url|find[-_]links")


def _uv() -> Iterator[str]:
    yield from _variables("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
    text = _read("/etc/uv/uv.toml", located("~/.config/uv/uv.toml"))
    yield from _values(text, "url|index|(?:extra-)?index-url")


def _npm() -> Iterator[str]:
    own = located("~/.config/pnpm/rc"), located("~/.npmrc", "npm_config_userconfig")
    text = _read("/etc/npmrc", "/usr/local/etc/npmrc", *own)
    main = _variables("npm_config_registry", "NPM_CONFIG_REGISTRY")
    yield from main or _values(text, "registry")[-1:] or ["https://registry.npmjs.org"]
    yield from _values(text, r"@[^\s=]+:registry")


def _cargo() -> Iterator[str]:
    text = _read(CARGO.users("config"), CARGO.users("config.toml"))
    yield from _values(text, "index|registry")
    yield from _variables(*filter(re.compile(r"CARGO_REGISTRIES_\w+_INDEX").fullmatch, os.environ))
    if not _values(text, "replace-with"):
        yield "https://index.crates.io"


def _go() -> Iterator[str]:
    text = _read(go_settings())
    yield from _variables("GOPROXY") or _values(text, "GOPROXY") or ["https://proxy.golang.org"]


def _maven() -> Iterator[str]:
    text = re.sub(r"(?s)<!--.*?-->", "", _read("~/.m2/settings.xml"))
    yield from re.findall(r"<url>([^<]*)", text)
    if not re.search(r"<mirrorOf>[^<]*(\*|central)", text):
        yield "https://repo.maven.apache.org"


def _values(text: str, key: str) -> list[str]:
    """Return what follows each `key =` in INI or TOML, where a list goes on, indented."""
    text = re.sub(r"(?m)(^|[ \t])[#;].*", "", text)
    return re.findall(rf"(?im)^[ \t]*(?:{key})[ \t]*[=:](.*(?:\n[ \t]+(?![\w-]+[ \t]*=).*)*)", text)


def _variables(*names: str) -> list[str]:
    return [os.environ[name] for name in names if os.environ.get(name)]


def _read(*paths: str | Path) -> str:
    texts = []
    for path in filter(None, paths):
        with suppress(OSError):
            texts.append(Path(os.path.expanduser(path)).read_text("utf-8-sig", "replace"))
    return "\n".join(texts)
