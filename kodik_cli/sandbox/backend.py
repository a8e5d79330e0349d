"""What a sandbox's back end is, and what it can hold."""

import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import Popen
from typing import ClassVar, Protocol

from kodik_cli.sandbox.layout import Layout

OnRefused = Callable[[str], None]


class Start(Protocol):
    def __call__(
        self, arguments: list[str], environment: dict[str, str], *, pass_fds: Sequence[int] = ()
    ) -> Popen[bytes]: ...


def tell_nobody(host: str) -> None:
    """For a caller with no use for the names of refused hosts."""


class Sandbox(Protocol):
    """Holds the commands of one turn."""

    name: ClassVar[str]
    # Commands get their own view of the files. So it can mask a path or keep it read-only inside
    # the workspace, and a masked path looks absent.
    mounts: ClassVar[bool]

    def __init__(
        self, scratch: Path, *, network: bool, on_refused: OnRefused = tell_nobody
    ) -> None:
        """`scratch` is an empty folder that lasts as long as the sandbox.

        `on_refused` is given `HOST[:PORT]` at each attempt on an unlisted host, from any thread.
        """

    @staticmethod
    def works() -> bool: ...

    @staticmethod
    def left_open() -> str:
        """For `kodik doctor`."""

    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Start
    ) -> Popen[bytes]:
        """Call `start` in such a way that the program is confined."""

    def reaches_hosts(self) -> bool:
        """False if the machine gives it no network of its own, and so no place for the proxy."""

    def connect(self, port: int) -> socket.socket | None:
        """A connection to a command's server that only the turn's own network has, if any."""

    def close(self) -> None: ...
