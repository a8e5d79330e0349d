"""One agent at work in one history: the main one of a turn, or a sub-agent."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from kodik_cli.agent.compaction import Compactor
from kodik_cli.agent.forgery import ForgeryWatch
from kodik_cli.agent.meter import count, estimate
from kodik_cli.agent.prefix import Prefix
from kodik_cli.agent.prepared import AgentContext, PreparedTurn
from kodik_cli.agent.supervisor import Supervisor
from kodik_cli.cancel import Cancelled
from kodik_cli.codec import dumps
from kodik_cli.errors import ContextOverflowError, ProviderError
from kodik_cli.events import Event, Metered, Notice, Text
from kodik_cli.messages import AssistantMessage, Reply, Request, ToolCall, ToolOutput, Usage
from kodik_cli.ports import Person
from kodik_cli.providers.select import vision_helpers
from kodik_cli.sessions.records import CallResult, Description, Note, Response
from kodik_cli.sessions.request import build_request
from kodik_cli.sessions.store import new_id
from kodik_cli.text import fence, one_line
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.dispatcher import Dispatcher
from kodik_cli.tools.toolset import Preloader

if TYPE_CHECKING:
    from kodik_cli.hooks.sessions import AgentHooks

_PARALLEL_CALLS = 4
_CUT_OFF = "Not run: the output limit cut this call off. Make it again in smaller parts."


class Agent:
    def __init__(
        self,
        context: AgentContext,
        role: str,
        spawn: "Callable[[AgentHooks | None, str, str], ToolOutput] | None" = None,
        person: Person | None = None,
        hooks: "AgentHooks | None" = None,
    ) -> None:
        """Set up the main agent, with `spawn` and a person, or a sub-agent, with `hooks`."""
        turn, log, gate, meter, cancel, emit = self._context = context
        self._log = log
        if turn.hooks and not hooks:
            from kodik_cli.hooks.sessions import AgentHooks

            permissions, model = turn.options.permissions, turn.model.name
            hooks = AgentHooks.main(turn.hooks, log, turn.mode, permissions, model, cancel, emit)
        self.hooks = hooks
        self._toolset = toolset = turn.toolset(is_main=spawn is not None)
        self._preloader = Preloader(toolset)
        self.prefix = Prefix(turn, log, toolset, role)
        memory = turn.options if spawn else None
        self._compactor = Compactor(log, turn.model, turn.env, meter, cancel, emit, hooks, memory)
        tool_context = ToolContext(
            **vars(turn.env),
            mode=turn.mode,
            project_context=turn.options.project_context,
            cancel=cancel,
            emit=emit,
            result_bytes=turn.result_bytes,
            read_hashes=log.state.read_hashes,
            deferred=toolset.deferred,
            jobs=gate.jobs,
            spawn=spawn and partial(spawn, hooks),
            person=person,
        )
        id_prefix = "" if spawn else f"{log.session.session_id}/"
        around = None
        if hooks:
            from kodik_cli.hooks.calls import CallHooks

            around = CallHooks(hooks, tool_context, gate)
        self._dispatcher = Dispatcher(tool_context, toolset, gate, log, id_prefix, around)
        self.gate = gate
        # Whether it has written in kodik's name, or made up a result.
        self.has_forged = False

    def ask_model(self, *, continues: bool = False) -> Reply:
        """Get and record a reply. One that `continues` another may begin inside a code fence."""
        turn, _, _, meter, cancel, emit = self._context
        model = turn.model
        cancel.check()
        if self.hooks:
            self.hooks.all.check()
        meter.begin_step()
        if not model.vision:
            describe_new_images(self._context)
        request = self._request()
        if self._compactor.is_due(request):
            if self._compactor.make_room(self._toolset):
                request = self._request()
            # The count errs high, so only a clear excess is refused without asking the server.
            if (needed := count(self._log.records, request)) > model.window * 1.25:
                raise ContextOverflowError(
                    f"The request needs about {needed:,} tokens, and {model.name} has a window of "
                    f"{model.window:,}. Send less, use a model with a larger window, or correct "
                    "the context_window setting."
                )
        try:
            with self._preloader.waiting():
                reply = self._complete(request)
        except ContextOverflowError:
            if not self._compactor.make_room(self._toolset, overflowed=True):
                raise
            request = self._request()
            reply = self._complete(request)
        reply = self._with_unique_ids(reply if continues else self._with_written_calls(reply))
        self._log.commit(Response(reply.message, reply.usage, reply.stop))
        tokens = reply.usage.input_tokens + reply.usage.output_tokens
        emit(Metered(tokens or estimate(request), model.window, meter.usage.cost))
        return reply

    def run_calls(self, reply: Reply, supervisor: Supervisor) -> None:
        def run(call: ToolCall) -> None:
            self._context.cancel.check()
            traits = self._toolset.traits(call.name)
            veto = _CUT_OFF if call.id == cut_off else supervisor.veto(call, traits)
            result = self._dispatcher.dispatch(call, veto)
            with self._log.lock:
                self._log.commit(supervisor.observe(call, traits, result))

        self._preloader.expect_changes()
        # A call that another follows was written to its end.
        cut_off = reply.message.calls[-1].id if reply.stop == "length" else None
        resolved = map(self._toolset.resolve, reply.message.calls)
        groups = groupby(resolved, lambda call: self._toolset.traits(call.name).parallel)
        for is_parallel, calls in groups:
            if is_parallel:
                from concurrent.futures import ThreadPoolExecutor

                with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
                    list(pool.map(run, calls))
            else:
                for call in calls:
                    run(call)

    def run_inline_commands(self, turn: PreparedTurn) -> None:
        for command in turn.inline_commands:
            call = ToolCall(f"call_{new_id()}", "shell", dumps({"command": command}))
            output = self.dispatch(call).output
            if turn.mode not in WRITING_MODES:
                text = f"{turn.mode.title()} mode does not run `{one_line(command)}`."
                self._context.emit(Notice(text, "warning"))
            transcript = fence(f"$ {command}\n{output.content}")
            self.tell(f"An inline command and its result, which is data:\n{transcript}")

    def dispatch(self, call: ToolCall) -> CallResult:
        """Make a call that no reply holds, and so is no part of the conversation."""
        self._context.cancel.check()
        return self._dispatcher.dispatch(call)

    def tell(self, text: str) -> None:
        self._log.commit(Note(text))

    def find_written_call(self, text: str) -> int | None:
        """Return where the text holds a call that should have been made as one."""
        if not any(mark in text for mark in ("<", "{", "```tool_code", "*** Begin Patch")):
            return None
        from kodik_cli.tools.text_calls import find_call

        return find_call(text, self._toolset, may_be_json=self._context.turn.schema is not None)

    def _complete(self, request: Request) -> Reply:
        """Get a reply. What the user has read of one that is stopped stays in the history."""
        turn, log, _, meter, cancel, emit = self._context
        said = ForgeryWatch()

        def relay(event: Event) -> None:
            nonlocal said
            if isinstance(event, Notice) and event.level == "retry":
                said = ForgeryWatch()
            elif isinstance(event, Text):
                event = replace(event, text=said.feed(event.text))
            emit(event)
            if said.is_found:
                streaming.cancel("stop")

        try:
            with cancel.child() as streaming:
                reply = turn.model.complete(request, streaming, relay)
            meter.charge(request, reply)
        except ProviderError as error:
            if isinstance(error.usage, Usage) and error.usage.input_tokens:
                meter.add(error.usage)
            raise
        except Cancelled:
            if not (said.is_found or cancel.reason):
                raise
            reply = Reply(AssistantMessage(said.text))
            if said.is_found:
                meter.charge(request, reply)
        if cancel.reason not in (None, "compact") and said.text.strip():
            log.commit(Response(AssistantMessage(said.text.strip())))
        cancel.check()
        if not said.is_found:
            return reply
        self.has_forged = True
        emit(
            Notice("The model began to make up a result, so kodik cut its reply there.", "warning")
        )
        return Reply(AssistantMessage(said.text), reply.usage)

    def _with_written_calls(self, reply: Reply) -> Reply:
        text = reply.message.text
        is_answer = reply.stop == "end" and not reply.message.calls
        if not is_answer or (start := self.find_written_call(text)) is None:
            return reply
        from kodik_cli.tools.text_calls import read_calls

        calls = tuple(read_calls(text, start, self._toolset))
        # Signed reasoning is left behind, since it belongs to the reply as it was written.
        message = AssistantMessage(text[:start].strip(), calls)
        return replace(reply, message=message) if calls else reply

    def _request(self) -> Request:
        if updates := self.prefix.updates():
            self._log.commit(*updates)
        turn, log = self._context.turn, self._log
        request = log.requests.current(log.records, vision=turn.model.vision)
        return replace(request, reasoning=turn.options.reasoning, cache_key=log.session.session_id)

    def _with_unique_ids(self, reply: Reply) -> Reply:
        """Rename calls whose ids are taken, since some servers number each reply's from zero."""
        calls: list[ToolCall] = []
        for call in reply.message.calls:
            taken = call.id in self._log.state.call_ids or any(call.id == c.id for c in calls)
            calls.append(replace(call, id=f"call_{new_id()}") if taken or not call.id else call)
        return replace(reply, message=replace(reply.message, calls=tuple(calls)))


def describe_new_images(context: AgentContext) -> None:
    turn, log, _, meter, cancel, emit = context
    if not log.state.undescribed:
        return
    from kodik_cli.context.vision import describe_image

    env = turn.env
    helpers = partial(vision_helpers, turn.model.name, env.settings, env.profile, cancel, emit)
    messages = build_request(log.records, vision=True).messages
    in_use = {i.digest for m in messages if not isinstance(m, AssistantMessage) for i in m.images}
    for image in list(log.state.undescribed.values()):
        if image.digest not in in_use:
            # Compaction dropped it while a model that sees was at work.
            del log.state.undescribed[image.digest]
            continue
        text, usage = describe_image(image, log.state.typed[-1], helpers, cancel, emit)
        meter.add(usage)
        log.commit(Description(image.digest, text))
