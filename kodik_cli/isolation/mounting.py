"""Showing a copy at the workspace's path, in a mount namespace of this process's own.

kodik makes the mounts itself, since bubblewrap has overlays only from version 0.11 on.
"""

import ctypes
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree

_libc = ctypes.CDLL(None, use_errno=True)

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_CAPABILITY_VERSION = 0x20080522
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
# In a user namespace, a remount has to repeat these. `statvfs` spells them as `mount` does.
_LOCKED = os.ST_NOSUID | getattr(os, "ST_NODEV", 0) | getattr(os, "ST_NOEXEC", 0)
_OPAQUE = "user.overlay.opaque"


class Bind(NamedTuple):
    source: Path
    target: Path
    is_writable: bool = False


def mount_copy(tree: Path, root: Path, binds: Sequence[Bind], *, layered: bool) -> Path:
    """Cover `root` with the tree, and return a path by which this process still reaches it.

    A `layered` tree is the upper layer of an overlay, and so takes all writes. It needs a process
    with one thread.
    """
    _enter_namespace()
    _mount("none", "/", _RECURSIVE | _SLAVE)
    real, sources = _held(root), [_held(bind.source) for bind in binds]
    if layered:
        remove_tree(work := tree.with_name("work"))
        work.mkdir()
        layers = f"lowerdir={real},upperdir={_held(tree)},workdir={_held(work)}"
        # Without `volatile`, the end of each use would sync the whole disk.
        _mount("overlay", str(root), 0, "overlay", f"{layers},userxattr,volatile,index=off")
    else:
        _mount(str(tree), str(root), _BIND)
    for source, (_, target, is_writable) in zip(sources, binds, strict=True):
        _mount(source, str(target), _BIND | _RECURSIVE)
        if not is_writable:
            locked = os.statvfs(target).f_flag & _LOCKED
            _mount("none", str(target), _REMOUNT | _BIND | _READ_ONLY | locked)
    if os.geteuid():
        # The new user namespace gave them, and with them the modes of files would not hold.
        header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
        _require(_libc.capset(header, (ctypes.c_uint32 * 6)()), "capset")
    return Path(real)


def hide_lower_layer(tree: Path, open_folders: Collection[str]) -> None:
    """Let the workspace show through in these folders alone. With each come those above it."""
    for folder in open_folders:
        with suppress(OSError):
            os.removexattr(tree / folder, _OPAQUE)
        with os.scandir(tree / folder) as entries:
            for entry in entries:
                is_closed = os.path.join(folder, entry.name) not in open_folders
                if is_closed and entry.is_dir(follow_symlinks=False) and not is_opaque(entry.path):
                    # A folder that may not be written to takes no attribute.
                    with suppress(PermissionError):
                        os.setxattr(entry, _OPAQUE, b"y")


def is_opaque(folder: str | Path) -> bool:
    """Tell whether a folder of the upper layer hides the workspace's folder of the same name."""
    try:
        return os.getxattr(folder, _OPAQUE, follow_symlinks=False) == b"y"
    except OSError:
        return False


def _held(path: Path) -> str:
    """Return a name for the path that outlasts a mount over it, and that needs no quoting."""
    return f"/proc/{os.getpid()}/fd/{os.open(path, os.O_PATH)}"


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _require(_libc.unshare(_NEW_MOUNTS | (_NEW_USER if user else 0)), "unshare")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name in maps if user else ():
        Path("/proc/self", name).write_text(maps[name])


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(each) for each in (source, target, kind)]
    _require(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()), target)


def _require(result: int, subject: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)
