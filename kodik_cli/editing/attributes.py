"""A file's extended attributes, which a new file in its place would lack."""

import os
import sys
from pathlib import Path

# The system gives these to a new file by itself.
_AUTOMATIC = ("security.selinux", "com.apple.provenance")


def extended_attributes(path: Path) -> list[str]:
    try:
        names = _on_macos(path) if sys.platform == "darwin" else os.listxattr(path)
    except (OSError, AttributeError):
        return []
    return [name for name in names if name not in _AUTOMATIC]


def _on_macos(path: Path) -> list[str]:
    """Python has `os.listxattr` on Linux only."""
    import ctypes

    names = ctypes.create_string_buffer(64 * 1024)
    size = ctypes.CDLL(None).listxattr(os.fsencode(path), names, ctypes.c_size_t(len(names)), 0)
    return [os.fsdecode(name) for name in names.raw[: max(size, 0)].split(b"\0") if name]
