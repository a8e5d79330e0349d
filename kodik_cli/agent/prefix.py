"""Keeping the start of every request the same, and the model's context up to date all the same."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.codec import dumps
from kodik_cli.context.prompt_context import Piece
from kodik_cli.sessions.records import Note, Setup
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import valid_unicode
from kodik_cli.tools.toolset import Toolset
from kodik_cli.workspace.git.worktrees import current_branch
from kodik_cli.workspace.listing import top_level
from kodik_cli.workspace.root import Workspace
from kodik_cli.workspace.toolchains import describe_toolchains

_TOP_LEVEL_ENTRIES = 40
_TOP_LEVEL_BYTES = 300


@cache
def prompt_text(name: str) -> str:
    return (Path(__file__).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()


class Prefix:
    def __init__(self, turn: PreparedTurn, log: TurnLog, toolset: Toolset, role: str) -> None:
        """Follow the log, with the standing prompt that `role` names."""
        self._turn, self._log, self._toolset, self._role = turn, log, toolset, role
        self._workspace = turn.env.workspace
        self._is_current = False
        self._paths_seen = 0

    def updates(self) -> list[Setup | Note]:
        """Return the records to commit before the next request."""
        state, turn, options = self._log.state, self._turn, self._turn.options
        model, tools = turn.model.name, self._toolset.specs()
        setup = Setup(turn.mode, model, "", tools, options.project_context, options.memory)
        old, root = state.setup, valid_unicode(f"Workspace root: {self._workspace.root}\n")
        # The workspace may have been moved since.
        if not old or replace(old, system="", versions={}) != setup or root not in old.system:
            sections = self.sections()
            system = valid_unicode("\n\n".join(section.text for section in sections))
            versions = {section.key: section.version for section in sections if section.key}
            self._is_current, self._paths_seen = True, 0
            return [replace(setup, system=system, versions=versions), *self._triggered(versions)]
        changes = [] if self._is_current else self._changes(old)
        self._is_current = True
        return [*changes, *self._triggered(state.context_versions)]

    def sections(self) -> list[Piece]:
        """Return the parts of a new system prompt."""
        instructions = f"{prompt_text('base')}\n\n{prompt_text(self._role)}"
        return [
            Piece("", "", "system", f"{instructions}\n\n{self._environment()}"),
            *self._pieces(),
        ]

    def _pieces(self) -> list[Piece]:
        pieces = list(self._turn.prompt_context.pieces())
        folder = self._workspace.display(self._turn.env.cwd)
        if folder != ".":
            pieces.append(Piece("cwd", folder, "system", f"The user is in the folder {folder}."))
        if branch := current_branch(self._workspace.root):
            pieces.append(Piece("git branch", branch, "system", f"Git branch: {branch}"))
        if not self._toolset.has("user") and self._role == self._toolset.mode:
            pieces.append(Piece("no questions", "1", "system", prompt_text("no_questions")))
        return pieces

    def _changes(self, setup: Setup) -> list[Note]:
        """Return notes of what has changed on disk since an earlier turn."""
        sent = self._log.state.context_versions
        pieces = {piece.key: piece for piece in self._pieces()}
        notes = [
            _note(piece, "This replaces its earlier version.\n" if sent.get(key) else "")
            for key, piece in pieces.items()
            if sent.get(key) != piece.version
        ]
        gone = (key for key in setup.versions if key not in pieces and sent[key])
        return notes + [Note(f"This context no longer applies: {key}", key) for key in gone]

    def _triggered(self, sent: Mapping[str, str | None]) -> list[Note]:
        touched = list(self._log.state.touched)[self._paths_seen :]
        self._paths_seen += len(touched)
        paths = [self._workspace.root / path for path in touched]
        pieces = self._turn.prompt_context.triggered_by(paths) if paths else []
        return [_note(piece) for piece in pieces if sent.get(piece.key) != piece.version]

    def _environment(self) -> str:
        system, workspace = os.uname(), self._workspace
        place = (
            f"# Environment\nOS: {system.sysname} {system.machine}. "
            f"Date: {time.strftime('%Y-%m-%d')}.\n"
            f"Workspace root: {workspace.root}\n"
            f"Top level: {_top_level(workspace)}"
        )
        return "\n".join([place, *describe_toolchains(workspace)])


def _top_level(workspace: Workspace) -> str:
    """List the root's entries. If they are too many, dot files go first and folders last."""
    names = top_level(workspace, _TOP_LEVEL_ENTRIES)
    kept = sorted(names, key=lambda name: (name.startswith("."), not name.endswith("/")))
    while len(valid_unicode(dumps(kept)).encode()) > _TOP_LEVEL_BYTES:
        kept.pop()
    return dumps(sorted(kept)) + (" and more" if len(kept) < len(names) else "")


def _note(piece: Piece, lead: str = "") -> Note:
    return Note(valid_unicode(lead + piece.text), piece.key, piece.version)
