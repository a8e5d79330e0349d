"""Where each task stands, by what its session and its attempts have durably recorded.

So a kill at any instant leaves a task either done or still to do, and never both.
"""

import re
from collections import Counter
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from kodik_cli.agent.result import Result
from kodik_cli.batches.store import GOOD, Batch, Item, Task
from kodik_cli.isolation.attempts import Attempt, AttemptFacts, Attempts
from kodik_cli.messages import Usage
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.watch import last_result
from kodik_cli.sessions.records import Response
from kodik_cli.sessions.transcript import REASONS
from kodik_cli.text import one_line, some_of

_REASON_WIDTH = 400


def standing_of(
    batch: Batch, task: Task, result: Result | None = None
) -> tuple[Item, Attempt | None]:
    """Return a task's item, which is never `running`. Its runner may have its `result`.

    An attempt comes with it that passed, and whose apply or commit was cut off. That one is not
    paid for again.
    """
    item = batch.item(task)
    if item.state in GOOD or item.session_id is None:
        return item, None
    handle = SessionHandle(batch.profile, batch.database, item.session_id)
    attempts = {each: each.facts for each in Attempts(batch.profile, handle.id, batch.root).all()}
    if is_open := item.state == "running":
        result = result or (last_result(handle) if handle.exists() else None)
        item = _charged(item, handle, list(attempts.values()), result)
        item = _ended(item, result, has_attempts=bool(attempts))
    for attempt, facts in attempts.items():
        if facts.applying or (facts.applied and facts.commit and not facts.committed):
            return item, attempt
    # A person may have applied a failed one by hand, and a retry must not do it again.
    for facts in attempts.values():
        if facts.applied or (is_open and facts.is_handed_over):
            return _delivered(item, facts), None
    passed = (attempt for attempt, facts in attempts.items() if facts.passed)
    return item, next(passed, None) if is_open and item.state == "pending" else None


def _charged(
    item: Item, handle: SessionHandle, attempts: list[AttemptFacts], result: Result | None
) -> Item:
    # An attempt records its usage with each reply, and the turn only at its end.
    spent = [facts.usage for facts in attempts] or [Usage(**result["usage"]) if result else Usage()]
    [[steps]] = handle.database.query(
        "SELECT count(*) FROM records WHERE session_id = ? AND kind = ?", (handle.id, Response.kind)
    )
    session_id = handle.id if handle.exists() else None
    usage = sum(spent, item.usage)
    return replace(item, session_id=session_id, usage=usage, steps=item.steps + steps)


def _ended(item: Item, result: Result | None, *, has_attempts: bool) -> Item:
    """Return the item as it stands if none of its work was handed over."""
    if result is None:
        return replace(item, state="pending")
    if result["status"] == "done":
        # A mode that changes nothing makes no attempt.
        return replace(item, state="pending" if has_attempts else "unchanged")
    is_cut_off = result["status"] in ("stopped", "limit") or "outage" in result
    reason = one_line(_reason(result).partition(" Continue with -c")[0], _REASON_WIDTH)
    return replace(item, state="pending" if is_cut_off else "failed", reason=reason)


def _delivered(item: Item, facts: AttemptFacts) -> Item:
    commit = facts.commit if facts.committed and facts.commit else None
    return replace(
        item,
        state="passed" if facts.changed_files else "unchanged",
        reason=None,
        changed_files=facts.changed_files,
        branch=commit and facts.options.isolation.branch,
        commit=commit,
    )


def _reason(result: Result) -> str:
    if result["error"]:
        return str(result["error"]["message"])
    if result["questions"]:
        return f"It asked: {result['questions'][0]['question']}"
    if result["status"] == "denied":
        return f"It needed an approval: {some_of(each['summary'] for each in result['denied'])}"
    if any(attempt["verified"] for attempt in result.get("attempts", ())):
        return "It passed the check alone, and fails it together with newer changes."
    receipt = result.get("receipt") or {}
    tests, words = receipt.get("tests") or {}, REASONS.get(receipt.get("reason") or "failed")
    # kodik's own remarks follow the output, in brackets.
    printed = re.sub(r"(?m)^\[.*\]$", "", receipt.get("output") or "")
    last_words = " ".join(printed.strip().splitlines()[-2:])
    names = some_of([*tests.get("broken", ()), *tests.get("missing", ())], 3)
    detail = result["answer"] if receipt.get("reason") == "gave_up" else names or last_words
    return f"{words}: {detail}" if detail else f"{words}."


def skipped_after(task: Task, items: dict[str, Item]) -> Item | None:
    """Return the task's item as skipped, if it waits for one that will not pass."""
    item = items[task.id]
    lost = some_of(need for need in task.needs if items[need].state in ("failed", "skipped"))
    if lost and item.state == "pending":
        return replace(item, state="skipped", reason=f"It needs {lost}, which did not pass.")
    return None


def report_of(batch: Batch) -> dict[str, Any]:
    """Return the batch as scripts read it."""
    plan, is_running = batch.plan(), batch.is_running()
    tasks = {task.id: task for task in plan.tasks}
    items = {name: standing_of(batch, task)[0] for name, task in tasks.items()}
    for name in TopologicalSorter({t.id: t.needs for t in plan.tasks}).static_order():
        item = items[name] = skipped_after(tasks[name], items) or items[name]
        session = SessionHandle(batch.profile, batch.database, item.session_id or "")
        if is_running and item.state == "pending" and item.session_id and session.is_running():
            items[name] = replace(item, state="running", reason=None)
    shown = ("state", "reason", "session_id", "changed_files", "branch", "commit", "usage")
    return {
        "name": batch.name,
        "running": is_running,
        "reason": batch.label.reason,
        "counts": Counter(item.state for item in items.values()),
        "items": [
            {"id": task.id, "message": task.message}
            | {name: getattr(items[task.id], name) for name in shown}
            for task in plan.tasks
        ],
        "usage": sum((item.usage for item in items.values()), Usage()),
    }
