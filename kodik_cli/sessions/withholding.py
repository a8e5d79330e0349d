"""The one place where secrets are withheld: as a record is committed.

Requests, summaries and quotations are all made of records, so none of them needs to know.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from os.path import isabs
from pathlib import Path

from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.sessions.records import (
    ApprovalGiven,
    Body,
    CallResult,
    CallStart,
    Description,
    Note,
    Prompt,
    Setup,
)
from kodik_cli.withholding.withholder import MARK, Withholder
from kodik_cli.workspace.root import is_secret_file

_EXPLANATION = (
    "[kodik] Each [withheld:ID] hides a secret or a denied file's text from you alone: files and "
    "programs have the real one. In an edit, copy it as it is. Do not try to uncover it."
)


class RecordFilter:
    def __init__(self, secrets: Withholder, remarks: str = "") -> None:
        """`remarks` are kodik's own words on the options, which end the turn's message."""
        self.secrets, self._remarks = secrets, remarks
        self._commands: set[str] = set()
        self._is_approved = False
        self._has_explained = False

    def apply(self, body: Body, granted: Iterable[str], typed: list[str]) -> Body:
        """Return the record for a model. What the user has mentioned or typed stays whole."""
        root = self.secrets.workspace.root

        def withhold(
            text: str, command: str | None = None, opened: Iterable[str | Path] = ()
        ) -> str:
            files = (root / name for name in chain(granted, opened))
            kept = self.secrets.withhold(text, command=command, opened=files, typed=typed)
            return kept if kept == text else self._explained(kept)

        match body:
            case ApprovalGiven(approved=approved):
                self._is_approved = approved
            case CallStart(call_id, "command"):
                self._commands.add(call_id)
            case CallResult(call_id, output=output):
                # Long output is saved outside the workspace, and read from there.
                is_output = call_id in self._commands or any(map(isabs, output.data.paths))
                command = output.data.command if is_output else None
                content = withhold(output.content, command, self._opened(output.data))
                self._is_approved = False
                if content != output.content:
                    return replace(body, output=replace(output, content=content))
            case Prompt(words, sent) if sent == f"{words}\n\n{self._remarks}":
                # No file has gone into it, so it need not wait for a search of the workspace.
                return body
            case Prompt(words, sent) if added := sent.removeprefix(words):
                mentioned = (each.target for each in body.attachments if each.kind == "file")
                typed, lead = [*typed, words], sent.removesuffix(added)
                return replace(body, sent=lead + withhold(added, "", mentioned))
            case Note(text, key):
                kept = withhold(text, None if key else "")
                # A check's output comes with its secrets withheld.
                is_new = not key and MARK in kept and not kept.endswith(_EXPLANATION)
                return replace(body, text=self._explained(kept) if is_new else kept)
            case Description(text=text):
                return replace(body, text=withhold(text))
            case Setup(system=system):
                # The first request does not wait for a search of the workspace.
                kept = self.secrets.withhold(system, reads_files=False)
                return body if kept == system else replace(body, system=self._explained(kept))
        return body

    def relay(self, body: Body) -> None:
        """Tell the user if secrets were withheld from an attempt's record, as it cannot."""
        match body:
            case Note(text) | CallResult(output=ToolOutput(text)) if text.endswith(_EXPLANATION):
                self.secrets.tell_once()

    def _explained(self, text: str) -> str:
        self.secrets.tell_once()
        had_explained, self._has_explained = self._has_explained, True
        return text if had_explained else f"{text}\n{_EXPLANATION}"

    def _opened(self, data: ToolData) -> Iterator[Path]:
        """Yield the files that a call was approved to read. The gate asks about any secret one."""
        workspace = self.secrets.workspace
        for name in () if data.edited else data.paths:
            if self._is_approved or is_secret_file(name):
                yield workspace.root / name
        if data.command:
            from kodik_cli.shell.operands import named_paths
            from kodik_cli.shell.script import parse_script

            for operand in named_paths(parse_script(data.command, workspace.root)):
                if operand.opened and not operand.changed and workspace.is_private(operand.path):
                    yield operand.path
