"""What kodik serves inside a turn's network: the proxy, and listed ports of this machine."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kodik_cli.sandbox.hosts import Host, loopback_addresses
from kodik_cli.sandbox.network import listening_ports
from kodik_cli.sandbox.proxy import connect_to_any, relay, serve_request

_Handler = Callable[[socket.socket], None]
# The turn's own servers are reached directly.
_DIRECT = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
# Java reads none of the usual variables.
_JAVA_OPTIONS = ("MAVEN_OPTS", "GRADLE_OPTS")


class Gateway:
    def __init__(
        self, new_socket: Callable[[str], socket.socket], on_refused: Callable[[str], None]
    ) -> None:
        """`new_socket` makes one that can listen at an address where commands reach it."""
        self._new_socket = new_socket
        self._on_refused = on_refused
        self._hosts: tuple[Host, ...] = ()
        self._sockets: set[socket.socket] = set()
        self._forwarded: set[tuple[str, int]] = set()
        self.port = 0

    def allow(self, hosts: tuple[Host, ...]) -> None:
        """Have the proxy, at `port`, lead to these hosts."""
        self._hosts = hosts
        self.port = self.port or self._listen("127.0.0.1", 0, self._proxy)

    def variables(self, environment: dict[str, str]) -> dict[str, str]:
        url = f"http://127.0.0.1:{self.port}"
        common = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        common["no_proxy"] = ",".join(_DIRECT)
        schemes = ("http", "https")
        java = " ".join(f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={self.port}" for s in schemes)
        java += " -Daether.connector.http.useSystemProperties=true"
        return {
            **{name: f"{environment.get(name, '')} {java}".strip() for name in _JAVA_OPTIONS},
            **common,
            **{name.upper(): value for name, value in common.items()},
            "NODE_USE_ENV_PROXY": "1",
        }

    def forward(self, hosts: tuple[Host, ...]) -> None:
        """Put the listed servers of this machine at their usual addresses."""
        for host in hosts:
            if addresses := loopback_addresses(host.name):
                self._forward(addresses, {host.port} if host.port else listening_ports())

    def forwards(self, port: int) -> bool:
        return any(port == forwarded for _, forwarded in self._forwarded)

    def close(self) -> None:
        # Unlike closing, this wakes the thread that waits on the socket.
        for connection in self._sockets.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _proxy(self, client: socket.socket) -> None:
        serve_request(client, self._hosts, self._on_refused)

    def _forward(self, addresses: tuple[str, ...], ports: set[int]) -> None:
        wanted = {(address, port) for address in addresses for port in ports}
        for address, port in wanted - self._forwarded:
            # A server of the turn's own may have the port, or the kernel may lack IPv6.
            with suppress(OSError):
                self._listen(address, port, partial(_pass_on, addresses, port))
                self._forwarded.add((address, port))

    def _listen(self, address: str, port: int, handle: _Handler) -> int:
        with self._new_socket(address) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            listener.listen(socket.SOMAXCONN)
            self._start(listener.dup(), partial(self._accept, handle))
            return int(listener.getsockname()[1])

    def _accept(self, handle: _Handler, listener: socket.socket) -> None:
        while True:
            self._start(listener.accept()[0], handle)

    def _start(self, connection: socket.socket, handle: _Handler) -> None:
        def work() -> None:
            with suppress(OSError), connection:
                handle(connection)
            self._sockets.discard(connection)

        self._sockets.add(connection)
        threading.Thread(target=work, daemon=True).start()


def _pass_on(addresses: tuple[str, ...], port: int, client: socket.socket) -> None:
    with connect_to_any(addresses, port) as server:
        relay(client, server)
