"""`/compact` and `/newtask`: commands wherever they are typed, never text for the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kodik_cli.agent.compaction import Compactor
from kodik_cli.agent.meter import Meter
from kodik_cli.agent.summary import keeper_for, summarise
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit
from kodik_cli.options import TurnOptions
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.runtime.channel import between_turns
from kodik_cli.runtime.combining import within_session
from kodik_cli.runtime.control import take_over
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.prepare import connect_for, hooks_for
from kodik_cli.sessions.copying import NOT_APPLIED, ends_unapplied
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.records import Setup, Summary
from kodik_cli.sessions.request import live_records
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import Session, create_session, new_id


def compact(
    handle: SessionHandle, session: Session, options: TurnOptions, cancel: CancelToken, emit: Emit
) -> dict[str, Any]:
    options = within_session(handle, options)
    env, model = connect_for(handle, session.workspace, options, cancel, emit)
    meter = Meter(options.budget, emit)
    # The session's turns have said already what is not trusted.
    hooks = hooks_for(env, session.workspace, options, Trust(env.profile, session.workspace), emit)
    with _interrupting(handle, cancel) as (log, stoppable):
        compactor = Compactor(log, model, env, meter, stoppable, emit, options=options)
        if hooks:
            from kodik_cli.hooks.sessions import AgentHooks

            mode, permissions = handle.last_mode(), options.permissions
            compactor.hooks = AgentHooks.main(
                hooks, log, mode, permissions, model.name, stoppable, emit
            )
        before, after = compactor.compact_by_hand()
        if compactor.hooks:
            compactor.hooks.finish()
    sizes = {"compacted": after < before, "tokens_before": before, "tokens_after": after}
    return _done(handle.id, meter) | sizes


def new_task(
    handle: SessionHandle, session: Session, options: TurnOptions, cancel: CancelToken, emit: Emit
) -> dict[str, Any]:
    """Start a session that knows this one only by its summary."""
    # Asked first, so that no turn is stopped for nothing.
    if not read_records(handle.database, handle.id):
        raise UsageError("The session is empty, so there is nothing to carry over.")
    options = within_session(handle, options)
    env, model = connect_for(handle, session.workspace, options, cancel, emit)
    meter = Meter(options.budget, emit)
    with _interrupting(handle, cancel) as (log, stoppable):
        keeper = keeper_for(env, options, stoppable, emit)
        text = summarise(live_records(log.records), log.state, model, meter, stoppable, keeper)
    if ends_unapplied(log.records):
        text += f"\n\n{NOT_APPLIED.text}"
    database, session_id = handle.database, new_id()
    with database.transaction():
        title = f"{session.title} (continued)"
        create_session(database, session_id, session.workspace, title, handle.last_mode())
        # The work goes on in the same project, which is still not to be listened to.
        setup = Setup(handle.last_mode(), model.name, "", (), project_context=False)
        lead = [] if options.project_context else [setup]
        SessionLog(database, session_id).append(new_id(), *lead, Summary(text, plan=log.state.plan))
    return _done(session_id, meter) | {"summary": text}


@contextmanager
def _interrupting(
    handle: SessionHandle, cancel: CancelToken
) -> Iterator[tuple[TurnLog, CancelToken]]:
    # The caller's handle may be shared by its threads.
    own = SessionHandle(handle.profile, handle.database, handle.id)
    with take_over(own, cancel, "compact") as log, between_turns(own.directory, cancel) as token:
        yield TurnLog(log, new_id()), token


def _done(session_id: str, meter: Meter) -> dict[str, Any]:
    return {"session_id": session_id, "status": "done", "exit_code": 0, "usage": meter.usage}
