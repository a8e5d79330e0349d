"""The Landlock back end, which needs nothing installed.

Landlock and seccomp bind a thread and its children. So a short-lived thread confines itself and
starts the command: no fork of the interpreter, and no helper program.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import Popen

from kodik_cli.atomic import closing_descriptor
from kodik_cli.cancel import CancelToken
from kodik_cli.git import git_folders
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import Access, Layout, OnRefused, Sandbox, Spawn, access_to, existing
from kodik_cli.sandbox.gateway import PrivateNetwork
from kodik_cli.sandbox.git_access import writable_git_folders
from kodik_cli.sandbox.toolchains import Toolchains, java_options

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE = 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS: dict[Access, int] = {"read": _EXECUTE | _READ_FILE | _READ_DIR, "write": ~_MAKE_DEVICES}
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
# What a linked work tree writes in the repository that it shares.
_SHARED_GIT_DATA = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38
_CAPABILITY_VERSION = 0x20080522
# CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER: root's way with files that others own.
_FILE_CAPABILITIES = 0b1011
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_NEW_NETWORK = 0x40000000

# Classic BPF, as seccomp runs it, and the offsets of what it can load.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_FILTER_MODE = 2
# Each one's architecture, and its numbers for `socket` and `socketpair`.
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}


class OwnNetwork(PrivateNetwork):
    """It is joined by descriptors, since Landlock closes the holder's files in /proc."""

    _files: tuple[int, ...] = ()

    @classmethod
    def make(cls, on_refused: OnRefused) -> "OwnNetwork | None":
        if os.getuid() and not os.path.exists(system_program("nsenter")):
            return None
        if not (network := cls(on_refused)).is_held():
            network.close()
            return None
        paths = (f"/proc/{network.pid}/ns/{kind}" for kind in ("user", "net"))
        network._files = tuple(os.open(path, os.O_RDONLY) for path in paths)
        return network

    def enter(self) -> tuple[list[str], list[int]]:
        """Join with this thread, or give the words that join and the descriptors they need."""
        user, net = self._files
        if os.getuid() == 0:
            # Only root may, since a process with threads cannot join a user namespace.
            _checked(_libc.setns(net, _NEW_NETWORK))
            return [], []
        files = [f"--user=/proc/self/fd/{user}", f"--net=/proc/self/fd/{net}"]
        words = [system_program("nsenter"), *files, "--preserve-credentials", "--"]
        return words, [user, net]

    def close(self) -> None:
        for descriptor in self._files:
            os.close(descriptor)
        super().close()


@cache
def abi() -> int:
    try:
        return _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Landlock(Sandbox):
    name = "landlock"
    read_only = masks = ()
    # It says this of reads and writes alike.
    write_error = r"Permission denied|\bEACCES\b"

    _network: OwnNetwork | None

    def _set_up(self, on_refused: OnRefused) -> None:
        self._network = None if self._is_online else OwnNetwork.make(on_refused)
        self._toolchains = Toolchains(self._scratch, mounts=False, network=self._is_online)

    @staticmethod
    def works() -> bool:
        if os.uname().machine not in _MACHINES or struct.calcsize("P") != 8 or not abi():
            return False
        try:
            CancelToken().wait_for(lambda: _confine({Path("/"): "read"}, network=False))
        except OSError:
            return False
        return True

    @staticmethod
    def left_open() -> str:
        gaps = ["paths in .kodikignore", ".git and .kodik (changes are reported)", "chmod"]
        closed_from = {"truncating files": 3, "signals to your processes": 6}
        gaps += (gap for gap, version in closed_from.items() if abi() < version)
        return f"Landlock, ABI {abi()}. Left open: {'; '.join(gaps)}."

    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Spawn
    ) -> Popen[bytes]:
        layout, variables = self._toolchains.provide(layout)
        # Root could read hidden files from the disk's device.
        rules = {Path("/dev"): "hidden", **layout.rules()}
        devices = existing(Path("/dev", name) for name in _DEVICES)
        temporary = layout.temporary or self._temporary
        git = _git_data(layout.root) if layout.git_writable else []
        rules.update((path, "write") for path in (temporary, *devices, *git))
        network = self._network
        variables |= {"TMPDIR": str(temporary)} | java_options(temporary, environment)
        variables |= network.open_to(layout.hosts, environment | variables) if network else {}

        def confine_and_start() -> Popen[bytes]:
            prefix, descriptors = network.enter() if network else ([], [])
            _confine(rules, network=self.reaches_hosts())
            return start([*prefix, *arguments], env=environment | variables, pass_fds=descriptors)

        return CancelToken().wait_for(confine_and_start)


def _git_data(root: Path) -> list[Path]:
    # A right reaches all that is beneath, so a shared repository is not granted whole.
    folders = writable_git_folders(root)
    shared = [folder for folder in folders if folder in git_folders(root)[1:]]
    data = (folder / name for folder in shared for name in _SHARED_GIT_DATA)
    own = (folder for folder in folders if folder not in shared and not folder.is_relative_to(root))
    return [*own, *(path for path in data if path.is_dir() and not path.is_symlink())]


def _confine(rules: dict[Path, Access], *, network: bool) -> None:
    # ABI 2 adds moves between folders to the 13 first rights, and ABI 3 adds truncation.
    handled = (1 << 12 + min(abi(), 3)) - 1
    scope = _SCOPE_SOCKETS_AND_SIGNALS if abi() >= 6 else 0
    attributes = struct.pack("QQQ", handled, 0, scope)
    ruleset = _system_call(_CREATE_RULESET, attributes, len(attributes), 0)
    with closing_descriptor(ruleset):
        for path, rights in _grants(rules):
            _grant(ruleset, path, rights & handled)
        _drop_privileges()
        _system_call(_RESTRICT_SELF, ruleset, 0)
        _close_sockets(network=network)


def _grants(rules: dict[Path, Access]) -> Iterator[tuple[str, int]]:
    # Landlock only grants, so a folder above a hidden path is granted entry by entry.
    above = {parent for path in rules if rules[path] == "hidden" for parent in path.parents}
    special = {str(path) for path in (*above, *rules)}
    for path in {*above, *rules}:
        access = access_to(path, rules)
        if access == "hidden":
            continue
        rights = _RIGHTS[access]
        if path not in above:
            yield str(path), rights
            continue
        if path in rules and path.name:
            # What was opened by name has to be listed, though that shows the names beneath it.
            yield str(path), _READ_DIR
        with suppress(OSError), os.scandir(path) as entries:
            yield from ((entry.path, rights) for entry in entries if entry.path not in special)


def _grant(ruleset: int, path: str, rights: int) -> None:
    # What has vanished or cannot take a rule stays closed. A link gets its target's rights.
    with suppress(OSError), closing_descriptor(os.open(path, os.O_PATH | os.O_NOFOLLOW)) as file:
        if not stat.S_ISDIR(os.fstat(file).st_mode):
            rights &= _FILE_RIGHTS
        _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, file), 0)


def _system_call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    return _checked(_libc.syscall(ctypes.c_long(number), *words))


def _drop_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # The thread outlives the command's start by an instant, and kodik's memory holds the keys.
    _prctl(_PR_SET_DUMPABLE, 0)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    kept = sets[1] & _FILE_CAPABILITIES
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def _close_sockets(*, network: bool) -> None:
    """Leave only connected pairs, which reach nobody else, and with `network` the internet's."""
    architecture, socket_call, pair_call = _MACHINES[os.uname().machine]
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ()
    new_socket = [(_LOAD, 0, 0, _FIRST_ARGUMENT), *_allow_only(families)]
    # A pair of datagram sockets could still send to any address.
    pair_types = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    new_pair = [(_LOAD, 0, 0, _SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *_allow_only(pair_types)]
    refuse = (_RETURN, 0, 0, _REFUSE)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        *[(_IF_EQUAL, 1, 0, architecture), refuse],
        (_LOAD, 0, 0, _CALL),
        *[(_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse],
        # io_uring makes sockets without the call.
        *[(_IF_EQUAL, 0, 1, _IO_URING_SETUP), refuse],
        *[(_IF_EQUAL, 0, len(new_socket), socket_call), *new_socket],
        *[(_IF_EQUAL, 0, len(new_pair), pair_call), *new_pair],
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header))


def _allow_only(values: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [*tests, (_RETURN, 0, 0, _REFUSE), (_RETURN, 0, 0, _ALLOW)]


def _prctl(option: int, first: int, second: int = 0) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
