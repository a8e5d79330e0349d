"""The network that a turn's commands share, with the name server and the proxy inside it."""

import fcntl
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from kodik_cli.git import text_of
from kodik_cli.sandbox.hosts import Host, loopback_addresses
from kodik_cli.sandbox.proxy import connect_to_any, relay, serve_request

_HOLDER = os.path.join(os.path.dirname(__file__), "network_holder.py")

_SET_ADDRESS, _SET_MASK = 0x8916, 0x891C
_NO_SUCH_NAME = b"\x81\x83\0\1\0\0\0\0\0\0"
_HEADER_BYTES = 12
_ADDRESS_TYPES = (b"\0\x01", b"\0\x1c")

_LISTENING = "0A"

_Handler = Callable[[socket.socket], None]


class Gateway:
    """It runs the proxy, and serves each connection in a thread until it is closed."""

    def __init__(self, on_refused: Callable[[str], None]) -> None:
        self.port = 0
        self._on_refused = on_refused
        self._hosts: tuple[Host, ...] = ()
        self._sockets: set[socket.socket] = set()

    def allow(self, hosts: tuple[Host, ...]) -> None:
        """Have the proxy, at `port`, lead to these hosts."""
        self._hosts = hosts
        self.port = self.port or self._listen(
            "127.0.0.1", 0, lambda client: serve_request(client, self._hosts, self._on_refused)
        )

    def close(self) -> None:
        # Unlike closing, this wakes the thread that waits on the socket.
        for connection in self._sockets.copy():
            self._sockets.discard(connection)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _new_socket(self, address: str) -> socket.socket:
        return socket.socket()

    def _listen(self, address: str, port: int, handle: _Handler) -> int:
        def accept(listener: socket.socket) -> None:
            while True:
                self._start(listener.accept()[0], handle)

        with self._new_socket(address) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            listener.listen(socket.SOMAXCONN)
            self._start(listener.dup(), accept)
            return int(listener.getsockname()[1])

    def _start(self, connection: socket.socket, handle: _Handler) -> None:
        def work() -> None:
            with suppress(OSError), connection:
                handle(connection)
            self._sockets.discard(connection)

        self._sockets.add(connection)
        threading.Thread(target=work, daemon=True).start()


class PrivateNetwork(Gateway):
    """A gateway in a network with only loopback. A process holds that, and makes sockets in it."""

    def __init__(self, on_refused: Callable[[str], None], maker: Sequence[str] = ()) -> None:
        """Start the holder behind `maker`, which makes a network, or let it make one itself."""
        super().__init__(on_refused)
        self._forwarded: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        holder = [os.path.realpath(sys.executable), "-I", "-S", _HOLDER]
        with theirs:
            self._holder = subprocess.Popen(
                [*maker, *holder] if maker else [*holder, "unshare"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                start_new_session=True,
            )
        # Empty if the kernel refused.
        self.pid = self._channel.recv(20).decode()
        if self.is_held():
            names = self._new_socket("0.0.0.0", socket.SOCK_DGRAM)
            _bind_as_name_server(names)
            self._start(names, self._serve_names)

    def is_held(self) -> bool:
        return bool(self.pid) and self._holder.poll() is None

    def open_to(self, hosts: tuple[Host, ...], environment: dict[str, str]) -> dict[str, str]:
        """Return the variables to add for a command that may reach these hosts.

        With none there is no proxy, since its variables upset libraries that mock HTTP in tests.
        """
        # With no domains to search, a name is looked up only as it was written.
        variables = {"LOCALDOMAIN": ""}
        if hosts or self.port:
            for host in hosts:
                self._forward(host)
            self.allow(hosts)
            variables |= _proxy_variables(self.port, environment)
        return variables

    def connect(self, port: int) -> socket.socket | None:
        """Return a connection to the command that listens at this port, if one does."""
        if any(port == forwarded for _, forwarded in self._forwarded):
            return None
        for address in loopback_addresses("localhost"):
            with suppress(OSError), self._new_socket(address) as connection:
                connection.settimeout(5)
                connection.connect((address, port))
                return connection.dup()
        return None

    def close(self) -> None:
        super().close()
        self._channel.close()
        self._holder.wait()

    def _new_socket(self, address: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self._lock:
            self._channel.send(bytes([family, kind]))
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise OSError(f"The sandbox's network has no socket for {address}.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def _forward(self, host: Host) -> None:
        """Put a listed server of this machine at its usual addresses."""
        if addresses := loopback_addresses(host.name):
            ports = {host.port} if host.port else listening_ports()
            for address, port in set(product(addresses, ports)) - self._forwarded:
                # A server of the turn's own may have the port, or the kernel may lack IPv6.
                with suppress(OSError):
                    self._listen(address, port, partial(_pass_on, addresses, port))
                    self._forwarded.add((address, port))

    def _serve_names(self, server: socket.socket) -> None:
        """Know no name, so that a lookup fails for good, and tell which host was wanted."""
        while server in self._sockets:
            with suppress(OSError, IndexError):
                query, sender = server.recvfrom(512)
                labels, at = [], _HEADER_BYTES
                while length := query[at]:
                    labels.append(query[at + 1 : at + 1 + length])
                    at += 1 + length
                name = b".".join(labels).decode("latin-1").lower()
                if query[at + 1 : at + 3] in _ADDRESS_TYPES and self._is_unlisted(name):
                    self._on_refused(name)
                server.sendto(query[:2] + _NO_SUCH_NAME + query[_HEADER_BYTES : at + 5], sender)

    def _is_unlisted(self, name: str) -> bool:
        is_own = name in ("localhost", socket.gethostname().lower())
        is_listed = any(host.covers(name, host.port) for host in self._hosts)
        return bool(re.fullmatch(r"[a-z0-9_.-]+", name)) and not (is_own or is_listed)


def _bind_as_name_server(server: socket.socket) -> None:
    found = re.search(r"(?m)^nameserver\s+([0-9.]+)(\s|$)", text_of(Path("/etc/resolv.conf")))
    address = found[1] if found else "127.0.0.1"
    # Where this is not permitted, lookups fail by themselves.
    with suppress(OSError):
        if not address.startswith("127."):
            for request, value in ((_SET_ADDRESS, address), (_SET_MASK, "255.255.255.255")):
                entry = (b"lo:dns", socket.AF_INET, socket.inet_aton(value))
                fcntl.ioctl(server, request, struct.pack("16sH2x4s16x", *entry))
        server.bind((address, 53))


def _proxy_variables(port: int, environment: dict[str, str]) -> dict[str, str]:
    common = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{port}")
    # The turn's own servers are reached directly.
    common["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    variables = common | {name.upper(): value for name, value in common.items()}
    # Java reads none of the usual variables.
    java = " ".join(f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https"))
    java += " -Daether.connector.http.useSystemProperties=true"
    for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
        variables[name] = f"{environment.get(name, '')} {java}".strip()
    return variables | {"NODE_USE_ENV_PROXY": "1"}


def _pass_on(addresses: tuple[str, ...], port: int, client: socket.socket) -> None:
    with connect_to_any(addresses, port) as server:
        relay(client, server)


def listening_ports() -> set[int]:
    """Return the TCP ports at which something listens on the machine's own network."""
    return {port for _, port, _ in listening_sockets("self")}


def listening_sockets(pid: int | str) -> Iterator[tuple[str, int, str]]:
    """Yield the address, port and inode of each on a process's network, as in /proc."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(f"/proc/{pid}/net", table).read_text().splitlines())
            yield from ((r[1][:-5], int(r[1][-4:], 16), r[9]) for r in rows if r[3] == _LISTENING)
