"""Loading what tool calls will need in the time that the model takes to reply."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.toolset import Toolset

# A reply that comes sooner would only be held up. Connecting takes a part of this time.
_PATIENCE_SECONDS = 0.12
# In pieces, since a reply waits for the piece that is being loaded.
_FOR_ANY_CALL = ("pydantic_core", "pydantic.fields", "kodik_cli.permissions.policy")
_FOR_CHANGES = (
    "kodik_cli.checkpoints.recorder",
    "kodik_cli.permissions.blocks",
    "kodik_cli.shell.script",
    "kodik_cli.permissions.commands",
)


class Preloader:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._steps: list[Callable[[], object]] = [
            *(partial(import_module, name) for name in _FOR_ANY_CALL),
            *(tool.load for tool in toolset.common("read")),
        ]
        self._expects_changes = False

    def expect_changes(self) -> None:
        """A turn that has made one call is likely to go on to edits and commands."""
        if self._expects_changes or self._toolset.mode not in WRITING_MODES:
            return
        self._expects_changes = True
        self._steps += [tool.load for tool in self._toolset.common("edit", "command")]
        self._steps += [*(partial(import_module, name) for name in _FOR_CHANGES), _find_sandbox]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a request. Nothing is being loaded once the block has ended."""
        is_over = threading.Event()

        def load() -> None:
            is_over.wait(_PATIENCE_SECONDS if self._steps else 0)
            while self._steps and not is_over.is_set():
                # The call that needs this step will meet its failure again, and report it.
                with suppress(Exception):
                    self._steps.pop(0)()

        loader = threading.Thread(target=load)
        loader.start()
        try:
            yield
        finally:
            is_over.set()
            loader.join()


def _find_sandbox() -> None:
    import_module("kodik_cli.jobs.jobs")
    import_module("kodik_cli.sandbox.choice").detect_backend()
