"""The editor's view of one session: its choices, and every turn once, wherever it ran."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from acp import schema

from kodik_cli.acp.editor import Editor
from kodik_cli.acp.updates import Updates
from kodik_cli.agent.meter import count
from kodik_cli.cancel import CancelToken
from kodik_cli.context.slash_commands import REVIEW, argument_hint, load_invocable
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Event, Metered, Notice, SessionStarted, ignore
from kodik_cli.memory.sources import Sources
from kodik_cli.options import EFFORTS, TurnOptions
from kodik_cli.ports import Person
from kodik_cli.providers.listing import list_offers
from kodik_cli.providers.local import store
from kodik_cli.providers.select import NoModelError, connect, lacks_model
from kodik_cli.runtime.approvals import relaying
from kodik_cli.runtime.control import POLL_SECONDS
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import load_environment
from kodik_cli.runtime.watch import relay_turn
from kodik_cli.sessions.listing import timestamp
from kodik_cli.sessions.log import read_records
from kodik_cli.sessions.records import Outcome, Prompt, Record
from kodik_cli.sessions.request import build_request
from kodik_cli.sessions.store import get_session
from kodik_cli.tools.context import Environment
from kodik_cli.tools.mcp_message import known_prompts

_MODES = {
    "code": "Edits files and runs commands",
    "plan": "Answers with a plan, and changes nothing",
    "ask": "Explains the code, and changes nothing",
    "debug": "Tests hypotheses, then fixes the fault",
    "educator": "Teaches step by step, and changes nothing",
    "review": "Reviews the changes, and changes nothing",
}
BUILT_IN_COMMANDS = {
    "compact": "Summarise the history",
    "newtask": "Start a new session from a summary of this one",
}
# Stands for no choice, while none has been made.
_DEFAULT = "default"
# A new session waits for the providers' lists.
_LISTING_SECONDS = 3


class Choices:
    def __init__(self, target: Target, cwd: Path, options: TurnOptions) -> None:
        # The editor shows the mode, so a turn from a shell must not change it unseen.
        self.options = replace(options, mode=options.mode or target.handle.last_mode())
        self._target = target
        self._cwd = cwd
        self._granted = options.permissions.allow_write
        self._models = _offered_models(self.environment())

    def environment(self) -> Environment:
        handle, root, *_ = self._target
        return load_environment(handle.profile, root, str(self._cwd), self.options, ignore)

    def require_model(self) -> None:
        """Fail as a message would, if there is no model or it lacks its key."""
        env, cancel = self.environment(), CancelToken()
        name = self.options.model or env.settings.model or self._target.handle.last_model()
        if lacks_model(name, env.settings, cancel):
            raise NoModelError
        if name:
            connect(name, env.settings, env.profile, cancel, ignore, offline=True)

    def open_folders(self, folders: Iterable[Path]) -> None:
        """Grant the other folders of the editor's project, in place of those it named before."""
        others = (str(folder) for folder in folders if not folder.is_relative_to(self._target.root))
        permissions = replace(self.options.permissions, allow_write=(*self._granted, *others))
        self.options = replace(self.options, permissions=permissions)

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=k, name=k.title(), description=v) for k, v in _MODES.items()]
        return schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)

    @property
    def mode(self) -> str:
        assert self.options.mode
        return self.options.mode

    def config_options(self) -> list[schema.SessionConfigOptionSelect]:
        options, handle, settings = self.options, self._target.handle, self.environment().settings
        model = options.model or settings.model or handle.last_model()
        level = options.reasoning or handle.last_reasoning() or settings.reasoning
        return [
            _select("mode", "mode", self.mode, {mode: mode.title() for mode in _MODES}),
            _select("model", "model", model, {name: name for name in self._models}),
            _select("reasoning", "thought_level", level, {each: each for each in EFFORTS}),
        ]

    def choose(self, key: str, value: str | bool) -> None:
        """Set an option, which counts from the next message on."""
        allowed = {"mode": tuple(_MODES), "reasoning": EFFORTS}
        if key not in ("model", *allowed):
            raise UsageError(f"There is no option {key!r}. They are mode, model and reasoning.")
        if not (isinstance(value, str) and value.strip()):
            raise UsageError(f"The option {key} takes a name.")
        chosen = None if value == _DEFAULT and key != "mode" else value
        if chosen and key == "model":
            env = self.environment()
            connect(chosen, env.settings, env.profile, CancelToken(), ignore, offline=True)
        elif chosen and chosen not in allowed[key]:
            raise UsageError(f"The option {key} takes {', '.join(allowed[key])}, not {value!r}.")
        self.options = replace(self.options, **{key: chosen})  # type: ignore[arg-type]

    def commands(self) -> list[schema.AvailableCommand]:
        env = self.environment()
        sources = Sources(
            env.workspace, env.profile, ignore, other_agents=env.settings.other_agents
        )
        found = load_invocable(sources, project=self.options.project_context, cwd=env.cwd)
        own = [
            _command(name, each.description, argument_hint(each) or "arguments, if any")
            for name, each in found.items()
            if each.for_user and name not in BUILT_IN_COMMANDS
        ]
        own += [] if "review" in found else [_command("review", REVIEW, "what to look at")]
        prompts = known_prompts(env, project=self.options.project_context).items()
        own += (_command(name, each.description, each.hint) for name, each in prompts)
        return [*(_command(*entry) for entry in BUILT_IN_COMMANDS.items()), *own]


def _offered_models(env: Environment) -> list[str]:
    """Return the models on offer. A provider that fails says why when a message goes to it."""
    late = KodikError("The providers took too long to list their models.")
    with suppress(KodikError), CancelToken().within(_LISTING_SECONDS, late) as cancel:
        offers = list_offers(None, env.settings, env.profile, cancel, ignore)
        served = [offer.name for offer in offers if offer.bytes is None]
        return [*served, "local", "local/tiny"] if store.is_available() else served
    return []


def _select(
    key: str, category: str, current: str | None, names: Mapping[str, str]
) -> schema.SessionConfigOptionSelect:
    current = current or _DEFAULT
    names = names if current in names else {current: current, **names}
    options = [schema.SessionConfigSelectOption(value=k, name=v) for k, v in names.items()]
    return schema.SessionConfigOptionSelect(
        id=key, name=key.title(), category=category, current_value=current, options=options
    )


def _command(name: str, description: str, hint: str = "") -> schema.AvailableCommand:
    takes = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint))
    return schema.AvailableCommand(
        name=name, description=description, input=takes if hint else None
    )


class View:
    def __init__(self, editor: Editor, target: Target, choices: Choices) -> None:
        self.send = partial(editor.update, target.handle.id)
        # The turn of another process that is being shown.
        self.followed: str | None = None
        self._handle = target.handle
        self._choices = choices
        self._shown: set[str] = set()
        self._spent = 0.0
        self.updates = partial(Updates, editor, target, lambda: self._spent)
        # Held while a turn that runs elsewhere is being shown.
        self._lock = threading.RLock()

    def warn(self, text: str) -> None:
        self.updates()(Notice(text, "warning"))

    def start_over(self, *, replays: bool) -> None:
        """Replay the session, or take all that has ended for shown if no replay is wanted."""
        with self._lock:
            self._shown = set() if replays else {record.turn for record in self._records()}
            self._shown.discard(self._running_turn() or "")
            self.catch_up()

    def catch_up(self, before: str | None = None) -> None:
        """Replay the turns that have not been shown, up to that one or to the running one."""
        with self._lock:
            before = before or self._running_turn()
            records = self._records()
            turns = [record.turn for record in records]
            if undone := self._shown.difference(turns):
                self.warn("A restore has taken messages back. Load the session again.")
                self._shown -= undone
            records = records[: turns.index(before)] if before in turns else records
            self._spent = _cost(records)
            self.updates().replay(each for each in records if each.turn not in self._shown)
            self._shown.update(record.turn for record in records)

    def begin(self, turn: str) -> None:
        """Catch up to a turn, which the caller then shows as it runs."""
        with self._lock:
            self.catch_up(turn)
            self._shown.add(turn)

    def follow(self, person: Person, cancel: CancelToken, gives_way: Callable[[], bool]) -> None:
        """Show what another process runs, and ask its approvals here, until it is done."""
        while self._handle.is_running():
            with self._lock:
                # In this order, the turn cannot be that of the editor's own next message.
                turn = self._running_turn()
                if gives_way():
                    return
                if turn and turn not in self._shown:
                    self._relay(turn, person, cancel)
            cancel.sleep(POLL_SECONDS)
        if not gives_way():
            self.catch_up()
            self.show_state()

    def show_state(self) -> None:
        """Send the commands, the title and the options, which a turn may have changed."""
        self.send(schema.AvailableCommandsUpdate(available_commands=self._choices.commands()))
        if self._handle.exists():
            session = get_session(self._handle.database, self._handle.id)
            updated = timestamp(session.updated_at)
            self.send(schema.SessionInfoUpdate(title=session.title, updated_at=updated))
            self.send(schema.ConfigOptionUpdate(config_options=[*self._choices.config_options()]))

    def show_usage(self) -> None:
        """Send how full the window is between turns. A running turn reports that itself."""
        if not (name := self._handle.last_model()):
            return
        env, records = self._choices.environment(), self._records()
        # The session's last model may be one that is no longer set up.
        with suppress(KodikError):
            model = connect(name, env.settings, env.profile, CancelToken(), ignore, offline=True)
            used = count(records, build_request(records, vision=model.vision))
            self.updates()(Metered(used, model.window, None))

    def _relay(self, turn: str, person: Person, cancel: CancelToken) -> None:
        updates = self.updates()
        relay = relaying(self._handle, person, cancel, updates)

        def show(event: Event) -> None:
            # A turn that has just ended is left to the replay: its events may be gone.
            if isinstance(event, SessionStarted) and not self._handle.result_of(turn):
                self.begin(turn)
                prompts = (each for each in self._records() if isinstance(each.body, Prompt))
                updates.replay([next(each for each in prompts if each.turn == turn)])
            if turn in self._shown:
                relay(event)

        self.followed = turn
        try:
            relay_turn(self._handle, turn, cancel, show)
        finally:
            self.followed = None

    def _running_turn(self) -> str | None:
        return self._handle.open_turn() if self._handle.is_running() else None

    def _records(self) -> list[Record]:
        handle = self._handle
        return read_records(handle.database, handle.id) if handle.exists() else []


def _cost(records: list[Record]) -> float:
    bodies = (record.body for record in records if record.origin != "imported")
    return sum(each.result["usage"]["cost"] or 0.0 for each in bodies if isinstance(each, Outcome))
