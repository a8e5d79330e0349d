"""What a command is made of: the declarations of its verbs, and the invocation it starts from."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, field, replace
from functools import cached_property, partial
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from kodik_cli import errors
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.mcp.config import Server, load_servers
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import BOOLEANS, Settings
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.sessions.moves import Move, moves_around, renames_from
from kodik_cli.sessions.store import Session, find_session, get_session, running_here, take_note
from kodik_cli.ui.output import Output
from kodik_cli.values import value
from kodik_cli.workspace.bounds import find_root
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.memory.sources import Sources
    from kodik_cli.runtime.handle import SessionHandle
    from kodik_cli.withholding.withholder import Withholder

Method = TypeVar("Method", bound=Callable[..., int | None])
# The values of an option that may be given several times.
Repeated = list[str] | None


def verb(*examples: str, takes_command: bool = False) -> Callable[[Method], Method]:
    """Make a method a verb of its command. A command that has no verbs marks `__call__`.

    Each parameter is an `option`, an `argument`, or a dataclass of options that commands share.
    With `takes_command`, all after the first word is another program's, options included.
    """

    def mark(method: Method) -> Method:
        vars(method).update(examples=examples, takes_command=takes_command)
        return method

    return mark


def option(spelling: str, help: str, default: object = MISSING, **bounds: Any) -> Any:
    """Declare `--json`, which is False unless given, or `-m, --model MODEL`, which is None."""
    *short, last = spelling.split(", ")
    flag, _, metavar = last.partition(" ")
    if default is MISSING:
        default = None if metavar else False
    declared = typer.Option(*short, flag, metavar=metavar or None, help=help, **bounds)
    return field(default=default, metadata={"typer": declared})


def argument(metavar: str, help: str, default: object = Parameter.empty, **bounds: Any) -> Any:
    declared = typer.Argument(metavar=metavar, help=help, **bounds)
    return field(default=default, metadata={"typer": declared})


def refuse_clashes(clashes: Mapping[str, object]) -> None:
    """Raise the first complaint that applies."""
    for complaint, applies in clashes.items():
        if applies:
            raise UsageError(complaint)


SESSION = option("-s, --session ID", "The session; else $KODIK_SESSION, else the last.")
LOCK = option("--lock-fd N", "The lock that a background process inherits.", hidden=True)


@value
class GlobalOptions:
    directory: str | None = option("-C DIR", "Run as if started in DIR.")
    profile_name: str | None = option("--profile PROFILE", "Use another profile.")
    json: bool = option("--json", "Print the result as JSON.")
    quiet: bool = option("-q, --quiet", "Show no progress.")
    verbose: bool = option("--verbose", "Show more, tracebacks too.")
    no_input: bool = option("--no-input", "Never prompt.")


class Invocation:
    """Each part is built when it is first needed."""

    # The workspace's root, once the database is open.
    _noted: Path | None = None

    def __init__(self) -> None:
        self.options, self.output, self.cancel = GlobalOptions(), Output(), CancelToken()

    def configure(self, options: GlobalOptions) -> None:
        variable = os.environ.get("KODIK_NO_INPUT", "").strip().lower()
        if BOOLEANS.get(variable, bool(variable)):
            options = replace(options, no_input=True)
        self.options = options
        self.output.configure(json=options.json, quiet=options.quiet, no_input=options.no_input)
        if options.verbose:
            import logging

            logger = logging.getLogger(errors.__name__)
            logger.handlers = [logging.StreamHandler()]
            logger.setLevel(logging.DEBUG)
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

    @property
    def root(self) -> Path:
        return self.workspace.root

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.profile, self.root, self.output.emit)

    @cached_property
    def servers(self) -> list[Server]:
        """Load the settings with them, so that one warning names all that is not trusted."""
        with Trust(self.profile, self.root).reporting(emit := self.output.emit) as trust:
            self.settings = load_settings(self.profile, self.root, emit, trust=trust)
            others = self.settings.other_agents
            return load_servers(self.profile, self.root, trust, emit, other_agents=others)

    @cached_property
    def sources(self) -> "Sources":
        from kodik_cli.memory.sources import Sources

        others = self.settings.other_agents
        return Sources(self.workspace, self.profile, self.output.emit, other_agents=others)

    @cached_property
    def database(self) -> Database:
        database = Database.open(self.profile)
        # Sessions can be reached from a folder that has been deleted.
        with suppress(FileNotFoundError):
            self._noted = find_root(Path.cwd())
        if self._noted:
            self._follow(database, moves_around(database, self._noted))
            take_note(database, self._noted)
        return database

    def finish(self) -> None:
        # A turn changes the files by which its workspace would be known on another disk.
        if self._noted:
            take_note(self.database, self._noted)

    def session(self, reference: str | None) -> Session:
        """Return the session that an ID argument or `-s` names. With neither, the likeliest one."""
        if reference is None:
            reference = os.environ.get("KODIK_SESSION") or None
        if reference is None:
            running = running_here(self.database, self.profile, self.root)
            if len(running) > 1:
                ids = ", ".join(session.id for session in running)
                raise ConflictError(f"Several sessions run here: {ids}. Choose one with -s.")
        session = find_session(self.database, self.root, "last" if reference is None else reference)
        if session.workspace != self.root:
            self._follow(self.database, renames_from(self.database, session.workspace))
        return get_session(self.database, session.id)

    def handle_of(self, session: Session) -> "SessionHandle":
        from kodik_cli.runtime.handle import SessionHandle

        return SessionHandle.of(self.profile, self.database, session)

    def withholder_for(self, root: Path) -> "Withholder":
        from kodik_cli.providers.keys import redactor
        from kodik_cli.withholding.withholder import Withholder

        return Withholder(Workspace(root), partial(redactor, self.settings))

    @contextmanager
    def watching(self, session_id: str) -> Iterator[None]:
        """Report an interruption as `detached`, since it ends this command and not the session."""
        from kodik_cli.agent.result import Failure, TurnResult

        try:
            yield
        except (Cancelled, KeyboardInterrupt) as cause:
            stop = cause if isinstance(cause, Cancelled) else Cancelled("stop")
            if stop.reason in ("pipe", "limit"):
                raise
            message = f"No longer waiting. See `kodik session status {session_id}`."
            self.output.note(message)
            # Among events, a result would pass for the end of the turn.
            if not self.output.events:
                error = Failure("interrupted", message)
                result = TurnResult(session_id, None, "detached", stop.exit_code, error=error)
                self.output.result(result.to_json())
            raise typer.Exit(stop.exit_code) from None

    def _follow(self, database: Database, moves: list[Move]) -> None:
        for move in moves:
            from kodik_cli.runtime.moves import follow

            follow(database, self.profile, move, self.output.emit)


class Command(Invocation):
    """It begins with all that the invocation has opened, so one command can use another."""

    def __init__(self, invocation: Invocation) -> None:
        vars(self).update(vars(invocation))


class OnSession(Command):
    """A command whose every verb takes `-s`."""

    def __init__(self, invocation: Invocation, session_id: str | None = SESSION) -> None:
        super().__init__(invocation)
        self.session_id = session_id

    @cached_property
    def chosen(self) -> Session:
        return self.session(self.session_id)
