"""A sub-agent with `isolation: worktree`: an attempt that waits, in a session of its own."""

import os
from dataclasses import replace
from typing import Any

from kodik_cli.agent.prepared import AgentContext
from kodik_cli.atomic import remove_tree
from kodik_cli.events import Notice
from kodik_cli.isolation.attempts import Attempts
from kodik_cli.isolation.group import TurnContext
from kodik_cli.isolation.turn import run_isolated
from kodik_cli.messages import ToolOutput
from kodik_cli.options import Isolation, Proof
from kodik_cli.runtime.approvals import Approver
from kodik_cli.runtime.caller import Caller
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.request import from_kodik
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session, new_id
from kodik_cli.text import fence, some_of
from kodik_cli.tree.patch import patch_of


def run_apart(
    handle: SessionHandle, approver: Approver, parent: AgentContext, name: str, goal: str
) -> ToolOutput:
    turn, env, root = parent.turn, parent.turn.env, parent.turn.env.workspace.root
    own = SessionHandle(handle.profile, handle.database, new_id(), is_kept=handle.is_kept)
    own.mcp_servers = handle.mcp_servers
    # What is typed opens addresses and paths in /tmp, so it is the user's message, not the goal.
    prompt = Prompt(parent.log.state.typed[-1], goal, str(env.cwd))
    with handle.database.transaction():
        create_session(handle.database, own.id, root, f"{name}: {goal}", turn.mode)
        log = TurnLog(SessionLog(handle.database, own.id), new_id())
        log.commit(prompt)
    isolation = Isolation(on=True, applies=False, setup=turn.options.isolation.setup)
    apart: dict[str, Any] = {"isolation": isolation, "permissions": parent.gate.permissions}
    options = replace(turn.options, check=None, schema=None, proof=Proof(), **apart)
    prepared = replace(turn, options=options, prompt=prompt, inline_commands=(), schema=None)
    caller = Caller(meter=parent.meter, agent=name)
    place = TurnContext(own, prepared, log, None, approver, lambda: None, caller)
    result = run_isolated(place, parent.cancel, parent.emit)
    assert result
    parent.cancel.check()
    parent.gate.denied += result.denied
    report = result.error.message if result.error else result.answer
    for each in filter(lambda attempt: attempt.changed_files, result.attempts or ()):
        attempt = Attempts(own.profile, own.id, root).find(str(each.number))
        shown = [c for c in attempt.changes() if not env.workspace.is_private(root / c.path)]
        with attempt.open_store() as store:
            patch, _ = patch_of(shown, env.workspace, store)
        told = f"{name} changed {some_of(each.changed_files)} in a copy, and not in the workspace."
        if own.is_kept:
            told += f" `kodik attempt apply {each.number} -s {own.id}` brings that in."
        parent.emit(Notice(told))
        report += f"\n\n{from_kodik(told)}\n{fence(os.fsdecode(patch), 'diff')}"
    if not own.is_kept:
        remove_tree(own.directory)
    return ToolOutput(report, not result.error, summary=f"session {own.id}")
