"""The TCP ports on which commands listen, as far as /proc tells."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.sandbox.network import listening_sockets

# 0.0.0.0, 127.0.0.1, ::, ::1 and ::ffff:127.0.0.1, as the kernel prints them.
_LOCAL = (
    *("00000000", "0100007F", "0" * 32),
    *("0" * 24 + "01000000", "0" * 16 + "FFFF00000100007F"),
)


class Listener(NamedTuple):
    port: int
    # Otherwise it is on a sandbox's own network.
    on_machine: bool


def listeners(leaders: Collection[int]) -> set[Listener]:
    """Those of the sessions that these processes lead, and of all that descends from them."""
    found: set[Listener] = set()
    for pid in _family(leaders) if leaders else ():
        with suppress(OSError):
            on_machine = os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")
            found.update(Listener(port, on_machine) for port in _ports_of(pid))
    return found


def _family(leaders: Collection[int]) -> set[int]:
    family, parents = set(), {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            _, parent, _, session, *_ = file.read_bytes().rpartition(b") ")[2].split()
            parents[pid := int(file.parent.name)] = int(parent)
            family.update([pid] * (int(session) in leaders))
    while children := {pid for pid in parents.keys() - family if parents[pid] in family}:
        family |= children
    return family


def _ports_of(pid: int) -> Iterator[int]:
    files = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    if any(name.startswith("socket:") for name in files):
        for address, port, inode in listening_sockets(pid):
            if address in _LOCAL and f"socket:[{inode}]" in files:
                yield port
