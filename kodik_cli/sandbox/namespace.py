"""A network with nothing but loopback, shared so that one command can reach another's server."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

_HOLDER = os.path.join(os.path.dirname(__file__), "network_holder.py")
LOOPBACK = ("127.0.0.1", "::1")


class Namespace:
    """A socket belongs to the network in which it was made, so kodik can use one from outside."""

    def __init__(self, maker: Sequence[str] = ()) -> None:
        """`maker` starts a program in a new network. Without it, the holder makes one itself."""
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
        """A socket of the family that `address` needs."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self._lock:
            self._channel.send(bytes([family, kind]))
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise OSError(f"The sandbox's network has no socket for {address}.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def connect(self, port: int) -> socket.socket | None:
        """A connection to what listens at this port inside, if anything does."""
        for address in LOOPBACK:
            with suppress(OSError), self.new_socket(address) as connection:
                connection.settimeout(5)
                connection.connect((address, port))
                return connection.dup()
        return None

    def close(self) -> None:
        self._channel.close()
        self._holder.wait()
