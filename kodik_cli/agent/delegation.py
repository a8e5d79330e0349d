"""Sub-agents: a history of their own, inside their parent's mode, gate and budget.

One that a file defines has its own prompt, tools and model.
"""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.agent.agent import Agent
from kodik_cli.agent.loop import run_loop
from kodik_cli.agent.prepared import AgentContext, PreparedTurn
from kodik_cli.agent.repair import answer_open_calls
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.supervisor import Supervisor
from kodik_cli.context.agent_types import BUILT_IN, AgentType
from kodik_cli.context.skills import slash_name
from kodik_cli.errors import KodikError, LimitError, ProviderError, ToolError, UsageError
from kodik_cli.events import CallBegan, CallEnded, Event, Metered, Notice, Reasoning, Text
from kodik_cli.messages import Reply, ToolCall, ToolData, ToolOutput
from kodik_cli.ports import Model, Traits
from kodik_cli.profile.hook_sources import IN_HOOK
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.client import Client
from kodik_cli.providers.discovery import chat_models
from kodik_cli.providers.endpoints import locate
from kodik_cli.providers.select import connect
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import Outcome, Prompt
from kodik_cli.sessions.request import from_kodik
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session, new_id
from kodik_cli.sessions.withholding import RecordFilter
from kodik_cli.text import counted, some_of
from kodik_cli.tools.agent_tools import command_veto, narrowed, tool_problems
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES

if TYPE_CHECKING:
    from kodik_cli.hooks.files import HookFile
    from kodik_cli.hooks.sessions import AgentHooks

_LISTING_SECONDS = 10


def run_sub_agent(
    parent: AgentContext, hooks: "AgentHooks | None", name: str, goal: str
) -> ToolOutput:
    turn, role, supervisor = _assign(parent, name)
    defined = parent.turn.prompt_context.agent_types.get(slash_name(name))
    more = _own_hooks(parent, defined) if defined and defined.hooks else None
    mode = turn.mode
    if defined and defined.is_isolated and mode in WRITING_MODES and turn.run_apart:
        return turn.run_apart(parent, defined.name, goal)
    log = _start_transcript(turn.env, parent.log, mode, goal)
    session_id = log.session.session_id

    def forward(event: Event) -> None:
        if isinstance(event, (CallBegan, CallEnded)):
            parent.emit(replace(event, title=f"↳ {event.title}"))
        elif not isinstance(event, (Text, Reasoning, Metered)):
            parent.emit(event)

    result = TurnResult(session_id, mode, model=turn.model.name)
    try:
        with parent.cancel.child() as cancel, ExitStack() as stack:
            if more and not hooks:
                stack.callback((hooks := _no_hooks(parent)).finish)
            context = parent._replace(turn=turn, log=log, cancel=cancel, emit=forward)
            own = hooks and hooks.for_sub_agent(name, turn.model.name, more, log, cancel, forward)
            result.answer = run_loop(Agent(context, role, hooks=own), supervisor)
            if own and own.overruled:
                result.answer += f"\n\n{from_kodik(own.overruled)}"
    except BaseException as error:
        result.fail(error)
        if not isinstance(error, KodikError):
            raise
    finally:
        log.commit(*answer_open_calls(log), Outcome(result.to_json()))
    report = f"The sub-agent failed: {result.error.message}" if result.error else result.answer
    summary, data = f"transcript {session_id}", ToolData(session_id=session_id)
    return ToolOutput(report, not result.error, summary=summary, data=data)


def _own_hooks(parent: AgentContext, defined: AgentType) -> "HookFile | None":
    """Return the hooks in a sub-agent's file. It does not start without one of its guards."""
    from kodik_cli.hooks.files import hooks_of_agent
    from kodik_cli.hooks.format import GUARD_EVENTS

    env, warn = parent.turn.env, parent.turn.prompt_context.sources.warn
    try:
        file = hooks_of_agent(defined, env.workspace.root)
    except UsageError as error:
        warn(str(error))
        raise ToolError(f"The sub-agent {defined.name} cannot start. {error}") from None
    if not (file and not os.environ.get(IN_HOOK)):
        return None
    for problem in (*file.problems, *file.passed_over):
        warn(problem)
    with Trust(env.profile, env.workspace.root).reporting(parent.emit) as trust:
        if defined.scope == "global" or trust.admits(defined.path, defined.text, "its hooks"):
            return file
    if any(hook.event in GUARD_EVENTS for hook in file.hooks):
        raise ToolError(f"The sub-agent {defined.name} cannot start: its guards are not trusted.")
    return None


def _no_hooks(parent: AgentContext) -> "AgentHooks":
    """Return an empty set for the main agent, to which a sub-agent's own are added."""
    from kodik_cli.hooks.runner import Hooks
    from kodik_cli.hooks.sessions import AgentHooks

    turn, log, gate, _, cancel, emit = parent
    hooks = Hooks([], turn.env, turn.env.workspace.root, gate.permissions)
    return AgentHooks.main(hooks, log, turn.mode, gate.permissions, turn.model.name, cancel, emit)


def _start_transcript(env: Environment, parent: TurnLog, mode: str, goal: str) -> TurnLog:
    database, session_id = parent.session.database, new_id()
    with database.transaction():
        parent_id = parent.session.session_id
        create_session(database, session_id, env.workspace.root, goal, mode, parent_id=parent_id)
        log = TurnLog(SessionLog(database, session_id), new_id())
        log.commit(Prompt(goal, goal, str(env.cwd)))
    log.filter = parent.filter and RecordFilter(parent.filter.secrets)
    return log


# The turn, the built-in sub-agent whose standing prompt fits, and the supervisor.
_Assignment = tuple[PreparedTurn, str, Supervisor]


class _AsDefined(Supervisor):
    def __init__(self, defined: AgentType, root: Path) -> None:
        super().__init__()
        self._defined, self._root, self._turns = defined, root, 0

    def veto(self, call: ToolCall, traits: Traits) -> str | None:
        return command_veto(self._defined, call, self._root)

    def answer_after_calls(self, reply: Reply) -> str | None:
        self._turns += 1
        if self._turns == self._defined.max_turns:
            raise LimitError(f"It had no report after {counted(self._turns, 'turn')} (maxTurns).")
        return super().answer_after_calls(reply)


def _assign(parent: AgentContext, name: str) -> _Assignment:
    turn, name = parent.turn, slash_name(name)
    types = turn.prompt_context.agent_types
    if name in types:
        return _assign_defined(parent, types[name])
    can_write = turn.mode in WRITING_MODES
    general = "implement" if can_write else "research"
    # Claude Code's own sub-agents, which its commands ask for by name.
    role = {"explore": "research", "plan": "research", "general-purpose": general}.get(name, name)
    if role not in BUILT_IN:
        names = some_of([*BUILT_IN, *types], 40)
        raise ToolError(f"There is no sub-agent {name!r}. There are: {names}.")
    if role == "implement" and not can_write:
        raise ToolError(f"{turn.mode.title()} mode changes nothing; use `research`.")
    return replace(turn, mode="code" if role == "implement" else "ask"), role, Supervisor()


def _assign_defined(parent: AgentContext, defined: AgentType) -> _Assignment:
    turn, context = parent.turn, parent.turn.prompt_context
    for problem in tool_problems(defined):
        context.sources.warn(problem)
    sources = tuple(narrowed(source, defined) for source in turn.tool_sources)
    has_use_for_code = any(
        "code" in tool.traits.modes and (tool.expand or "ask" not in tool.traits.modes)
        for source in sources
        for tool in source.values()
    )
    writes = turn.mode in WRITING_MODES and has_use_for_code and not defined.only_reads
    model = _model(parent, defined)
    own = replace(
        turn,
        mode="code" if writes else "ask",
        model=model,
        options=replace(turn.options, reasoning=defined.effort or turn.options.reasoning),
        prompt_context=context.for_agent(defined, model.window),
        tool_sources=sources,
    )
    return own, "implement" if writes else "research", _AsDefined(defined, turn.env.workspace.root)


def _model(parent: AgentContext, defined: AgentType) -> Model:
    env, inherited = parent.turn.env, parent.turn.model
    name = defined.model
    if defined.family:
        name = _sibling(parent, defined, defined.family)
    elif defined.needs_trust:
        with Trust(env.profile, env.workspace.root).reporting(parent.emit) as trust:
            name = name if trust.admits(defined.path, defined.text, f"the model {name}") else ""
    if name in ("", inherited.name):
        return inherited
    model = connect(name, env.settings, env.profile, parent.cancel, parent.emit)
    if parent.turn.options.budget.cost is not None:
        model.require_price()
    return model


def _sibling(parent: AgentContext, defined: AgentType, family: str) -> str:
    """Return the model so named at the parent's provider, else its newest of that family."""
    own, wanted = parent.turn.model.name, defined.model.lower()
    if wanted in own.lower():
        return own
    if "claude" in own.lower():
        endpoint, _ = locate(own, parent.turn.env.settings)
        with suppress(ProviderError):
            served = chat_models(Client(endpoint), parent.cancel, _LISTING_SECONDS)
            kin = [name for name in served if "claude" in name and family in name]
            if kin:
                best = max(kin, key=lambda name: (wanted in name, _version(name), -len(name)))
                return endpoint.qualify(best)
    parent.emit(Notice(f"The sub-agent {defined.name} runs on {own} in place of {defined.model}."))
    return own


def _version(name: str) -> list[int]:
    """Return the name's numbers without the date, which would put `4-20250514` after `4-5`."""
    return [int(number) for number in re.findall(r"\d+", name) if len(number) < 3]
