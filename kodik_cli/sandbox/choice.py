"""Choosing the sandbox's back end, and saying what it leaves open."""

import os
import sys
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.sandbox.backend import Sandbox

# The best first. Each is the class of that name in the module of that name.
BACKENDS = ("bubblewrap", "landlock", "srt")
NO_OWN_NETWORK = (
    "Commands share no network of their own here, which takes user namespaces and nsenter. "
    "So --allow-host has no effect on them, and reaching a server takes --network."
)


def detect_backend() -> type[Sandbox] | None:
    """The best back end that works here, among those that KODIK_SANDBOX_BACKEND leaves."""
    choice = os.environ.get("KODIK_SANDBOX_BACKEND", "").strip().lower() or "auto"
    if choice not in ("auto", *BACKENDS, "none"):
        raise UsageError(
            f"KODIK_SANDBOX_BACKEND takes auto, {', '.join(BACKENDS)} or none, not {choice!r}."
        )
    candidates = (_working(name) for name in BACKENDS if choice in ("auto", name))
    return next(filter(None, candidates), None)


def describe() -> tuple[bool, str]:
    """Whether a real command was held, and what the back end leaves open."""
    import tempfile

    from kodik_cli.sandbox.diagnosis import why_not_bubblewrap
    from kodik_cli.sandbox.probe import find_fault

    backend = detect_backend()
    if backend is None:
        return False, f"none, so every command asks first. {_cure()}"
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


def _cure() -> str:
    from kodik_cli.sandbox.diagnosis import why_no_sandbox

    choice = os.environ.get("KODIK_SANDBOX_BACKEND", "auto")
    chosen = f"KODIK_SANDBOX_BACKEND is {choice}; unset it to try each back end. "
    return (chosen * (choice != "auto") + ("" if choice == "none" else why_no_sandbox())).strip()
