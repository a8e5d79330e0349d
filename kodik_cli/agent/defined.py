"""A sub-agent's turn. One that a file defines has its own prompt, tools and model."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kodik_cli.agent.prepared import AgentContext, PreparedTurn
from kodik_cli.agent.supervisor import Supervisor
from kodik_cli.context.agent_types import BUILT_IN, AgentType
from kodik_cli.context.skills import slash_name
from kodik_cli.errors import LimitError, ProviderError, ToolError
from kodik_cli.events import Notice
from kodik_cli.messages import Reply, ToolCall
from kodik_cli.ports import Model, Traits
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.client import Client
from kodik_cli.providers.discovery import chat_models
from kodik_cli.providers.endpoints import locate
from kodik_cli.providers.select import connect
from kodik_cli.text import counted, some_of
from kodik_cli.tools.agent_tools import command_veto, narrowed, tool_problems
from kodik_cli.tools.definition import WRITING_MODES

_LISTING_SECONDS = 10


class Job(NamedTuple):
    turn: PreparedTurn
    # The built-in sub-agent whose standing prompt fits.
    role: str
    supervisor: Supervisor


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


def job_for(parent: AgentContext, name: str) -> Job:
    turn, name = parent.turn, slash_name(name)
    types = turn.prompt_context.agent_types
    if name in types:
        return _defined_job(parent, types[name])
    can_write = turn.mode in WRITING_MODES
    general = "implement" if can_write else "research"
    # Claude Code's own sub-agents, which its commands ask for by name.
    role = {"explore": "research", "plan": "research", "general-purpose": general}.get(name, name)
    if role not in BUILT_IN:
        names = some_of([*BUILT_IN, *types], 40)
        raise ToolError(f"There is no sub-agent {name!r}. There are: {names}.")
    if role == "implement" and not can_write:
        raise ToolError(f"{turn.mode.title()} mode changes nothing; use `research`.")
    return Job(replace(turn, mode="code" if role == "implement" else "ask"), role, Supervisor())


def _defined_job(parent: AgentContext, defined: AgentType) -> Job:
    turn, context = parent.turn, parent.turn.prompt_context
    for problem in tool_problems(defined):
        context.sources.warn(problem)
    sources = tuple(narrowed(source, defined) for source in turn.tool_sources)
    has_use_for_code = any(
        "code" in tool.traits.modes and (tool.expand or "ask" not in tool.traits.modes)
        for source in sources
        for tool in source.values()
    )
    writes = turn.mode in WRITING_MODES and has_use_for_code
    model = _model(parent, defined)
    own = replace(
        turn,
        mode="code" if writes else "ask",
        model=model,
        prompt_context=context.for_agent(defined, model.window),
        tool_sources=sources,
    )
    supervisor = _AsDefined(defined, turn.env.workspace.root)
    return Job(own, "implement" if writes else "research", supervisor)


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
    return connect(name, env.settings, env.profile, parent.cancel, parent.emit)


def _sibling(parent: AgentContext, defined: AgentType, family: str) -> str:
    """The model so named at the parent's provider, else its newest of that family."""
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
    """Without the date, which would put `4-20250514` after `4-5`."""
    return [int(number) for number in re.findall(r"\d+", name) if len(number) < 3]
