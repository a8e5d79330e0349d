from functools import cached_property
from typing import Any

from kodik_cli.commands.base import LOCK, OnSession, argument, option, verb
from kodik_cli.commands.sending import STEER, MessageOptions, Sending, parse_slash, reworded
from kodik_cli.commands.turn_options import WORDS, TurnFlags, turn_options
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.events import ignore
from kodik_cli.queue.store import Item
from kodik_cli.runtime.control import acquire_unless_busy, push_through, steering
from kodik_cli.runtime.delivery import new_item
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.runner import Runner
from kodik_cli.runtime.watch import wait_for_start
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.store import get_session
from kodik_cli.text import counted, one_line, valid_unicode
from kodik_cli.ui.turn_ui import open_turn_ui

_ITEM_HELP = "An item's id, or its place in the queue from 1."
ITEM = argument("ITEM", _ITEM_HELP)


class QueueCommand(OnSession, Sending):
    @cached_property
    def target(self) -> Target:
        return self.target_of(self.chosen)

    @verb(
        'kodik queue add -s "$id" "then update the docs" @docs/',
        'kodik queue add --steer "wait, call it /joinurl"',
        'kodik queue add --id "review-$sha" --run "review the last commit"',
    )
    def add(
        self,
        words: list[str] = WORDS,
        key: str | None = option("--id NAME", "The item's id. Adding it again changes nothing."),
        run: bool = option("--run", "Run the queue if the session is idle."),
        steer: bool = STEER,
        *,
        message: MessageOptions,
        flags: TurnFlags,
    ) -> int:
        """Queue a message, and print its id.

        It runs after the turns ahead of it, with the options given here and no others. With --steer
        it joins the running turn instead, under that turn's check and permissions.
        """
        if key is not None and not key.strip():
            raise UsageError("--id is empty. Give a key, or leave the option out.")
        options, output = turn_options(self.options, flags), self.output
        if slash := parse_slash(words):
            return self.run_slash(self.chosen, slash, options)
        draft = self.read_draft(self.target, words, message, output.emit, options.budget.seconds)
        if slash := parse_slash([draft.text]):
            return self.run_slash(self.chosen, slash, options)
        item = new_item(self.target, draft, options, output.emit, key and valid_unicode(key))
        handle = self.target.handle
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
        if run and acquire_unless_busy(handle, self.cancel):
            return self._run_here(report)
        if is_idle and waiting and not run:
            output.note(f"The session is idle, so this waits for `kodik queue run -s {handle.id}`.")
        output.result(report, item.id)
        return 0

    @verb("kodik queue list --json")
    def list_(self) -> None:
        """Show the messages that wait."""
        items = self.target.handle.queue.items()
        rows = ((item.id, item.state, _describe(item)) for item in items)
        self.output.table([item.to_json() for item in items], ("id", "state", "message"), rows)

    @verb('kodik queue edit 1 "update only the README"')
    def edit(self, item: str = ITEM, words: list[str] = WORDS) -> None:
        """Change a waiting message's words. It keeps its place, options and attached files."""
        if slash := parse_slash(words):
            raise UsageError(f"{slash} cannot wait in a queue. Run `kodik ask -c {slash}`.")
        queue = self.target.handle.queue
        old = queue.find(item)
        draft = reworded(self.target, old.draft, words, self.output.emit)
        draft = new_item(self.target, draft, old.options, ignore).draft
        with queue.lock():
            if queue.get(old.id) is None:
                raise NotFoundError(
                    f"{old.id} has left the queue. See `kodik checkpoint restore -h`."
                )
            queue.change(old.id, draft=draft, failure=None)
            changed = queue.find(old.id)
        self.output.done(changed.to_json(), f"Changed {old.id}.")

    @verb("kodik queue remove 2")
    def remove(self, item: str = ITEM) -> None:
        """Take a message out of the queue."""
        with (queue := self.target.handle.queue).lock():
            found = queue.find(item)
            queue.remove([found])
        self.output.done({"removed": [found.id]}, f"Removed {found.id}.")

    @verb("kodik queue clear")
    def clear(self) -> None:
        """Take every message out of the queue."""
        with (queue := self.target.handle.queue).lock():
            items = queue.items()
            queue.remove(items)
        ids = [item.id for item in items]
        self.output.done({"removed": ids}, f"Removed {counted(len(ids), 'message')}.")

    @verb("kodik queue send", "kodik queue send 2")
    def send(self, item: str | None = argument("ITEM", _ITEM_HELP, None)) -> int:
        """Stop the running turn and send a message now, by default the first.

        The other pending messages join it, under the narrowest of their permissions. It keeps the
        stopped turn's check, reasoning, isolation and protected files. A held message is sent only
        this way. On an idle session the turn runs here.
        """
        handle = self.target.handle
        with handle.queue.lock():
            chosen = handle.queue.hurry(item)
            handle.acquire()
        report = {"id": chosen.id, "session_id": handle.id}
        if handle.is_held:
            return self._run_here(report)
        with self.watching(handle.id):
            push_through(handle, chosen.id, self.cancel, self.output.emit)
            start = wait_for_start(handle, chosen.id, self.cancel, rescue=False)
        if not isinstance(start, str):
            self.output.error(start["error"]["message"])
            self.output.result(start | report)
            return self.exit_code([start])
        self.output.done({"status": "detached"} | report, f"Sent {chosen.id}.")
        return 0

    @verb('kodik queue run -s "$id"')
    def run(self, lock_fd: int | None = LOCK) -> int:
        """Run the pending messages, one turn each, and print their answers.

        The rest wait after a turn that fails, fails its check, is stopped, runs out of budget or
        asks.
        """
        if lock_fd is not None:
            # A background runner must not need the current folder, which a turn may have removed.
            self.chosen = get_session(self.database, self.session_id or "")
            self.target.handle.adopt(lock_fd)
        handle = self.target.handle
        if handle.is_held or acquire_unless_busy(handle, self.cancel):
            return self._run_here({"session_id": handle.id})
        message = f"Session {handle.id} is running, and will go on to its queue."
        self.output.done({"status": "detached", "session_id": handle.id}, message)
        return 0

    def _run_here(self, report: dict[str, Any]) -> int:
        handle, output, cut_off = self.target.handle, self.output, []
        # The items of a turn that was killed have been sent, and do not run again.
        if (killed := handle.killed_prompt()) and isinstance(killed.body, Prompt):
            cut_off = handle.queue.sent_in(killed.turn)
            name = f"The turn of {', '.join(cut_off)}" if cut_off else "The last turn"
            output.warn(
                f'{name}, "{one_line(killed.body.typed)}", was cut off when its process died. '
                f"It does not run again; to finish it, use `kodik ask -s {handle.id} MESSAGE`."
            )
        with open_turn_ui(output, self.cancel) as ui:
            results = Runner(self.target, ui.person, self.cancel, ui.emit).run_queue()
        if not results:
            output.note("No message is pending.")
            if held := sum(item.state == "held" for item in handle.queue.items()):
                hint = f"Send one with `kodik queue send -s {handle.id} ITEM`."
                output.note(f"The queue holds {counted(held, 'message')} back. {hint}")
        last = results[-1] if results else {"status": "done"}
        output.result(report | {"cut_off": cut_off} | last | {"turns": results})
        return self.exit_code(results)


def _describe(item: Item) -> str:
    attached = (
        f"[{each.title or each.target}{': left out' if each.problem else ''}]"
        for each in item.draft.attachments
        if each.problem or each.title or each.target not in item.draft.text
    )
    failure = f"({item.failure['error']['message']})" if item.failure else ""
    steers = ["(steers)"] if item.steers and item.state == "pending" else []
    return " ".join((one_line(item.draft.text, 200), *attached, *steers, failure))
