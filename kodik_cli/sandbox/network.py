"""The network of a turn's commands, when they are not given the machine's."""

import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.sandbox.lookups import NameServer
from kodik_cli.sandbox.namespace import Namespace

if TYPE_CHECKING:
    from kodik_cli.sandbox.gateway import Gateway
    from kodik_cli.sandbox.hosts import Host

_LISTENING = "0A"


class PrivateNetwork:
    def __init__(self, namespace: Namespace, on_refused: Callable[[str], None]) -> None:
        self.namespace = namespace
        self._on_refused = on_refused
        self._hosts: tuple[Host, ...] = ()
        self._gateway: Gateway | None = None
        self._names = NameServer(namespace, self._note_lookup)

    def allow(self, hosts: "tuple[Host, ...]", environment: dict[str, str]) -> dict[str, str]:
        """The variables to add for a command that may reach these hosts.

        With none there is no proxy, since its variables upset libraries that mock HTTP in tests.
        """
        self._hosts = hosts
        if hosts and self._gateway is None:
            from kodik_cli.sandbox.gateway import Gateway

            self._gateway = Gateway(self.namespace.new_socket, self._on_refused)
        # With no domains to search, a name is looked up only as it was written.
        variables = {"LOCALDOMAIN": ""}
        if self._gateway:
            self._gateway.forward(hosts)
            self._gateway.allow(hosts)
            variables |= self._gateway.variables(environment)
        return variables

    def connect(self, port: int) -> socket.socket | None:
        if self._gateway and self._gateway.forwards(port):
            return None
        return self.namespace.connect(port)

    def close(self) -> None:
        self._names.close()
        if self._gateway:
            self._gateway.close()
        self.namespace.close()

    def _note_lookup(self, name: str) -> None:
        if not any(host.covers(name, host.port) for host in self._hosts):
            self._on_refused(name)


def listening_ports() -> set[int]:
    """The TCP ports at which something listens on the machine's own network."""
    return {port for _, port, _ in listening_sockets("self")}


def listening_sockets(pid: int | str) -> Iterator[tuple[str, int, str]]:
    """The address, port and inode of each on a process's network, as /proc prints them."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(f"/proc/{pid}/net", table).read_text().splitlines())
            yield from ((r[1][:-5], int(r[1][-4:], 16), r[9]) for r in rows if r[3] == _LISTENING)
