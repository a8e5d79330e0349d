"""The servers that this process has started. They last from turn to turn, as a browser must."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kodik_cli.mcp.connection import Connection

_lock = threading.Lock()
_connections: dict[str, "Connection"] = {}


def shared(key: str, fresh: "Connection") -> "Connection":
    """The connection that was first offered under this key."""
    with _lock:
        return _connections.setdefault(key, fresh)


def is_running(key: str) -> bool:
    connection = _connections.get(key)
    return bool(connection and connection.is_running)


def close_servers() -> None:
    with _lock:
        closing = [threading.Thread(target=each.close) for each in _connections.values()]
        _connections.clear()
    for thread in closing:
        thread.start()
    for thread in closing:
        thread.join()
