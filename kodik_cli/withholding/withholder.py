"""Putting placeholders for the secrets in a text, and the secrets back in an edit."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.withholding.known import Known, in_file, in_variables
from kodik_cli.withholding.shapes import Span, find_shapes
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.withholding.files import PrivateFiles

MARK = "[withheld:"
_PLACEHOLDER = r"\[withheld:[0-9a-f]{8}\]"
# Masks the providers' keys, which no mention or approval lets through, as its argument spells them.
MaskKeys = Callable[[Callable[[str], str]], Callable[[str], str]]


class Withholder:
    """Serves one turn, and its sub-agents' threads."""

    def __init__(
        self, workspace: Workspace, mask_keys: MaskKeys = lambda _: str, emit: Emit = ignore
    ) -> None:
        self.workspace = workspace
        self.without_keys = mask_keys(self._placeholder)
        self._emit = emit
        self._lock = threading.RLock()
        self._values: dict[str, str] = {}
        self._has_told = False

    def withhold(
        self,
        text: str,
        *,
        command: str | None = None,
        opened: Iterable[Path] = (),
        typed: Collection[str] = (),
        reads_files: bool = True,
    ) -> str:
        """Return the text without its secrets, but for those in `opened` files or `typed` words.

        With a `command`, it is the output of a program, which may have read or made any file.
        """
        text = self.without_keys(text)
        with self._lock:
            spans = sorted(self._find(text, command, reads_files))
        if spans:
            from kodik_cli.withholding.files import text_of

            given = [
                *typed,
                *(text_of(path) for path in opened if not self.workspace.is_denied(path)),
            ]
            values = {text[start:end] for start, end in spans}
            spared = {value for value in values if any(value in each for each in given)}
            text = self._replaced(text, (s for s in spans if text[s[0] : s[1]] not in spared))
        return text

    @property
    def has_withheld(self) -> bool:
        return bool(self._values)

    def tell_once(self) -> None:
        if not self._has_told:
            self._has_told = True
            self._emit(
                Notice("Secrets were withheld from the model. Mention a file to send it whole.")
            )

    def restorer(self, texts: Collection[str], *, from_anywhere: bool) -> Callable[[str], str]:
        """Return a function that puts back the secrets of these texts, and refuses any other."""
        for text in texts:
            self.withhold(text)

        def restore(found: re.Match[str]) -> str:
            value = self._values.get(found[0])
            if value and (from_anywhere or any(value in text for text in texts)):
                return value
            if any(found[0] in text for text in texts):
                return found[0]
            raise ToolError(
                f"{found[0]} stands for a secret that this file does not hold, so it cannot be "
                "written. Have the code read it from its variable or file."
            )

        return lambda text: re.sub(_PLACEHOLDER, restore, text)

    def _find(self, text: str, command: str | None, reads_files: bool) -> Iterator[Span]:
        known = self._in_variables
        if reads_files:
            is_new, files = "_files" not in vars(self), self._files
            if command is not None and not is_new:
                files.search(after_command=bool(command))
            files.refresh()
            if command is not None:
                yield from files.find_in_output(text, command)
            known = known | files.known
        root = str(self.workspace.root)
        for each in known:
            if each.name or each.value not in root:
                yield from each.find(text)
        yield from find_shapes(text)

    def _replaced(self, text: str, spans: Iterable[Span]) -> str:
        joined: list[list[int]] = []
        for start, end in spans:
            if joined and start < joined[-1][1]:
                joined[-1][1] = max(end, joined[-1][1])
            elif start < end:
                joined.append([start, end])
        parts: list[str] = []
        position = 0
        for start, end in joined:
            parts += text[position:start], self._placeholder(text[start:end])
            position = end
        return "".join([*parts, text[position:]])

    def _placeholder(self, value: str) -> str:
        digest = blake2b(value.encode(errors="replace"), digest_size=4, key=self._salt).hexdigest()
        self._values[placeholder := f"{MARK}{digest}]"] = value
        return placeholder

    @cached_property
    def _salt(self) -> bytes:
        """Return what lasts from turn to turn and is in no request, against guessed passwords."""
        return blake2b(repr((os.uname(), os.stat("/etc").st_ino, os.getuid())).encode()).digest()

    @cached_property
    def _in_variables(self) -> set[Known]:
        exports = self.workspace.exports
        return in_variables(os.environ) | (in_file("", exports) if exports else set())

    @cached_property
    def _files(self) -> "PrivateFiles":
        from kodik_cli.withholding.files import PrivateFiles

        return PrivateFiles(self.workspace)


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Return a JSON value with each of its strings changed, but not its keys."""
    if isinstance(value, dict):
        return {key: map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def refuse_placeholder(text: str) -> None:
    if MARK in text and (found := re.search(_PLACEHOLDER, text)):
        raise ToolError(
            f"{found[0]} only stands for a secret, and would be used as it is. Let the program "
            "read it from its variable or file. To change a file that holds one, use an edit tool."
        )
