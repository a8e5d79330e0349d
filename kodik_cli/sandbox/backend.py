"""What a sandbox's back end is, what it is told to hold, and a probe of whether it does."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from typing import ClassVar, Literal, NamedTuple, Protocol

from kodik_cli.errors import ToolError
from kodik_cli.processes.process import Watchdog
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.gateway import PrivateNetwork
from kodik_cli.sandbox.hosts import Host
from kodik_cli.workspace.bounds import is_direct

Access = Literal["hidden", "read", "write"]
# "outside": the modes and owners of files outside the workspace, as well as their content.
# "git": `.git` and the rest of `PROTECTED`. "protected": what the user protects.
ReadOnly = Literal["outside", "git", "protected"]
# "denied": what `.kodikignore` denies. "tmp": the machine's /tmp, behind the scratch folder.
Masked = Literal["denied", "tmp"]

# From the workspace's root: a change to these outlasts the sandbox.
PROTECTED = (".git", ".kodik", ".kodikignore")

OnRefused = Callable[[str], None]

_END = "finished"
_TRIALS = f"""
exec 2> /dev/null
echo > inside || echo 'the workspace cannot be written to.'
echo > ../outside && echo 'a file outside the workspace was written.'
read -r line < ../secret && echo 'a hidden file was read.'
(echo > "/dev/tcp/127.0.0.1/$0") && echo 'a server outside was reached.'
echo {_END}
"""
_SECONDS = 30


class Layout(NamedTuple):
    """It says what a command may reach. Whatever is not named can be read and not written."""

    root: Path
    # kodik's own folders.
    hidden: tuple[Path, ...]
    # Exceptions to `hidden` and `closed`, and to a back end's own masks.
    readable: tuple[Path, ...]
    # The paths that `.kodikignore` denies.
    denied: tuple[Path, ...]
    # The `.kodikignore` files and `.kodik` folders below the root, protected as the root's are.
    inner_rules: tuple[Path, ...] = ()
    # What the user protects in the workspace, for a back end that mounts.
    read_only: tuple[Path, ...] = ()
    # Further folders to write in. What is hidden inside them stays hidden.
    writable: tuple[Path, ...] = ()
    # The folder for temporary files, which is /tmp where the back end mounts. The caller makes
    # and removes it. Without one, the sandbox has its own for the turn.
    temporary: Path | None = None
    # Where package managers keep what they download. Without it, that lasts for the turn.
    caches: Path | None = None
    # The workspace of which `root` is a copy. The two share those downloads.
    original: Path | None = None
    # The command's approved writes to git, such as "commit".
    git_verbs: tuple[str, ...] = ()
    # Files that tools have used. Those in the machine's /tmp stay in sight, unless they are hidden.
    known_files: tuple[str, ...] = ()
    # What can be reached without the machine's network.
    hosts: tuple[Host, ...] = ()
    # Folders that a back end makes for commands to write in, which may lie in a hidden one.
    own: tuple[Path, ...] = ()
    # Homes and other disks, hidden until the user grants a part, and what toolchains need of them.
    closed: tuple[Path, ...] = ()
    opened: tuple[Path, ...] = ()
    # The links in them that lead to what is open.
    links: tuple[Path, ...] = ()

    @property
    def git_writable(self) -> bool:
        """Return whether git's folders can be written to, all but its hooks and settings."""
        return bool(self.git_verbs)

    def protected(self) -> list[Path]:
        """Return the existing paths that stay read-only where commands may write."""
        tops = (top / name for top in (self.root, *self.writable) for name in PROTECTED)
        return existing([*tops, *self.inner_rules])

    def rules(self) -> dict[Path, Access]:
        """Return the access to each named path. The rule of the deepest path wins."""
        rules: dict[Path, Access] = {Path("/"): "read"}
        hidden = existing(self.hidden)
        rules.update((path, "hidden") for path in (*filter(os.path.exists, self.closed), *hidden))
        for path in existing(filter(self._is_trustworthy, self.writable)):
            if not is_within(path, hidden):
                rules[path] = "write"
        rules.update((path, "write") for path in (self.root, *self.own))
        for path in filter(os.path.exists, self.opened):
            if access_to(path, rules) == "hidden" and not is_within(path, hidden):
                rules[path] = "read"
        for path in existing(filter(self._is_trustworthy, self.readable)):
            if access_to(path, rules) != "write":
                rules[path] = "read"
        return rules

    def is_closed(self, path: Path) -> bool:
        """Tell whether a real path is hidden only until the user grants it."""
        is_inside = is_within(path, self.closed) and not is_within(path, self.hidden + self.denied)
        return is_inside and access_to(path, self.rules()) == "hidden"

    def _is_trustworthy(self, path: Path) -> bool:
        # A command could have turned a granted path of the workspace into a link to a secret.
        changeable = any(place in path.parents for place in (self.root, *self.writable))
        return not changeable or is_direct(path)


def access_to(path: Path, rules: dict[Path, Access]) -> Access:
    return next(rules[place] for place in (path, *path.parents) if place in rules)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def existing(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]


class Spawn(Protocol):
    def __call__(
        self, arguments: list[str], /, *, env: dict[str, str], pass_fds: Sequence[int] = ()
    ) -> Popen[bytes]: ...


class Sandbox(ABC):
    """A back end holds the commands of one turn."""

    name: ClassVar[str]
    # What it surely holds, beyond what every back end does. A masked path looks absent.
    read_only: ClassVar[Collection[ReadOnly]]
    masks: ClassVar[Collection[Masked]]
    # A pattern for what a program prints when this back end has refused it a write.
    write_error: ClassVar[str]

    # The network that the turn's commands share, where they have one of their own.
    _network: PrivateNetwork | None = None

    def __init__(
        self, scratch: Path, *, network: bool, on_refused: OnRefused = lambda host: None
    ) -> None:
        """Set up in `scratch`, an empty folder that lasts as long as the sandbox.

        `on_refused` is given `HOST[:PORT]` at each attempt on an unlisted host, from any thread.
        """
        self._scratch, self._temporary, self._is_online = scratch, scratch / "tmp", network
        self._temporary.mkdir()
        self._set_up(on_refused)

    @abstractmethod
    def _set_up(self, on_refused: OnRefused) -> None: ...

    @staticmethod
    @abstractmethod
    def works() -> bool: ...

    @staticmethod
    @abstractmethod
    def left_open() -> str:
        """Return the back end's name and its gaps, for `kodik doctor`."""

    @abstractmethod
    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Spawn
    ) -> Popen[bytes]:
        """Call `start` in such a way that the program is confined."""

    def reaches_hosts(self) -> bool:
        """Return False if the machine gives it no network, and so no place for the proxy."""
        return self._is_online or self._network is not None

    def connect(self, port: int) -> socket.socket | None:
        """Connect to a command's server that only the turn's own network has, if there is one."""
        return self._network.connect(port) if self._network else None

    def close(self) -> None:
        if self._network:
            self._network.close()


def find_fault(backend: type[Sandbox]) -> str:
    """Run a real command, and return how the sandbox failed to hold it, if it did."""
    try:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="kodik-"))).resolve()
            root, scratch, secret = folder / "workspace", folder / "scratch", folder / "secret"
            root.mkdir()
            scratch.mkdir()
            secret.write_text("secret\n")
            layout = Layout(root, hidden=(), readable=(folder,), denied=(), closed=(secret,))
            _, port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
            sandbox = stack.enter_context(closing(backend(scratch, network=False)))
            start = partial(stack.enter_context(closing(Watchdog(None))).start, cwd=root)
            shell = [system_program("bash", "/bin/sh"), "-c", _TRIALS, str(port)]
            child = stack.enter_context(sandbox.launch(shell, {}, layout, start))
            stack.callback(child.kill)
            words = child.communicate(timeout=_SECONDS)[0].decode(errors="replace").split()
    except (OSError, ToolError, TimeoutExpired) as error:
        return f"the command did not run: {error}"
    if words[-1:] != [_END]:
        return f"the command did not run: {' '.join(words)[:300] or 'no reason was given.'}"
    return " ".join(words[:-1])
