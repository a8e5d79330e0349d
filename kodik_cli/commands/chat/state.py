"""What a chat knows between messages: its session, its options, and the status line's figures."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kodik_cli.agent.meter import count
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Event, Finished, Metered, SessionStarted, ignore
from kodik_cli.jobs.kept import Kept, running_kept
from kodik_cli.memory.sources import Sources
from kodik_cli.messages import Attachment
from kodik_cli.options import TurnOptions
from kodik_cli.providers.listing import Offer, list_offers
from kodik_cli.providers.select import connect
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import load_environment
from kodik_cli.sessions.listing import usage_by
from kodik_cli.sessions.log import read_records
from kodik_cli.sessions.records import Response
from kodik_cli.sessions.request import build_request
from kodik_cli.sessions.store import Session, get_session
from kodik_cli.text import counted
from kodik_cli.tools.context import Environment
from kodik_cli.ui.renderers import dollars

_FOLDER_WIDTH = 30


@dataclass
class ChatState:
    target: Target
    options: TurnOptions
    # What goes with the next message.
    attached: list[Attachment] = field(default_factory=list)
    # The last turn ended in a plan, and the person has not said what is to become of it.
    offers_plan: bool = False
    title: str = "New session"
    model: str = ""
    # A name that /model has questioned, and takes if it is given again.
    doubted_model: str = ""
    tokens: int = 0
    window: int = 0
    _earlier_cost: float = 0
    _turn_cost: float = 0
    _offers: list[Offer] = field(default_factory=list)

    @property
    def mode(self) -> str:
        return self.options.mode or self.target.handle.last_mode()

    @property
    def cost(self) -> float:
        return self._earlier_cost + self._turn_cost

    def session(self) -> Session:
        if self.target.is_new:
            raise UsageError("Nothing has been sent yet.")
        return get_session(self.target.handle.database, self.target.handle.id)

    def environment(self) -> Environment:
        handle, root, *_ = self.target
        return load_environment(handle.profile, root, str(Path.cwd()), self.options, ignore)

    def sources(self) -> Sources:
        env = self.environment()
        return Sources(env.workspace, env.profile, ignore, other_agents=env.settings.other_agents)

    def change(self, **options: Any) -> None:
        self.options = replace(self.options, **options)

    def attach(self, attachments: Iterable[Attachment]) -> None:
        self.attached = list(dict.fromkeys((*self.attached, *attachments)))

    def offers(self, cancel: CancelToken) -> list[Offer]:
        """Return the models that are ready for use. The servers are asked until one has some."""
        if not self._offers:
            env = self.environment()
            found = list_offers(None, env.settings, env.profile, cancel, ignore)
            self._offers = [each for each in found if each.bytes != 0 and "embed" not in each.name]
        return self._offers

    def kept(self) -> list[Kept]:
        handle = self.target.handle
        return running_kept(handle.profile, handle.profile.task_files(handle.id))

    def switch_to(self, target: Target) -> None:
        self.target, self.offers_plan = target, False
        self.measure()

    def observe(self, event: Event) -> None:
        match event:
            case SessionStarted(model=model):
                self.model, self.offers_plan = model or self.model, False
                self.title = self.session().title
            case Metered(tokens, window, cost):
                self.tokens, self.window, self._turn_cost = tokens, window, cost or 0
            case Finished(result):
                self._earlier_cost += result["usage"]["cost"] or 0
                self._turn_cost, self.offers_plan = 0, bool(result.get("plan"))

    def measure(self) -> None:
        """Read the figures anew, without asking any server."""
        handle = self.target.handle
        # The next message will name whatever is wrong with the model or the settings.
        with suppress(KodikError, OSError):
            settings = self.environment().settings
            name = self.options.model or settings.model or handle.last_model()
            model = connect(name, settings, handle.profile, CancelToken(), ignore, offline=True)
            self.model, self.window = model.name, model.window
        if self.target.is_new:
            self.title = self.target.name or "New session"
            self.tokens, self._earlier_cost, self._turn_cost = 0, 0, 0
            return
        self.title, records = self.session().title, read_records(handle.database, handle.id)
        self.tokens = count(records, build_request(records, vision=False)) if records else 0
        turns = usage_by(handle.database, "session", 0, handle.id).get(handle.id, ())
        costs = [usage.cost or 0 for usage in turns]
        # A running turn reports its whole cost again with each reply.
        is_counted = (turn := handle.open_turn()) and any(
            record.turn == turn and isinstance(record.body, Response) for record in records
        )
        self._turn_cost = costs.pop() if is_counted and costs and handle.is_running() else 0
        self._earlier_cost = sum(costs)

    def status_line(self) -> list[str]:
        kept, root, home = self.kept(), self.target.root, Path.home()
        folder = str("~" / root.relative_to(home) if root.is_relative_to(home) else root)
        parts = (
            self.mode.title(),
            self.model,
            folder if len(folder) <= _FOLDER_WIDTH else f"…/{root.name}",
            self.window and f"{self.tokens / self.window:.0%} of window",
            self.cost and dollars(self.cost),
            kept and counted(len(kept), "kept terminal"),
        )
        return [str(part) for part in parts if part]
