from typing import Annotated, Any

from kodik_cli.commands.common import watching
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import LockOption, SessionOption, Steer, argument, option
from kodik_cli.commands.sending import (
    MessageOptions,
    exit_code,
    parse_slash,
    read_draft,
    refuse_stray_permissions,
    reworded,
    run_slash,
    target_of,
)
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import TurnFlags, Words, turn_options
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.events import ignore
from kodik_cli.queue.store import Item
from kodik_cli.runtime.control import acquire_unless_busy, push_through, steering
from kodik_cli.runtime.delivery import new_item
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.runner import Runner
from kodik_cli.runtime.watch import wait_for_start
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.store import get_session
from kodik_cli.text import counted, one_line, valid_unicode
from kodik_cli.ui.turn_ui import open_turn_ui

verbs = Verbs()

_ITEM_HELP = "An item's id, or its place in the queue from 1."
ItemArgument = Annotated[str, argument("ITEM", _ITEM_HELP)]


@verbs.add(
    "add",
    'kodik queue add -s "$id" "then update the docs" @docs/',
    'kodik queue add --steer "wait, call it /joinurl"',
    'kodik queue add --id "review-$sha" --run "review the last commit"',
)
def add(
    invocation: Invocation,
    words: Words = None,
    session: SessionOption = None,
    key: Annotated[
        str | None, option("--id NAME", "The item's id. Adding it again changes nothing.")
    ] = None,
    run: Annotated[bool, option("--run", "Run the queue if the session is idle.")] = False,
    steer: Steer = False,
    *,
    message: MessageOptions,
    flags: TurnFlags,
) -> int:
    """Queue a message, and print its id.

    It runs after the turns ahead of it, with the options given here and no others. With --steer it
    joins the running turn instead, under that turn's check and permissions.
    """
    refuse_stray_permissions(invocation)
    if key is not None and not key.strip():
        raise UsageError("--id is empty. Give a key, or leave the option out.")
    options = turn_options(invocation, flags)
    found, output = invocation.session(session), invocation.output
    if slash := parse_slash(words or ()):
        return run_slash(invocation, found, slash, options)
    target = target_of(invocation, found)
    handle = target.handle
    draft = read_draft(
        invocation, target, words or (), message, output.emit, options.budget.seconds
    )
    if slash := parse_slash([draft.text]):
        return run_slash(invocation, found, slash, options)
    item = new_item(target, draft, options, output.emit, key and valid_unicode(key))
    with handle.queue.lock():
        if steer:
            item = steering(handle, item, output.emit)
        is_new = handle.queue.add(item)
        waiting, receipt = handle.queue.get(item.id), handle.queue.receipt(item.id)
        is_idle = not handle.is_running()
    report = (waiting or item).to_json() | {"session_id": handle.id, "added": is_new}
    if receipt:
        report["state"] = "sent" if receipt.turn else "removed"
    if not is_new:
        output.note(f"{item.id} was added before, and is {report['state']}.")
    if run and acquire_unless_busy(handle, invocation.cancel):
        return _run_here(invocation, target, report)
    if is_idle and waiting and not run:
        output.note(f"The session is idle, so this waits for `kodik queue run -s {handle.id}`.")
    output.result(report, item.id)
    return 0


@verbs.add("list", "kodik queue list --json")
def list_(invocation: Invocation, session: SessionOption = None) -> None:
    """Show the messages that wait."""
    items = _target(invocation, session).handle.queue.items()
    rows = ((item.id, item.state, _describe(item)) for item in items)
    invocation.output.table([item.to_json() for item in items], ("id", "state", "message"), rows)


@verbs.add("edit", 'kodik queue edit 1 "update only the README"')
def edit(
    invocation: Invocation, item: ItemArgument, words: Words = None, session: SessionOption = None
) -> None:
    """Change a waiting message's words. It keeps its place, options and attached files."""
    if slash := parse_slash(words or ()):
        raise UsageError(f"{slash} cannot wait in a queue. Run `kodik ask -c {slash}`.")
    target = _target(invocation, session)
    queue = target.handle.queue
    old = queue.find(item)
    draft = reworded(target, old.draft, words or (), invocation.output.emit)
    draft = new_item(target, draft, old.options, ignore).draft
    with queue.lock():
        if queue.get(old.id) is None:
            raise NotFoundError(f"{old.id} has left the queue. See `kodik checkpoint restore -h`.")
        queue.change(old.id, draft=draft, failure=None)
        changed = queue.find(old.id)
    invocation.output.done(changed.to_json(), f"Changed {old.id}.")


@verbs.add("remove", "kodik queue remove 2")
def remove(invocation: Invocation, item: ItemArgument, session: SessionOption = None) -> None:
    """Take a message out of the queue."""
    queue = _target(invocation, session).handle.queue
    with queue.lock():
        found = queue.find(item)
        queue.remove([found])
    invocation.output.done({"removed": [found.id]}, f"Removed {found.id}.")


@verbs.add("clear", "kodik queue clear")
def clear(invocation: Invocation, session: SessionOption = None) -> None:
    """Take every message out of the queue."""
    queue = _target(invocation, session).handle.queue
    with queue.lock():
        items = queue.items()
        queue.remove(items)
    removed = {"removed": [item.id for item in items]}
    invocation.output.done(removed, f"Removed {counted(len(items), 'message')}.")


@verbs.add("send", "kodik queue send", "kodik queue send 2")
def send(
    invocation: Invocation,
    item: Annotated[str | None, argument("ITEM", _ITEM_HELP)] = None,
    session: SessionOption = None,
) -> int:
    """Stop the running turn and send a message now, by default the first.

    The other pending messages join it, under the narrowest of their permissions. It keeps the
    stopped turn's check, reasoning, isolation and protected files. A held message is sent only this
    way. On an idle session the turn runs here.
    """
    target = _target(invocation, session)
    handle = target.handle
    with handle.queue.lock():
        chosen = handle.queue.hurry(item)
        handle.acquire()
    report = {"id": chosen.id, "session_id": handle.id}
    if handle.is_held:
        return _run_here(invocation, target, report)
    with watching(invocation, handle.id):
        push_through(handle, chosen.id, invocation.cancel, invocation.output.emit)
        start = wait_for_start(handle, chosen.id, invocation.cancel, rescue=False)
    if not isinstance(start, str):
        invocation.output.error(start["error"]["message"])
        invocation.output.result(start | report)
        return exit_code(invocation, [start])
    invocation.output.done({"status": "detached"} | report, f"Sent {chosen.id}.")
    return 0


@verbs.add("run", 'kodik queue run -s "$id"')
def run_(invocation: Invocation, session: SessionOption = None, lock_fd: LockOption = None) -> int:
    """Run the pending messages, one turn each, and print their answers.

    The rest wait after a turn that fails, fails its check, is stopped, runs out of budget or asks.
    """
    if lock_fd is not None:
        # A background runner must not need the current directory, which a turn may have removed.
        target = target_of(invocation, get_session(invocation.database, session or ""))
        target.handle.adopt(lock_fd)
    else:
        target = _target(invocation, session)
    handle = target.handle
    report = {"session_id": handle.id}
    if handle.is_held or acquire_unless_busy(handle, invocation.cancel):
        return _run_here(invocation, target, report)
    message = f"Session {handle.id} is running, and will go on to its queue."
    invocation.output.done({"status": "detached"} | report, message)
    return 0


def _run_here(invocation: Invocation, target: Target, report: dict[str, Any]) -> int:
    report = report | {"cut_off": _report_kill(invocation, target.handle)}
    with open_turn_ui(invocation.output, invocation.cancel) as ui:
        runner = Runner(target, ui.person, invocation.cancel, ui.emit)
        results = runner.run_queue()
    if not results:
        invocation.output.note("No message is pending.")
        if held := [item for item in target.handle.queue.items() if item.state == "held"]:
            hint = f"Send one with `kodik queue send -s {target.handle.id} ITEM`."
            invocation.output.note(f"The queue holds {counted(len(held), 'message')} back. {hint}")
    last = results[-1] if results else {"status": "done"}
    invocation.output.result(report | last | {"turns": results})
    return exit_code(invocation, results)


def _report_kill(invocation: Invocation, handle: SessionHandle) -> list[str]:
    """Name the items of a turn that was killed. They have been sent, and do not run again."""
    record = handle.killed_prompt()
    if record is None or not isinstance(record.body, Prompt):
        return []
    ids = handle.queue.sent_in(record.turn)
    name = f"The turn of {', '.join(ids)}" if ids else "The last turn"
    invocation.output.warn(
        f'{name}, "{one_line(record.body.typed)}", was cut off when its process died. '
        f"It does not run again; to finish it, use `kodik ask -s {handle.id} MESSAGE`."
    )
    return ids


def _target(invocation: Invocation, session: str | None) -> Target:
    return target_of(invocation, invocation.session(session))


def _describe(item: Item) -> str:
    attached = (
        f"[{each.title or each.target}{': left out' if each.problem else ''}]"
        for each in item.draft.attachments
        if each.problem or each.title or each.target not in item.draft.text
    )
    failure = f"({item.failure['error']['message']})" if item.failure else ""
    steers = ["(steers)"] if item.steers and item.state == "pending" else []
    return " ".join((one_line(item.draft.text, 200), *attached, *steers, failure))
