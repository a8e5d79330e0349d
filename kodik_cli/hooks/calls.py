"""The hooks around a tool call."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from kodik_cli.codec import dumps
from kodik_cli.errors import KodikError, ToolError, explain
from kodik_cli.events import Notice
from kodik_cli.hooks.files import Hook
from kodik_cli.hooks.runner import Answer, reasons
from kodik_cli.hooks.sessions import AgentHooks, KnownFiles
from kodik_cli.messages import ToolCall, ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.sessions.request import from_kodik
from kodik_cli.text import head, valid_unicode
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.denials import may_hold
from kodik_cli.tools.dispatcher import Plan, Planned
from kodik_cli.tools.gate import Gate, Ruling
from kodik_cli.tools.hook_views import CallView, Use, view_of
from kodik_cli.workspace.claude_rules import PermissionRule


class _Round(NamedTuple):
    """Holds the answers to one event, for each use that a call amounts to."""

    view: CallView
    by_use: list[list[Answer]]

    @property
    def answers(self) -> list[Answer]:
        return [answer for answers in self.by_use for answer in answers]

    @property
    def allows(self) -> bool:
        """Tell whether every use is allowed: leave for one file is none for the others."""
        return bool(self.by_use) and all(reasons(answers, "allow") for answers in self.by_use)

    @property
    def rewriters(self) -> list[Answer | None]:
        """Return, for each use, the last hook to change its input."""
        return [
            next((a for a in reversed(answers) if a.new_input not in (None, use.input)), None)
            for use, answers in zip(self.view.uses, self.by_use, strict=True)
        ]


class CallHooks:
    def __init__(self, agent: AgentHooks, context: ToolContext, gate: Gate) -> None:
        self._agent, self._all = agent, agent.all
        self._context, self._gate = context, gate
        self._all.gate = gate

    def before(self, planned: Planned, plan: Plan) -> Planned:
        """Return the call as the hooks leave it. `plan` checks a changed one like the model's."""
        self._all.check()
        pre = self._guard("PreToolUse", planned)
        planned, answers = self._rewritten(planned, pre, plan)
        # Leave was given for the model's call. A changed one passes the gate on its own.
        ruling = self._ruling(answers, allows=pre.allows and not any(pre.rewriters))
        if self._all.has("PermissionRequest") and self._asks(planned, ruling):
            request = self._guard("PermissionRequest", planned)
            planned, later = self._rewritten(planned, request, plan)
            answers += later
            ruling = self._ruling(later if request.allows else answers, allows=request.allows)
        told = self._all.matching("Notification", "permission_prompt")
        if told and self._context.person and self._asks(planned, ruling):
            message = f"kodik needs your approval: {planned.info.title}"
            self._agent.run(told, notification_type="permission_prompt", message=message)
        notes = (*planned.notes, *self._all.contexts(answers))
        return planned._replace(ruling=ruling, notes=notes)

    def after(self, planned: Planned, output: ToolOutput) -> ToolOutput:
        notes = list(planned.notes)
        event = "PostToolUse" if output.ok else "PostToolUseFailure"
        if self._all.has(event) and output.summary != "denied":
            try:
                output, said = self._follow_up(event, planned, output)
                notes += said
            except (KodikError, OSError) as error:
                # The call has run, and the model must still learn how it went.
                text = f"The {event} hooks did not finish. {explain(error)}"
                self._context.emit(Notice(text, "warning"))
        added = head("\n".join(map(from_kodik, notes)), self._context.result_bytes)
        return replace(output, content=f"{output.content}\n{added}") if added else output

    def _asks(self, planned: Planned, ruling: Ruling) -> bool:
        return self._gate.asks(planned.info, planned.effects, ruling)

    def _ruling(self, answers: Sequence[Answer], *, allows: bool) -> Ruling:
        asks = self._all.clean(reasons(answers, "ask"))
        return Ruling(asks=f"A hook asks: {asks}") if asks else Ruling(approves=allows)

    def _guard(self, event: str, planned: Planned, skip: Collection[Hook] = ()) -> _Round:
        view = self._view(planned)
        by_use = []
        for use in view.uses:
            chosen = [hook for hook in self._matching(event, use) if hook not in skip]
            by_use.append(answers := self._run(chosen, planned.call, use))
            self._all.check()
            if reason := reasons(answers, "block"):
                if any(answer.failed and answer.decision == "block" for answer in answers):
                    self._gate.note_denial(planned.info, self._all.clean(reason))
                raise ToolError(f"Blocked by a {event} hook: {self._all.clean(reason)}")
        return _Round(view, by_use)

    def _rewritten(
        self, planned: Planned, made: _Round, plan: Plan
    ) -> tuple[Planned, list[Answer]]:
        rewriters = made.rewriters
        if not any(rewriters):
            return planned, made.answers
        inputs = [each and each.new_input for each in rewriters]
        try:
            changed = plan(made.view.rewritten(inputs))
        except ToolError as error:
            raise ToolError(f"A hook changed this call, and it cannot run so: {error}") from None
        # The other guards judged a call that will not run.
        again = self._guard("PreToolUse", changed, [each.hook for each in rewriters if each])
        note = self._all.quoted("A hook changed this call's arguments to:", changed.call.arguments)
        return changed._replace(notes=(note,)), [*made.answers, *again.answers]

    def _follow_up(
        self, event: str, planned: Planned, output: ToolOutput
    ) -> tuple[ToolOutput, list[str]]:
        view = self._view(planned)
        uses = (use for use in view.uses if not use.removes)
        work = [(use, chosen) for use in uses if (chosen := [*self._matching(event, use)])]
        if not work:
            return output, []
        effects, answers = planned.effects, []
        with ExitStack() as stack:
            known = None
            if effects.may_write:
                stack.enter_context(self._agent.observing(self._gate))
                # Scans pass over ignored files, which an edit can still reach.
                stack.enter_context(self._gate.checkpoint(Effects(writes=effects.writes)))
                known = KnownFiles(self._context, output, effects.writes)
            for use, chosen in work:
                own = {"error": output.content, "is_interrupt": False}
                own = {"tool_response": use.response(output)} if output.ok else own
                answers += self._run(chosen, planned.call, use, **own)
            output, notes = known.report(output, self._all.redact) if known else (output, [])
        if reason := reasons(answers, "block"):
            notes.append(self._all.quoted("The call ran, and the user's hook objects:", reason))
        for new in filter(None, (answer.new_output for answer in answers)):
            content = self._all.redact(valid_unicode(_as_text(new)))
            # The model no longer sees what it would have known the file by.
            hashes = output.read_hashes if effects.writes else {}
            content = head(content, self._context.result_bytes) or "(no output)"
            output = replace(output, content=content, read_hashes=hashes)
        return output, [*notes, *self._all.contexts(answers)]

    def _view(self, planned: Planned) -> CallView:
        workspace = self._context.workspace
        return view_of(planned.call, planned.tool, workspace, planned.effects.full_name)

    def _matching(self, event: str, use: Use) -> Iterator[Hook]:
        root = self._context.workspace.root
        for hook in self._all.matching(event, use.name, use.aliases):
            # A copy of the workspace lies elsewhere.
            folder = root if self._context.profile.origin else hook.source.folder
            rule = PermissionRule.parse(hook.handler.condition, folder)
            if not rule or may_hold(rule, use, root):
                yield hook

    def _run(self, hooks: Sequence[Hook], call: ToolCall, use: Use, **own: Any) -> list[Answer]:
        return self._agent.run(
            hooks, tool_name=use.name, tool_input=use.input, tool_use_id=call.id, **own
        )


def _as_text(response: Any) -> str:
    """Read a changed `tool_response`, in any of the shapes that it is given in."""
    match response:
        case str():
            return response
        case list():
            return "\n".join(map(_as_text, response))
        case {"stdout": str(stdout)}:
            return f"{stdout}\n{response.get('stderr') or ''}".strip("\n")
        case {"file": {"content": text}} | {"content": text} | {"text": text}:
            return _as_text(text)
    return dumps(response)
