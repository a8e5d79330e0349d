"""The bubblewrap back end: each command gets its own view of the files and its own processes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

from kodik_cli.errors import ToolError
from kodik_cli.git import git_folders
from kodik_cli.processes.programs import succeeds, system_program
from kodik_cli.sandbox.backend import Access, Layout, OnRefused, Sandbox, Spawn, access_to, existing
from kodik_cli.sandbox.gateway import PrivateNetwork
from kodik_cli.sandbox.git_access import GitView, git_write_rules
from kodik_cli.sandbox.stores import users_cache, users_caches
from kodik_cli.sandbox.toolchains import Toolchains

# The options that make each mount, less the last: its path.
Mounts = dict[Path, list[str]]

# bubblewrap takes 9,000 arguments, and a mask is three or four.
MAX_MASKS = 2000
_TMP, _RUN = Path("/tmp"), Path("/run")
_EMPTY_FOLDER = ["--tmpfs"]
_THROWAWAY_FOLDER = ["--perms", "0700", "--tmpfs"]
_SYSTEM: Mounts = {
    Path("/"): ["--ro-bind", "/"],
    Path("/dev"): ["--dev"],
    Path("/proc"): ["--proc"],
    # These two hold the sockets of Docker, D-Bus, X11, tmux and ssh-agent.
    _RUN: _EMPTY_FOLDER,
    _TMP: _EMPTY_FOLDER,
}
_NOTHING = ("/bin/sh", "-c", ":")


class Bubblewrap(Sandbox):
    name = "bubblewrap"
    read_only = ("outside", "git", "protected")
    masks = ("denied", "tmp")
    write_error = r"Read-only file system|\bEROFS\b"

    def _set_up(self, on_refused: OnRefused) -> None:
        self._git = GitView(self._scratch)
        self._network = None if self._is_online else _shared_network(on_refused)
        self._overlays = _overlays(existing(users_caches()))
        self._toolchains = Toolchains(self._scratch, mounts=True, network=self._is_online)

    @staticmethod
    def works() -> bool:
        return succeeds([*_command({}), "--unshare-net", *_NOTHING])

    @staticmethod
    def left_open() -> str:
        return "bubblewrap. Left open: unix sockets in the system's folders, but not /run."

    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Spawn
    ) -> Popen[bytes]:
        root = layout.root
        own = layout.temporary or self._temporary
        temporary = own if _TMP in (root, *layout.writable) else _TMP
        # Version managers put links in /run on PATH, and the masks take those away.
        entries = os.get_exec_path(environment)
        search_path = [os.path.realpath(one) if _is_masked(one, root) else one for one in entries]
        layout, variables = self._toolchains.provide(layout, self._overlays)
        mounts = self._mounts(layout, _needed_from_masks(layout, search_path))
        mounts[temporary] = ["--bind", str(own)]
        command = _command(mounts)
        variables["TMPDIR"] = str(temporary)
        if self._network and self._network.is_held():
            command = [*_join(self._network), *command]
            variables |= self._network.open_to(layout.hosts, environment | variables)
        elif not self._is_online:
            command.append("--unshare-net")
        variables["PATH"] = os.pathsep.join(search_path)
        command += ["--chdir", str(root), "--", *arguments]
        return start(command, env=environment | variables)

    def _mounts(self, layout: Layout, needed: Iterable[Path]) -> Mounts:
        rules = _rules(layout)
        mounts = {path: _mount(path, "read") for path in needed if access_to(path, rules) == "read"}
        mounts |= {path: _mount(path, access) for path, access in rules.items()}
        for link in filter(os.path.islink, layout.links):
            if access_to(link, rules) == "hidden":
                mounts[link] = ["--symlink", str(link.parent / os.readlink(link))]
        for path, overlay in self._overlays.items():
            access = access_to(path, rules)
            if access == "read":
                mounts[path] = _overlay(path)
            elif access == "hidden" and overlay == _THROWAWAY_FOLDER:
                mounts[path] = overlay
        for path, source, is_writable in self._git.stand_ins(layout):
            if access_to(path, rules) != "hidden":
                mounts[path] = ["--bind" if is_writable else "--ro-bind", str(source)]
        for clean in self._toolchains.cleaned(layout):
            mounts[clean.original] = ["--ro-bind", str(clean.copy)]
        for own, users, moved_to in self._toolchains.covers:
            # What is open or masked in the user's store goes where it goes.
            inner = {path: mounts.pop(path) for path in list(mounts) if path.is_relative_to(users)}
            if moved_to:
                is_hidden = access_to(users, rules) == "hidden"
                mounts[moved_to] = _mount(users, "hidden" if is_hidden else "read")
                mounts.update((moved_to / path.relative_to(users), inner[path]) for path in inner)
            mounts[users] = ["--bind", str(own)]
        return mounts


def _shared_network(on_refused: OnRefused) -> PrivateNetwork | None:
    """Return a network that commands can join. Without one, each gets a network to itself."""
    maker = [system_program("bwrap"), "--dev-bind", "/", "/", "--unshare-net"]
    network = PrivateNetwork(on_refused, maker)
    if network.is_held() and succeeds([*_join(network), *_command({}), *_NOTHING]):
        return network
    network.close()
    return None


def _join(network: PrivateNetwork) -> list[str]:
    user = ["--user", "--preserve-credentials"] if os.getuid() else []
    return [system_program("nsenter"), "--target", network.pid, "--net", *user]


def _command(extra: Mounts) -> list[str]:
    command = [system_program("bwrap"), "--unshare-pid", "--unshare-ipc"]
    if os.getuid() == 0:
        # Root keeps its way with files that others own, and loses the power to undo the mounts.
        command += ["--cap-drop", "ALL"]
        for capability in ("CHOWN", "DAC_OVERRIDE", "FOWNER"):
            command += ["--cap-add", f"CAP_{capability}"]
    # Parents come first, so the deepest rule wins. A mask is sealed once all inside it is made.
    mounts = sorted((_SYSTEM | extra).items())
    for path, options in mounts:
        command += [*options, str(path)]
    for path, options in mounts:
        if options == _EMPTY_FOLDER:
            command += ["--remount-ro", str(path)]
    return command


def _rules(layout: Layout) -> dict[Path, Access]:
    if len(layout.denied) > MAX_MASKS:
        raise ToolError(
            f".kodikignore denies {len(layout.denied):,} separate paths, and the sandbox can mask "
            f"{MAX_MASKS:,}. The user can deny their folders instead."
        )
    rules = layout.rules()
    # Each mask costs the start of every command, and many of the system's places are empty.
    for path in filter(_is_empty, layout.closed):
        if rules.get(path) == "hidden" and access_to(path.parent, rules) == "read":
            del rules[path]
    # A mount point cannot be renamed, which would take a secret from under its mask.
    above = {parent for path in rules if rules[path] == "hidden" for parent in path.parents}
    above.update(parent for path in layout.read_only for parent in path.parents if parent.is_dir())
    rules.update([(path, "write") for path in above if access_to(path, rules) == "write"])
    for path in (*layout.protected(), *existing(layout.read_only)):
        if access_to(path, rules) == "write":
            rules[path] = "read"
    if layout.git_writable:
        git = git_write_rules(layout.root).items()
        rules |= {path: access for path, access in git if access_to(path, rules) != "hidden"}
    rules.update((path, "hidden") for path in layout.denied)
    return rules


def _is_empty(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False


def _mount(path: Path, access: Access) -> list[str]:
    if access == "hidden":
        return _EMPTY_FOLDER if path.is_dir() else ["--ro-bind", os.devnull]
    return ["--bind" if access == "write" else "--ro-bind", str(path)]


def _overlays(caches: Iterable[Path]) -> Mounts:
    """Return mounts under which caches forget what is written. It takes bubblewrap 0.11."""
    mounts = {path: _overlay(path) for path in caches}
    if not (mounts and succeeds([*_command(mounts), *_NOTHING])):
        return {}
    return dict.fromkeys(existing([users_cache("XDG_CACHE_HOME")]), _THROWAWAY_FOLDER) | mounts


def _overlay(path: Path) -> list[str]:
    return ["--overlay-src", str(path), "--tmp-overlay"]


def _needed_from_masks(layout: Layout, search_path: list[str]) -> list[Path]:
    """Return what lies in /tmp or /run and has to stay in sight, such as a virtualenv."""
    root = layout.root
    known = (name for name in layout.known_files if _is_masked(name, root))
    files = [Path(name) for name in known if os.path.isfile(name) and not os.path.islink(name)]
    programs = [Path(entry) for entry in search_path if _is_masked(entry, root)]
    beside = [path.parent for path in (root, *programs) if _TMP in path.parents]
    fixed = existing([Path("/etc/resolv.conf"), *git_folders(root)])
    wanted = {*programs, *beside, *files, *fixed, _RUN / "current-system"}
    found = {path for path in wanted if _is_masked(str(path), root) and os.path.exists(path)}
    return [path for path in found if found.isdisjoint(path.parents)]


def _is_masked(path: str, root: Path) -> bool:
    return path.startswith(("/tmp/", "/run/")) and not path.startswith(f"{root}/")
