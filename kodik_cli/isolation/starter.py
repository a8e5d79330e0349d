"""The process that forks a turn's workers, so that they share one start of Python.

It never reaps them. So while it lives, the turn can signal one without hitting a stranger.
"""

import atexit
import gc
import os
import select
import socket
import sys
from importlib import import_module
from pathlib import Path

from kodik_cli.processes.programs import succeeds, system_program

# What every worker needs, and then what an attempt does. Those are loaded while none is asked for.
_MODULES = ("kodik_cli.isolation.worker", "kodik_cli.jobs.jobs")
_LATER_MODULES = (
    *("kodik_cli.providers.model", "httpcore", "kodik_cli.permissions.policy"),
    *("kodik_cli.checkpoints.recorder", "kodik_cli.tools.shell", "kodik_cli.tools.edit.edit_file"),
)
_MAX_DESCRIPTORS = 3


def main(descriptor: str, *probe: str) -> None:
    """Say how copies can be mounted, given a workspace and a scratch folder, and then serve."""
    # Imports make many objects and no garbage, and freeing them at the end only takes time.
    gc.set_threshold(100_000)
    atexit.register(os._exit, 0)
    with socket.socket(fileno=int(descriptor)) as turn:
        turn.sendall(f"{choose_method(*map(Path, probe)) if probe else 'elsewhere'}\n".encode())
        worker, _ = map(import_module, _MODULES)
        # The workers inherit the answer.
        import_module("kodik_cli.sandbox.choice").detect_backend()
        later = list(_LATER_MODULES)
        while descriptors := _next_request(turn, later):
            if os.fork() == 0:
                break
            for each in descriptors:
                os.close(each)
    if descriptors:
        os.setsid()
        worker.serve(descriptors)


def _next_request(turn: socket.socket, modules: list[str]) -> list[int]:
    while modules and not select.select([turn], [], [], 0)[0]:
        import_module(modules.pop(0))
    gc.freeze()
    return socket.recv_fds(turn, 1, _MAX_DESCRIPTORS)[1]


def choose_method(root: Path, scratch: Path) -> str:
    """Find out by trying, in a folder on the disk of the copies. The sandbox has to work inside."""
    from kodik_cli.isolation.mounting import mount_copy

    (tree := scratch / "tree").mkdir(parents=True, exist_ok=True)
    sandbox = [system_program("bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--unshare-net"]
    for method in ("overlay", "read-only"):
        if (child := os.fork()) == 0:
            works = False
            try:
                mount_copy(tree, root, (), layered=method == "overlay")
                if method == "overlay":
                    os.setxattr(tree, "user.kodik", b"")
                works = succeeds([*sandbox, "--proc", "/proc", "/bin/sh", "-c", ":"])
            finally:
                os._exit(not works)
        if os.waitpid(child, 0)[1] == 0:
            return method
    return "elsewhere"


if __name__ == "__main__":
    main(*sys.argv[1:])
