"""Every call passes here: tool set, arguments, hooks, mode, approval, checkpoint, cap."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from kodik_cli.codec import DEEPEST, dumps, load_json
from kodik_cli.errors import ToolError, explain
from kodik_cli.events import CallBegan, CallEnded, CallOutput
from kodik_cli.messages import ToolCall, ToolOutput
from kodik_cli.ports import CallInfo, Effects
from kodik_cli.providers.keys import redactor
from kodik_cli.sessions.records import CallResult, CallStart
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.withholding import RecordFilter
from kodik_cli.text import head, one_line, valid_unicode
from kodik_cli.tools.context import RESULT_LINES, ToolContext
from kodik_cli.tools.definition import WRITING_MODES, ToolDefinition
from kodik_cli.tools.gate import NO_RULING, DeniedError, Gate, Ruling
from kodik_cli.tools.toolset import Toolset
from kodik_cli.withholding.withholder import refuse_placeholder
from kodik_cli.workspace.ignore import UnreadableDenialsError

if TYPE_CHECKING:
    from kodik_cli.tools.base import Tool

_DIFF_BYTES = 200_000


class Planned(NamedTuple):
    """A call that has been understood, and has not yet passed the gate."""

    call: ToolCall
    info: CallInfo
    tool: "Tool"
    effects: Effects
    # What the user's hooks made of it, and what they have for the model.
    ruling: Ruling = NO_RULING
    notes: tuple[str, ...] = ()


Plan = Callable[[ToolCall], Planned]


class AroundCalls(Protocol):
    def before(self, planned: Planned, plan: Plan) -> Planned: ...

    def after(self, planned: Planned, output: ToolOutput) -> ToolOutput: ...


class Dispatcher:
    def __init__(
        self,
        context: ToolContext,
        toolset: Toolset,
        gate: Gate,
        log: TurnLog,
        id_prefix: str = "",
        hooks: AroundCalls | None = None,
    ) -> None:
        """`id_prefix` tells a sub-agent's calls from its parent's in events."""
        log.filter = log.filter or RecordFilter(context.withholder())
        # A sub-agent's message is its parent's, and not the user's.
        words = tuple if id_prefix else lambda: (*log.state.typed, *log.state.attached_sessions)
        self._context = replace(context, secrets=log.filter.secrets, user_words=words)
        self._toolset, self._gate, self._log, self._hooks = toolset, gate, log, hooks
        self._id_prefix = id_prefix
        self._redact = redactor(context.settings)
        self._without_keys = log.filter.secrets.without_keys

    def dispatch(self, call: ToolCall, veto: str | None = None) -> CallResult:
        """Always a result: whatever goes wrong is told to the model. `veto` forbids the call."""
        call = self._toolset.resolve(call)
        emit, kind = self._context.emit, self._toolset.traits(call.name).kind
        info = CallInfo(self._id_prefix + call.id, call.name, kind, call.name)
        try:
            self._expand(info, call.name)
            definition = self._toolset.require(call.name)
            info = replace(info, kind=definition.traits.kind)
            if veto:
                raise ToolError(veto)
            tool = _parse(definition, call)
            info = replace(info, title=one_line(tool.headline(self._context), 200))
            effects = tool.effects(self._context)
            # An edit puts the secrets back. Anything else would write or send their placeholders.
            if info.kind != "edit" and (effects.may_write or effects.url):
                refuse_placeholder(call.arguments)
            info = replace(info, paths=self._displayed([*effects.reads, *effects.writes]))
            planned = Planned(call, info, tool, effects)
            if self._hooks:
                planned = self._hooks.before(planned, partial(self._plan_again, info))
                call, info = planned.call, planned.info
        except Exception as error:
            planned, output = None, _failure(error)
        emit(CallBegan(info.id, call.name, _arguments(call), info.title, info.kind, info.paths))
        if planned:
            try:
                output = self._run(planned)
            except Exception as error:
                output = _failure(error)
        output = self._fit_to_keep(output)
        if self._hooks and planned:
            output = self._hooks.after(planned, output)
        shown = output.content, info.title, output.summary, output.diff
        emit(CallEnded(info.id, call.name, output.ok, *shown, info.kind, info.paths))
        return CallResult(call.id, call.name, info.title, output)

    def _plan_again(self, first: CallInfo, call: ToolCall) -> Planned:
        definition = self._toolset.require(call.name)
        tool = _parse(definition, call)
        title, effects = one_line(tool.headline(self._context), 200), tool.effects(self._context)
        paths = self._displayed([*effects.reads, *effects.writes])
        info = CallInfo(first.id, call.name, definition.traits.kind, title, paths)
        return Planned(call, info, tool, effects)

    def _expand(self, info: CallInfo, name: str) -> None:
        # The program may load files of the workspace, which the agent may have just written.
        if program := self._toolset.program_behind(name):
            start = replace(info, tool=name, title=f"Start the server of {name}")
            self._gate.authorize(start, Effects(unknown=True), lambda: program)
        self._toolset.expand(name, self._context.cancel)

    def _run(self, planned: Planned) -> ToolOutput:
        call, info, tool, effects, *_ = planned

        def admit(effects: Effects, ruling: Ruling = NO_RULING) -> None:
            if effects.may_write and self._toolset.mode not in WRITING_MODES:
                mode = self._toolset.mode.title()
                raise ToolError(f"{mode} mode runs no commands and changes no files.")
            self._gate.authorize(info, effects, lambda: _preview(tool, context), ruling)
            context.cancel.check()

        def admit_more(effects: Effects) -> None:
            admit(effects)
            checkpoints.close()
            checkpoints.enter_context(self._gate.checkpoint(effects))

        context = replace(
            self._context,
            authorize=admit_more,
            show_output=lambda text: context.emit(CallOutput(info.id, self._redact(text))),
            expect_writes=self._gate.changes.expect_writes,
            expand_tools=partial(self._expand, info),
        )
        admit(effects, self._with_rules(planned))
        # Ahead of the checkpoint, so that a restore keeps what the user had typed.
        context.workspace.buffers.save(effects.writes)
        self._log.commit(CallStart(call.id, "command" if effects.unknown else info.kind))
        with ExitStack() as checkpoints:
            checkpoints.enter_context(self._gate.checkpoint(effects))
            output = tool.run(context)
        if remark := self._gate.protection and self._gate.protection.remark():
            output = replace(output, content=f"{output.content}\n[{remark}]")
        paths = self._displayed([*filter(Path.is_file, effects.reads), *effects.writes])
        # A scratch file is no change to the project, so it neither needs nor undoes a check.
        edits = (path for path in effects.writes if not self._gate.scratch().contains(path))
        data = replace(output.data, paths=paths, edited=self._displayed(edits))
        return replace(output, data=data)

    def _with_rules(self, planned: Planned) -> Ruling:
        """Return the hooks' ruling, unless a rule of the user's denies the call or asks."""
        workspace = self._context.workspace
        rules = workspace.foreign.rules
        places = (self._context.cwd, *planned.effects.reads, *planned.effects.writes)
        if not (rules.general or planned.effects.command or rules.of_packages(places)):
            return planned.ruling
        from kodik_cli.tools.denials import reason_to_ask
        from kodik_cli.tools.hook_views import view_of

        view = view_of(planned.call, planned.tool, workspace, planned.effects.full_name)
        asks = reason_to_ask(view.uses, self._context)
        return Ruling(asks=asks) if asks else planned.ruling

    def _displayed(self, paths: Iterable[Path]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self._context.workspace.display, paths)))

    def _fit_to_keep(self, output: ToolOutput) -> ToolOutput:
        whole = self._without_keys(output.content) or "(no output)"
        lines = head(whole, self._context.result_bytes).split("\n", RESULT_LINES)
        kept = "\n".join(lines[:RESULT_LINES])
        if len(kept) < len(whole.rstrip("\n")):
            whole = f"{kept}\n[The result was cut here. Ask for a smaller part to see the rest.]"
        summary = self._redact(valid_unicode(output.summary))
        diff = self._redact(head(output.diff, _DIFF_BYTES))
        return replace(output, content=valid_unicode(whole), summary=summary, diff=diff)


def _arguments(call: ToolCall) -> Any:
    try:
        return load_json(call.arguments.strip() or "{}", strict=False)
    except ValueError:
        return call.arguments


def _parse(definition: ToolDefinition, call: ToolCall) -> "Tool":
    from pydantic import ValidationError

    arguments = _arguments(call)
    problem = f"they are not a valid JSON object of at most {DEEPEST} levels"
    if isinstance(arguments, dict):
        try:
            return definition.load().model_validate(arguments)
        except ValidationError as error:
            faults = error.errors()[:5]
            problem = "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in faults)
    schema = dumps(definition.spec.parameters)
    raise ToolError(f"Bad arguments for {call.name}: {problem}.\nThe schema is {schema}")


def _preview(tool: "Tool", context: ToolContext) -> str:
    try:
        return tool.preview(context)
    except ToolError as error:
        # Only the person may see this: it can quote a file that the model may not read yet.
        return f"As things stand, the call would fail: {error}"


def _failure(error: Exception) -> ToolOutput:
    if isinstance(error, UnreadableDenialsError):
        raise error
    message = str(explain(error))
    summary = "denied" if isinstance(error, DeniedError) else message.partition("\n")[0]
    return ToolOutput(message, ok=False, summary=one_line(summary, 160))
