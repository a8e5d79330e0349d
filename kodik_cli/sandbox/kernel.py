"""The Linux calls with which a thread gives up rights for itself and for what it starts."""

import ctypes
import errno
import os
import socket
import struct
from typing import NamedTuple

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


class _Machine(NamedTuple):
    architecture: int
    socket: int
    socketpair: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 41, 53), "aarch64": _Machine(0xC00000B7, 198, 199)}


def is_known_machine() -> bool:
    return os.uname().machine in _MACHINES and struct.calcsize("P") == 8


def system_call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    return _checked(_libc.syscall(ctypes.c_long(number), *words))


def join_network(descriptor: int) -> None:
    """Only root may, since a process with threads cannot join a user namespace."""
    _checked(_libc.setns(descriptor, _NEW_NETWORK))


def drop_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # The thread outlives the command's start by an instant, and kodik's memory holds the keys.
    _prctl(_PR_SET_DUMPABLE, 0)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    kept = sets[1] & _FILE_CAPABILITIES
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def close_sockets(*, network: bool) -> None:
    """Leave only connected pairs, which reach nobody else, and with `network` the internet's."""
    machine = _MACHINES[os.uname().machine]
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ()
    new_socket = [(_LOAD, 0, 0, _FIRST_ARGUMENT), *_allow_only(families)]
    # A pair of datagram sockets could still send to any address.
    pair_types = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    new_pair = [(_LOAD, 0, 0, _SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *_allow_only(pair_types)]
    refuse = (_RETURN, 0, 0, _REFUSE)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        *[(_IF_EQUAL, 1, 0, machine.architecture), refuse],
        (_LOAD, 0, 0, _CALL),
        *[(_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse],
        # io_uring makes sockets without the call.
        *[(_IF_EQUAL, 0, 1, _IO_URING_SETUP), refuse],
        *[(_IF_EQUAL, 0, len(new_socket), machine.socket), *new_socket],
        *[(_IF_EQUAL, 0, len(new_pair), machine.socketpair), *new_pair],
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
