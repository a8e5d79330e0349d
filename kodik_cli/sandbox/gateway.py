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
from pathlib import Path

from kodik_cli.sandbox.hosts import Host, loopback_addresses
from kodik_cli.sandbox.proxy import connect_to_any, relay, serve_request

_HOLDER = os.path.join(os.path.dirname(__file__), "network_holder.py")
LOOPBACK = ("127.0.0.1", "::1")

_SET_ADDRESS, _SET_MASK = 0x8916, 0x891C
_NO_SUCH_NAME = b"\x81\x83\0\1\0\0\0\0\0\0"
_HEADER_BYTES = 12
_ADDRESS_TYPES = (b"\0\x01", b"\0\x1c")

_LISTENING = "0A"

_Handler = Callable[[socket.socket], None]
# The turn's own servers are reached directly.
_DIRECT = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
# Java reads none of the usual variables.
_JAVA_OPTIONS = ("MAVEN_OPTS", "GRADLE_OPTS")


class Namespace:
    """It holds a network with only loopback, and makes sockets in it for use from outside."""

    def __init__(self, maker: Sequence[str] = ()) -> None:
        """Start the holder behind `maker`, which makes a network, or let it make one itself."""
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

    def is_held(self) -> bool:
        return bool(self.pid) and self._holder.poll() is None

    def new_socket(self, address: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """Return a socket of the family that `address` needs."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self._lock:
            self._channel.send(bytes([family, kind]))
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise OSError(f"The sandbox's network has no socket for {address}.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self._channel.close()
        self._holder.wait()


class NameServer:
    """It knows no name, so a lookup fails for good, and kodik learns which host was wanted."""

    def __init__(self, namespace: Namespace, on_lookup: Callable[[str], None]) -> None:
        self._on_lookup = on_lookup
        self._socket = namespace.new_socket("0.0.0.0", socket.SOCK_DGRAM)
        self._closed = False
        # Where this is not permitted, lookups fail by themselves.
        with suppress(OSError):
            address = _configured_address()
            if not address.startswith("127."):
                for request, value in ((_SET_ADDRESS, address), (_SET_MASK, "255.255.255.255")):
                    entry = (b"lo:dns", socket.AF_INET, socket.inet_aton(value))
                    fcntl.ioctl(self._socket, request, struct.pack("16sH2x4s16x", *entry))
            self._socket.bind((address, 53))
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        # It wakes the reader, though it complains that nothing is connected.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        with self._socket:
            while not self._closed:
                with suppress(OSError, IndexError):
                    self._answer(*self._socket.recvfrom(512))

    def _answer(self, query: bytes, sender: tuple[str, int]) -> None:
        labels, at = [], _HEADER_BYTES
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length])
            at += 1 + length
        name = b".".join(labels).decode("latin-1").lower()
        asks_for_host = query[at + 1 : at + 3] in _ADDRESS_TYPES
        is_own = name in ("localhost", socket.gethostname().lower())
        if asks_for_host and not is_own and re.fullmatch(r"[a-z0-9_.-]+", name):
            self._on_lookup(name)
        self._socket.sendto(query[:2] + _NO_SUCH_NAME + query[_HEADER_BYTES : at + 5], sender)


def _configured_address() -> str:
    with suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
        if found := re.search(r"(?m)^nameserver\s+([0-9.]+)(\s|$)", file.read()):
            return found[1]
    return "127.0.0.1"


class PrivateNetwork:
    def __init__(self, namespace: Namespace, on_refused: Callable[[str], None]) -> None:
        self.namespace = namespace
        self._on_refused = on_refused
        self._hosts: tuple[Host, ...] = ()
        self._gateway: Gateway | None = None
        self._names = NameServer(namespace, self._note_lookup)

    def allow(self, hosts: tuple[Host, ...], environment: dict[str, str]) -> dict[str, str]:
        """Return the variables to add for a command that may reach these hosts.

        With none there is no proxy, since its variables upset libraries that mock HTTP in tests.
        """
        self._hosts = hosts
        if hosts and self._gateway is None:
            self._gateway = Gateway(self.namespace.new_socket, self._on_refused)
        # With no domains to search, a name is looked up only as it was written.
        variables = {"LOCALDOMAIN": ""}
        if self._gateway:
            self._gateway.forward(hosts)
            self._gateway.allow(hosts)
            variables |= self._gateway.variables(environment)
        return variables

    def connect(self, port: int) -> socket.socket | None:
        """Return a connection to the command that listens at this port, if one does."""
        if self._gateway and self._gateway.forwards(port):
            return None
        for address in LOOPBACK:
            with suppress(OSError), self.namespace.new_socket(address) as connection:
                connection.settimeout(5)
                connection.connect((address, port))
                return connection.dup()
        return None

    def close(self) -> None:
        self._names.close()
        if self._gateway:
            self._gateway.close()
        self.namespace.close()

    def _note_lookup(self, name: str) -> None:
        if not any(host.covers(name, host.port) for host in self._hosts):
            self._on_refused(name)


def listening_ports() -> set[int]:
    """Return the TCP ports at which something listens on the machine's own network."""
    return {port for _, port, _ in listening_sockets("self")}


def listening_sockets(pid: int | str) -> Iterator[tuple[str, int, str]]:
    """Yield the address, port and inode of each on a process's network, as in /proc."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(f"/proc/{pid}/net", table).read_text().splitlines())
            yield from ((r[1][:-5], int(r[1][-4:], 16), r[9]) for r in rows if r[3] == _LISTENING)


class Gateway:
    def __init__(
        self, new_socket: Callable[[str], socket.socket], on_refused: Callable[[str], None]
    ) -> None:
        """Serve on sockets from `new_socket`, which can listen where commands reach them."""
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
