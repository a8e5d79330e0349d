"""Choosing the sandbox's back end, and saying what it leaves open."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.git import text_of
from kodik_cli.processes.programs import run, system_program
from kodik_cli.sandbox.backend import Sandbox, find_fault

# The best first. Each is the class of that name in the module of that name.
BACKENDS = ("bubblewrap", "landlock", "srt")
NO_OWN_NETWORK = (
    "Commands share no network of their own here, which takes user namespaces and nsenter. "
    "So --allow-host has no effect on them, and reaching a server takes --network."
)

_KERNEL_SETTINGS = Path("/proc/sys")
_APPARMOR = (
    "AppArmor keeps bubblewrap from making user namespaces, as it does by default since Ubuntu "
    "24.04. To allow it, put `profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` after "
    "`abi <abi/4.0>,` in /etc/apparmor.d/bwrap, and run `sudo apparmor_parser -r` on that file."
)
# Each setting, the value that stops bubblewrap, and one that does not.
_SWITCHES = (
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def detect_backend() -> type[Sandbox] | None:
    """Return the best back end that works here, among those that KODIK_SANDBOX_BACKEND leaves."""
    choice = os.environ.get("KODIK_SANDBOX_BACKEND", "").strip().lower() or "auto"
    if choice not in ("auto", *BACKENDS, "none"):
        raise UsageError(
            f"KODIK_SANDBOX_BACKEND takes auto, {', '.join(BACKENDS)} or none, not {choice!r}."
        )
    candidates = (_working(name) for name in BACKENDS if choice in ("auto", name))
    return next(filter(None, candidates), None)


def describe() -> tuple[bool, str]:
    """Return whether a real command was held, and what the back end leaves open."""
    backend = detect_backend()
    if backend is None:
        return False, f"none, so every command asks first. {' '.join(filter(None, _why_none()))}"
    if fault := find_fault(backend):
        return False, f"{backend.name} failed its probe: {fault}"
    notes = [backend.left_open()]
    with (
        tempfile.TemporaryDirectory(prefix="kodik-") as scratch,
        closing(backend(Path(scratch), network=False)) as sandbox,
    ):
        notes += [] if sandbox.reaches_hosts() else [NO_OWN_NETWORK]
    if backend.name != "bubblewrap" and sys.platform == "linux":
        notes += ["bubblewrap holds more.", why_not_bubblewrap()]
    return True, " ".join(notes).strip()


@cache
def _working(name: str) -> type[Sandbox] | None:
    if sys.platform != "linux" and name != "srt":
        return None
    backend: type[Sandbox] = getattr(import_module(f"{__package__}.{name}"), name.title())
    return backend if backend.works() else None


def why_not_bubblewrap() -> str:
    bwrap = system_program("bwrap")
    is_restricted = _setting("kernel.apparmor_restrict_unprivileged_userns") == "1"
    if not os.path.exists(bwrap):
        then = f" {_APPARMOR}" if is_restricted else ""
        return f"bubblewrap is not installed; your system's package has that name.{then}"
    trial = [bwrap, "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-pid", "--unshare-net"]
    ran = run([*trial, "/bin/sh", "-c", ":"], environment={})
    if ran.returncode == 0:
        return ""
    said = f'bubblewrap fails with "{" ".join(ran.stderr.decode(errors="replace").split())}".'
    if is_restricted:
        return f"{said} {_APPARMOR}"
    for name, off, on in _SWITCHES:
        if _setting(name) == off:
            return f"{said} User namespaces are off; `sudo sysctl {name}={on}` switches them on."
    return f"{said} It needs namespaces, which a container usually forbids."


def _why_none() -> Iterator[str]:
    from kodik_cli.sandbox.srt import Srt, srt_program

    if (choice := os.environ.get("KODIK_SANDBOX_BACKEND", "auto")) != "auto":
        yield f"KODIK_SANDBOX_BACKEND is {choice}; unset it to try each back end."
    if choice == "none":
        return
    if sys.platform == "linux":
        yield why_not_bubblewrap()
    if not os.access(srt_program(), os.X_OK):
        yield (
            "srt was not found: run `npm install -g @anthropic-ai/sandbox-runtime`, and set "
            "KODIK_SRT to its path unless that is in a system folder."
        )
    elif fault := find_fault(Srt):
        yield f"srt failed its probe: {fault}"


def _setting(name: str) -> str:
    return text_of(_KERNEL_SETTINGS / name.replace(".", "/"))
