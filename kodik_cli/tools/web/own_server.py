"""Fetching from a server on the sandbox's own network, which the HTTP client cannot dial."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kodik_cli.sandbox.proxy import relay


@contextmanager
def forwarded(server: socket.socket) -> Iterator[int]:
    """A loopback port whose one connection leads to `server`."""

    def serve() -> None:
        with suppress(OSError), listener.accept()[0] as client:
            relay(client, server)

    with server, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            for each in (listener, server):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
