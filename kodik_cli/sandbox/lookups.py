"""A name server for the turn's network, which knows no name.

It learns which host a command wanted, and a lookup fails for good rather than as "try again".
"""

import fcntl
import re
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from kodik_cli.sandbox.namespace import Namespace

_SET_ADDRESS, _SET_MASK = 0x8916, 0x891C
_NO_SUCH_NAME = b"\x81\x83\0\1\0\0\0\0\0\0"
_HEADER_BYTES = 12
_ADDRESS_TYPES = (b"\0\x01", b"\0\x1c")


class NameServer:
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
