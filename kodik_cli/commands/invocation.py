"""What every command starts from. Each part is built when it is first needed."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kodik_cli import errors
from kodik_cli.cancel import CancelToken
from kodik_cli.commands.parameters import member
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import BOOLEANS, Settings
from kodik_cli.sessions.moves import Move, moves_around, renames_from
from kodik_cli.sessions.store import Session, find_session, get_session, running_here, take_note
from kodik_cli.ui.output import Output
from kodik_cli.values import value
from kodik_cli.workspace.bounds import find_root
from kodik_cli.workspace.git.worktrees import project_of
from kodik_cli.workspace.root import Workspace


@value
class GlobalOptions:
    directory: str | None = member("-C DIR", "Run as if started in DIR.")
    profile_name: str | None = member("--profile PROFILE", "Use another profile.")
    json: bool = member("--json", "Print the result as JSON.")
    quiet: bool = member("-q, --quiet", "Show no progress.")
    verbose: bool = member("--verbose", "Show more, tracebacks too.")
    no_input: bool = member("--no-input", "Never prompt.")


class Invocation:
    def __init__(self) -> None:
        # The options that had a plain word both before and after them.
        self.options_among_words: list[str] = []
        self.options = GlobalOptions()
        self.output = Output()
        self.cancel = CancelToken()
        # The workspace's root, once the database is open.
        self._root: Path | None = None

    def configure(self, options: GlobalOptions) -> None:
        variable = os.environ.get("KODIK_NO_INPUT", "").strip().lower()
        if BOOLEANS.get(variable, bool(variable)):
            options = replace(options, no_input=True)
        self.options = options
        self.output.configure(json=options.json, quiet=options.quiet, no_input=options.no_input)
        if options.verbose:
            _show_tracebacks()
        if options.directory is not None:
            try:
                os.chdir(options.directory)
            except OSError as error:
                raise UsageError(f"-C {options.directory}: {error.strerror}.") from None

    @cached_property
    def profile(self) -> Profile:
        return Profile.locate(self.options.profile_name)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.find(Path.cwd())

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.profile, self.workspace.root, self.output.emit)

    @cached_property
    def database(self) -> Database:
        database = Database.open(self.profile)
        # Sessions can be reached from a folder that has been deleted.
        with suppress(FileNotFoundError):
            self._root = find_root(Path.cwd())
        if self._root:
            self._follow(database, moves_around(database, self._root))
            take_note(database, self._root)
        return database

    def finish(self) -> None:
        """Take note of the workspace as the command leaves it.

        A turn changes the files by which its workspace would be known on another disk.
        """
        if self._root:
            take_note(self.database, self._root)

    def session(self, reference: str | None) -> Session:
        """Return the session that an ID argument or `-s` names. With neither, the likeliest one."""
        if reference is None:
            reference = os.environ.get("KODIK_SESSION") or None
        if reference is None:
            running = running_here(self.database, self.profile, self.workspace.root)
            if len(running) > 1:
                ids = ", ".join(session.id for session in running)
                raise ConflictError(f"Several sessions run here: {ids}. Choose one with -s.")
        database, root = self.database, self.workspace.root
        session = find_session(database, root, "last" if reference is None else reference)
        if session.workspace != root:
            self._follow(database, renames_from(database, session.workspace))
        return get_session(database, session.id)

    def at_hand(self, session: Session) -> Session:
        """Return the session, brought here if it is this project's and its worktree is gone."""
        if session.workspace.is_dir() or session.project != project_of(self.workspace.root):
            return session
        from kodik_cli.runtime.moves import adopt

        adopt(self.database, self.profile, session, self.workspace.root, self.output.emit)
        return get_session(self.database, session.id)

    def _follow(self, database: Database, moves: list[Move]) -> None:
        for move in moves:
            from kodik_cli.runtime.moves import follow

            follow(database, self.profile, move, self.output.emit)


def _show_tracebacks() -> None:
    import logging

    logger = logging.getLogger(errors.__name__)
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.DEBUG)
