"""Keeps a network namespace in being, and makes sockets in it for kodik.

It runs as a script and imports nothing of kodik's. Its input is a unix socket, and it ends when
that closes, as it does however kodik ends.
"""

# The `socket` module would double the time to start.
import _socket
import os
import struct
import sys

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 1


def _leave_network() -> None:
    import ctypes
    import fcntl

    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(_NEW_NETWORK | (_NEW_USER if user else 0)):
        sys.exit(1)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    fcntl.ioctl(_socket.socket(), _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _serve() -> None:
    kodik = _socket.socket(fileno=0)
    kodik.send(b"%d" % os.getpid())
    while request := kodik.recv(2):
        try:
            made = _socket.socket(*request)
        except OSError:
            kodik.send(b"-")
            continue
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", made.fileno()))
        kodik.sendmsg([b"+"], [rights])
        made.close()


if __name__ == "__main__":
    if sys.argv[1:] == ["unshare"]:
        _leave_network()
    _serve()
