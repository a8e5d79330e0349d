"""The verbs of `kodik session` that steer a running session."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from kodik_cli.commands.common import watching
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import ConflictError, LimitError, NotFoundError, UsageError
from kodik_cli.events import Finished
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Decision, Question
from kodik_cli.sessions.listing import describe
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.ui.output import is_terminal
from kodik_cli.ui.renderers import Renderer
from kodik_cli.ui.turn_ui import cancel_on_hangup, cancel_on_signals, open_turn_ui

# Every verb of `kodik session` loads this module, so each of these imports the agent for itself.
if TYPE_CHECKING:
    from kodik_cli.runtime.handle import SessionHandle

verbs = Verbs()

LikeliestSession = Annotated[
    str | None, argument("ID", "The session; else $KODIK_SESSION, else the last.")
]
RequestOption = Annotated[
    str | None, option("--request REQUEST", "Only if this is the request that is waiting.")
]


@verbs.add("status", 'kodik session status "$id" --json | jq .request')
def status(invocation: Invocation, session: LikeliestSession = None) -> None:
    """Show whether a session runs, what it asks for, and how its last turn ended."""
    from kodik_cli.runtime.watch import last_result

    handle = _handle(invocation, session)
    request, last = handle.pending_approval(), last_result(handle)
    report = describe(invocation.database, invocation.profile, invocation.session(handle.id))
    report |= {"queued": len(handle.queue.items()), "request": request, "last_result": last}
    report["question"] = question = handle.pending_question()
    facts = {name: report[name] for name in ("id", "title", "status", "mode", "queued")}
    if last:
        cause = f": {last['error']['message']}" if last["error"] else ""
        facts["last turn"] = last["status"] + cause
    if request:
        facts["request"] = f"{request.id}: {request.summary}\n\n{request.detail}"
    if question:
        facts["question"] = f"{question.id}: {question.text}"
    invocation.output.result(report, "\n".join(f"{name:11}{fact}" for name, fact in facts.items()))


@verbs.add("watch", "kodik session watch", "kodik session watch --json | jq '.[].state'")
def watch_all(
    invocation: Invocation,
    limit: Annotated[
        int, option("--limit N", "How many of the latest to show.", min=1, max=10**6)
    ] = 50,
) -> None:
    """Watch the sessions and batches of all workspaces: what each does, costs and needs.

    Keys approve, deny, answer, stop or open the chosen one. In a pipe, and with --json, this
    prints the rows once.
    """
    from kodik_cli.commands.overview import Overview
    from kodik_cli.ui.board import Board

    output = invocation.output
    with invocation.cancel.child() as cancel:
        overview = Overview(invocation, limit, cancel)
        if sys.stdin.isatty() and is_terminal(sys.stdout) and not (output.json or output.no_input):
            with cancel_on_signals(invocation.cancel), cancel_on_hangup(invocation.cancel):
                Board(overview).run(cancel)
            invocation.cancel.check()
        else:
            rows, columns = overview.rows(), ("id", "state", "title", "doing", "cost")
            output.table(
                rows, columns, ([getattr(row, key) or "" for key in columns] for row in rows)
            )


@verbs.add("follow", 'kodik session follow "$id"')
def follow(
    invocation: Invocation,
    session: LikeliestSession = None,
    events: Annotated[bool, option("--events", "Print JSON Lines on a terminal too.")] = False,
) -> int:
    """Show a session's turns as they run, until it is idle.

    In a pipe, and with --json, this prints the lines of `ask --events`. Interrupting it leaves
    the session running.
    """
    from kodik_cli.runtime import watch

    output = invocation.output
    output.events = events or output.json or not is_terminal(sys.stdout)
    handle = _handle(invocation, session)
    with watching(invocation, handle.id), open_turn_ui(output, invocation.cancel) as ui:
        result = watch.follow(handle, invocation.cancel, ui.emit)
    return int(result["exit_code"]) if result else 0


@verbs.add("wait", 'kodik session wait "$id" --timeout 600', 'kodik session wait "$a" "$b" --json')
def wait(
    invocation: Invocation,
    sessions: Annotated[
        list[str] | None, argument("ID", "The sessions; else $KODIK_SESSION, else the last.")
    ] = None,
    item: Annotated[str | None, option("--item ITEM", "Wait only for this message's turn.")] = None,
    timeout: Annotated[
        float | None, option("--timeout SECONDS", "Give up with exit 7.", min=0, max=1e9)
    ] = None,
) -> int:
    """Wait until a session is idle, then print its last answer and exit as that turn did.

    With several sessions, it lists how each ended and exits as the first that failed.
    """
    from kodik_cli.runtime import watch

    handles = [_handle(invocation, session) for session in sessions or (None,)]
    if item is not None and handles[1:]:
        raise UsageError("--item belongs to one session, so name only that one.")
    output, ids = invocation.output, " or ".join(handle.id for handle in handles)
    late = LimitError(f"Session {ids} is still at work after {timeout or 0:g} seconds.")
    with watching(invocation, handles[0].id), invocation.cancel.within(timeout, late) as cancel:
        if item is None:
            results = watch.wait_until_idle(handles, cancel, output.emit)
        else:
            queue, item = handles[0].queue, valid_unicode(item)
            item_id = item if queue.receipt(item) else queue.find(item).id
            results = [watch.wait_for_item(handles[0], item_id, cancel, output.emit)]
    if results[1:]:
        rows = ((each["session_id"], each["status"], one_line(each["answer"])) for each in results)
        output.table(results, ("id", "outcome", "answer"), rows)
    else:
        Renderer(output, invocation.cancel)(Finished(results[0]))
        output.result(results[0])
    return next((int(result["exit_code"]) for result in results if result["exit_code"]), 0)


@verbs.add("stop", "kodik session stop last")
def stop(invocation: Invocation, session: LikeliestSession = None) -> None:
    """Stop the running turn. Queued messages stay."""
    from kodik_cli.runtime import control

    handle = _handle(invocation, session)
    with watching(invocation, handle.id):
        stopped = control.stop(handle, invocation.cancel)
    message = f"Stopped {handle.id}." if stopped else f"Session {handle.id} was not running."
    invocation.output.done({"id": handle.id, "stopped": stopped}, message)


@verbs.add("approve", 'kodik session approve "$id"')
def approve(
    invocation: Invocation, session: LikeliestSession = None, request: RequestOption = None
) -> None:
    """Allow the action that a session is waiting on."""
    _decide(invocation, session, request, "yes")


@verbs.add("deny", 'kodik session deny "$id"')
def deny(
    invocation: Invocation, session: LikeliestSession = None, request: RequestOption = None
) -> None:
    """Refuse the action that a session is waiting on. The turn goes on without it."""
    _decide(invocation, session, request, "no")


@verbs.add("answer", 'kodik session answer "$id" 2', "kodik session answer last use SQLite")
def answer(
    invocation: Invocation,
    session: Annotated[str, argument("ID", "The session.")],
    words: Annotated[list[str], argument("TEXT", "An option's number, or your own answer.")],
    request: RequestOption = None,
) -> None:
    """Answer the question that a running session is waiting on."""
    from kodik_cli.runtime import control
    from kodik_cli.ui.prompts import parse_choice

    handle = _handle(invocation, session)
    if (asked := handle.pending_question()) is None:
        hint = f"To send it a message, use `kodik ask -s {handle.id}`."
        raise NotFoundError(f"Session {handle.id} is not waiting for an answer. {hint}")
    if request not in (None, asked.id):
        raise ConflictError(f"Question {request} is over. Now asked: {asked.question}")
    text = parse_choice(valid_unicode(" ".join(words)), Question(asked.question, asked.options))
    with watching(invocation, handle.id):
        control.answer(handle, asked, text, invocation.cancel)
    report = {"id": handle.id, "question": asked, "answer": text}
    invocation.output.done(report, f"Answered: {text}")


@verbs.add("compact", "kodik session compact last")
def compact(invocation: Invocation, session: LikeliestSession = None) -> int:
    """Replace the history that the model gets with a summary. The session keeps all of it."""
    from kodik_cli.commands.sending import run_slash

    return run_slash(invocation, invocation.session(session), "/compact", TurnOptions())


def _decide(
    invocation: Invocation,
    session: str | None,
    request_id: str | None,
    answer: Literal["yes", "no"],
) -> None:
    from kodik_cli.runtime.control import decide

    handle, approved = _handle(invocation, session), answer == "yes"
    with watching(invocation, handle.id):
        request = decide(handle, Decision(answer), request_id, invocation.cancel)
    report = {"id": handle.id, "request": request, "approved": approved}
    invocation.output.done(report, f"{'Approved' if approved else 'Denied'}: {request.summary}")


def _handle(invocation: Invocation, session: str | None) -> "SessionHandle":
    from kodik_cli.runtime.handle import SessionHandle

    return SessionHandle.of(invocation.profile, invocation.database, invocation.session(session))
