"""Making files from a pack, which is most of the time that a copy takes.

Threads only slow it down. So a large tree is shared among processes that run this file as a
script, and it imports nothing of kodik's.
"""

import errno
import marshal
import os
import sys
from collections.abc import Callable, Sequence

# Its place, kind and mode, the offset and size of its data in the pack, and its time.
Item = tuple[str, str, int, int, int, int]

_ITEMS_PER_PROCESS = 1000
_MAX_PROCESSES = 4


def create(place: str, kind: str, mode: int, data: bytes, modified_ns: int | None = None) -> None:
    """Where nothing is yet."""
    if kind == "folder":
        os.mkdir(place)
    elif kind == "link":
        os.symlink(data, os.fsencode(place))
    else:
        descriptor = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            os.fchmod(descriptor, mode)
            if modified_ns is not None:
                os.utime(descriptor, ns=(modified_ns, modified_ns))
        finally:
            os.close(descriptor)


def unpack(pack: str, items: Sequence[Item], check: Callable[[], None]) -> None:
    """`check` raises to stop the work."""
    import subprocess
    from contextlib import ExitStack

    count = max(1, min(len(items) // _ITEMS_PER_PROCESS, os.cpu_count() or 1, _MAX_PROCESSES))
    # Neighbours stay together, since writers in one folder wait for each other.
    own, *others = (
        items[len(items) * at // count : len(items) * (at + 1) // count] for at in range(count)
    )
    command = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", __file__]
    with ExitStack() as stack:
        helpers = []
        for share in others:
            helper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            stack.enter_context(helper)
            stack.callback(helper.kill)
            assert helper.stdin
            with helper.stdin:
                helper.stdin.write(marshal.dumps((pack, list(share), os.getpid())))
            helpers.append(helper)
        _make(pack, own, check)
        for helper in helpers:
            if code := helper.wait():
                number = code if code > 0 else errno.EINTR
                raise OSError(number, os.strerror(number), os.path.dirname(pack))


def _make(pack: str, items: Sequence[Item], check: Callable[[], None]) -> None:
    with open(pack, "rb", buffering=0) as file:
        for place, kind, mode, offset, size, modified_ns in items:
            check()
            version = kind, mode, os.pread(file.fileno(), size, offset) if size else b""
            try:
                try:
                    create(place, *version, modified_ns)
                except FileNotFoundError:
                    # Its folder is in another process's share.
                    os.makedirs(os.path.dirname(place), exist_ok=True)
                    create(place, *version, modified_ns)
            except FileExistsError:
                # Another process has made it, or it lies above a mount.
                if kind != "folder":
                    raise


def _help(pack: str, items: Sequence[Item], parent: int) -> int:
    """The exit code is the number of the error."""

    def check() -> None:
        if os.getppid() != parent:
            sys.exit(errno.EINTR)

    try:
        _make(pack, items, check)
    except OSError as error:
        return error.errno or errno.EIO
    return 0


if __name__ == "__main__":
    sys.exit(_help(*marshal.loads(sys.stdin.buffer.read())))
