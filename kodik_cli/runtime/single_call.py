"""What runs without a turn: one call by the user, and the request that a message would make."""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

from kodik_cli.agent.compaction import preview_request
from kodik_cli.agent.meter import estimate
from kodik_cli.agent.repair import answer_open_calls
from kodik_cli.agent.turn import Turn
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.events import Emit
from kodik_cli.messages import Draft, ToolCall, ToolOutput
from kodik_cli.options import Permissions, TurnOptions
from kodik_cli.ports import Person
from kodik_cli.profile.database import Database
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.runtime.approvals import Approver
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import hooks_for, prepare_turn
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import Body, CallResult, Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session, new_id
from kodik_cli.tools.context import Environment, ToolContext
from kodik_cli.tools.definition import ToolSource, builtin_tools
from kodik_cli.tools.dispatcher import Dispatcher
from kodik_cli.tools.gate import Gate
from kodik_cli.tools.toolset import Toolset


def run_single_call(
    env: Environment,
    mode: str,
    permissions: Permissions,
    call: ToolCall,
    person: Person | None,
    cancel: CancelToken,
    emit: Emit,
    tools: ToolSource | None = None,
) -> tuple[ToolOutput, bool]:
    """Run the call. Return its output, and whether the call lacked an approval."""
    # One id for all such calls gives their long outputs one folder, which bounds itself.
    database, session_id = Database.in_memory(), "tools-run"
    create_session(database, session_id, env.workspace.root, call.name, mode)
    log = TurnLog(SessionLog(database, session_id), new_id())
    # The user wrote the arguments, so an address in them is one that the user gave.
    log.commit(Prompt(call.arguments, "", str(env.cwd)))
    gate = Gate(env, log, permissions, (), Approver(log, person, False, cancel, emit), cancel, emit)
    toolset = Toolset([tools or builtin_tools()], mode, None, env.settings)
    context = ToolContext(
        **vars(env),
        mode=mode,
        cancel=cancel,
        emit=emit,
        read_hashes={},
        deferred=toolset.deferred,
        jobs=gate.jobs,
        person=person,
        for_model=False,
    )
    root, around = env.workspace.root, None
    with Trust(env.profile, root).reporting(emit) as trust:
        hooks = hooks_for(env, root, TurnOptions(), trust, emit)
    if hooks:
        from kodik_cli.hooks.calls import CallHooks
        from kodik_cli.hooks.sessions import AgentHooks

        agent = AgentHooks.main(hooks, log, mode, permissions, "", cancel, emit)
        around = CallHooks(agent, context, gate)
    try:
        result = Dispatcher(context, toolset, gate, log, hooks=around).dispatch(call)
        [result] = cast(list[CallResult], log.withheld([result]))
        return result.output, bool(gate.denied)
    finally:
        if hooks:
            hooks.finish(cancel, emit)
        # A path in a call's arguments is no request for a file in the machine's /tmp.
        gate.close(delivers=permissions.yes)


def dry_run(
    target: Target, draft: Draft, options: TurnOptions, cancel: CancelToken, emit: Emit
) -> dict[str, Any]:
    prepared = prepare_turn(target, draft, options, cancel, emit, offline=True)
    handle, model = target.handle, prepared.model
    database = Database.in_memory() if target.is_new else handle.database
    if target.is_new:
        create_session(database, handle.id, target.root, draft.text, prepared.mode)
    log = TurnLog(SessionLog(database, handle.id), new_id())
    prefix = Turn(prepared, log, None, lambda *_: None, lambda: None, cancel, emit).agent.prefix
    pending: list[Body] = [*answer_open_calls(log), prepared.prompt]
    for record in pending:
        log.state.absorb(record)
    request = preview_request(log, log.withheld([*pending, *prefix.updates()]), model)
    body = model.wire_body(replace(request, reasoning=prepared.options.reasoning))
    sizes: Counter[str] = Counter()
    for section in prefix.sections():
        sizes[section.source] += _size(section.text)
    sizes["tools"] = _size(dumps(body.get("tools", [])))
    sizes["message"] = _size(prepared.prompt.sent)
    total = _size(dumps(body))
    sizes["history and framing"] = max(0, total - sizes.total())
    return {
        "model": model.name,
        "mode": prepared.mode,
        "bytes": total,
        "estimated_tokens": estimate(request),
        "context_window": model.window,
        "sizes": dict(sizes),
        "request": body,
    }


def _size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))
