"""The verbs of `kodik session` that steer a running session.

Every verb of `kodik session` loads this module, so each of these imports the agent for itself.
"""

import sys
from typing import Literal

from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.errors import ConflictError, LimitError, NotFoundError, UsageError
from kodik_cli.events import Finished
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Decision, Question
from kodik_cli.sessions.listing import describe
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.ui.output import is_terminal
from kodik_cli.ui.renderers import Renderer
from kodik_cli.ui.turn_ui import cancel_on_hangup, cancel_on_signals, open_turn_ui

SESSION = argument("ID", "The session; else $KODIK_SESSION, else the last.", None)
SESSIONS = argument("ID", "The sessions; else $KODIK_SESSION, else the last.", ())
REQUEST = option("--request REQUEST", "Only if this is the request that is waiting.")
LIMIT = option("--limit N", "How many of the latest to show.", 50, min=1, max=10**6)
EVENTS = option("--events", "Print JSON Lines on a terminal too.")


class Steering(Command):
    @verb('kodik session status "$id" --json | jq .request')
    def status(self, session: str | None = SESSION) -> None:
        """Show whether a session runs, what it asks for, and how its last turn ended."""
        from kodik_cli.runtime.watch import last_result

        handle = self.handle_of(found := self.session(session))
        request, last = handle.pending_approval(), last_result(handle)
        report = describe(self.database, self.profile, found)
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
        self.output.result(report, "\n".join(f"{name:11}{fact}" for name, fact in facts.items()))

    @verb("kodik session watch", "kodik session watch --json | jq '.[].state'")
    def watch(self, limit: int = LIMIT) -> None:
        """Watch the sessions and batches of all workspaces: what each does, costs and needs.

        Keys approve, deny, answer, stop or open the chosen one. In a pipe, and with --json, this
        prints the rows once.
        """
        from kodik_cli.commands.overview import Overview
        from kodik_cli.ui.board import Board

        is_scripted = self.output.json or self.output.no_input
        with self.cancel.child() as cancel:
            overview = Overview(self, limit, cancel)
            if sys.stdin.isatty() and is_terminal(sys.stdout) and not is_scripted:
                with cancel_on_signals(self.cancel), cancel_on_hangup(self.cancel):
                    Board(overview).run(cancel)
                self.cancel.check()
            else:
                rows, columns = overview.rows(), ("id", "state", "title", "doing", "cost")
                cells = ([getattr(row, key) or "" for key in columns] for row in rows)
                self.output.table(rows, columns, cells)

    @verb('kodik session follow "$id"')
    def follow(self, session: str | None = SESSION, events: bool = EVENTS) -> int:
        """Show a session's turns as they run, until it is idle.

        In a pipe, and with --json, this prints the lines of `ask --events`. Interrupting it leaves
        the session running.
        """
        from kodik_cli.runtime import watch

        self.output.events = events or self.output.json or not is_terminal(sys.stdout)
        handle = self.handle_of(self.session(session))
        with self.watching(handle.id), open_turn_ui(self.output, self.cancel) as ui:
            result = watch.follow(handle, self.cancel, ui.emit)
        return int(result["exit_code"]) if result else 0

    @verb('kodik session wait "$id" --timeout 600', 'kodik session wait "$a" "$b" --json')
    def wait(
        self,
        sessions: list[str] = SESSIONS,
        item: str | None = option("--item ITEM", "Wait only for this message's turn."),
        timeout: float | None = option("--timeout SECONDS", "Give up with exit 7.", min=0, max=1e9),
    ) -> int:
        """Wait until a session is idle, then print its last answer and exit as that turn did.

        With several sessions, it lists how each ended and exits as the first that failed.
        """
        from kodik_cli.runtime import watch

        handles = [self.handle_of(self.session(session)) for session in sessions or (None,)]
        if item is not None and handles[1:]:
            raise UsageError("--item belongs to one session, so name only that one.")
        output, ids = self.output, " or ".join(handle.id for handle in handles)
        late = LimitError(f"Session {ids} is still at work after {timeout or 0:g} seconds.")
        with self.watching(handles[0].id), self.cancel.within(timeout, late) as cancel:
            if item is None:
                results = watch.wait_until_idle(handles, cancel, output.emit)
            else:
                queue, item = handles[0].queue, valid_unicode(item)
                item_id = item if queue.receipt(item) else queue.find(item).id
                results = [watch.wait_for_item(handles[0], item_id, cancel, output.emit)]
        if results[1:]:
            rows = ((it["session_id"], it["status"], one_line(it["answer"])) for it in results)
            output.table(results, ("id", "outcome", "answer"), rows)
        else:
            Renderer(output, self.cancel)(Finished(results[0]))
            output.result(results[0])
        return next((int(result["exit_code"]) for result in results if result["exit_code"]), 0)

    @verb("kodik session stop last")
    def stop(self, session: str | None = SESSION) -> None:
        """Stop the running turn. Queued messages stay."""
        from kodik_cli.runtime import control

        handle = self.handle_of(self.session(session))
        with self.watching(handle.id):
            stopped = control.stop(handle, self.cancel)
        message = f"Stopped {handle.id}." if stopped else f"Session {handle.id} was not running."
        self.output.done({"id": handle.id, "stopped": stopped}, message)

    @verb('kodik session approve "$id"')
    def approve(self, session: str | None = SESSION, request: str | None = REQUEST) -> None:
        """Allow the action that a session is waiting on."""
        self._decide(session, request, "yes")

    @verb('kodik session deny "$id"')
    def deny(self, session: str | None = SESSION, request: str | None = REQUEST) -> None:
        """Refuse the action that a session is waiting on. The turn goes on without it."""
        self._decide(session, request, "no")

    @verb('kodik session answer "$id" 2', "kodik session answer last use SQLite")
    def answer(
        self,
        session: str = argument("ID", "The session."),
        words: list[str] = argument("TEXT", "An option's number, or your own answer."),
        request: str | None = REQUEST,
    ) -> None:
        """Answer the question that a running session is waiting on."""
        from kodik_cli.runtime import control
        from kodik_cli.ui.prompts import parse_choice

        handle = self.handle_of(self.session(session))
        if (asked := handle.pending_question()) is None:
            hint = f"To send it a message, use `kodik ask -s {handle.id}`."
            raise NotFoundError(f"Session {handle.id} is not waiting for an answer. {hint}")
        if request not in (None, asked.id):
            raise ConflictError(f"Question {request} is over. Now asked: {asked.question}")
        text = parse_choice(valid_unicode(" ".join(words)), Question(asked.question, asked.options))
        with self.watching(handle.id):
            control.answer(handle, asked, text, self.cancel)
        self.output.done({"id": handle.id, "question": asked, "answer": text}, f"Answered: {text}")

    @verb("kodik session compact last")
    def compact(self, session: str | None = SESSION) -> int:
        """Replace the history that the model gets with a summary. The session keeps all of it."""
        from kodik_cli.commands.sending import Sending

        found = self.session(session)
        return Sending(self).run_slash(found, "/compact", TurnOptions())

    def _decide(self, session: str | None, only: str | None, answer: Literal["yes", "no"]) -> None:
        from kodik_cli.runtime.control import decide

        handle, approved = self.handle_of(self.session(session)), answer == "yes"
        with self.watching(handle.id):
            request = decide(handle, Decision(answer), only, self.cancel)
        report = {"id": handle.id, "request": request, "approved": approved}
        self.output.done(report, f"{'Approved' if approved else 'Denied'}: {request.summary}")
