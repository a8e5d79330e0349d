"""Getting a message to its session: now if it is idle, else through the queue."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kodik_cli.agent.result import Result, TurnResult
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import ConflictError, KodikError, LimitError
from kodik_cli.events import Emit, Finished, Notice, SessionStarted, ignore
from kodik_cli.messages import Draft
from kodik_cli.options import REVIEW_MESSAGE, TurnOptions
from kodik_cli.ports import Person
from kodik_cli.providers.keys import redactor
from kodik_cli.queue.store import NEXT_TURN, Item
from kodik_cli.runtime.approvals import relaying
from kodik_cli.runtime.caller import Caller
from kodik_cli.runtime.combining import follow_up
from kodik_cli.runtime.control import push_through, steering, stop_turn
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.prepare import choose_mode, load_environment, prepare_turn
from kodik_cli.runtime.runner import Runner
from kodik_cli.sessions.store import create_session, named_session, new_id
from kodik_cli.text import valid_unicode
from kodik_cli.values import value


@value
class SendOptions:
    detach: bool = False
    now: bool = False
    may_queue: bool = True
    # Whether to wait for the answer to a message that had to be queued.
    waits: bool = True
    # Whether this process stays to run the queue after its own turn.
    stays: bool = False
    # Whether the message joins a running turn at its next step.
    steers: bool = False
    # False for a message that was written before an approval was asked, and so is no reply to it.
    may_replace: bool = True


class _NameTakenError(Exception):
    """Its argument is the id of the session that has the name."""


def new_item(
    target: Target, draft: Draft, options: TurnOptions, emit: Emit, key: str | None = None
) -> Item:
    """Return an item with the mode and model that it would have if it were sent now."""
    handle = target.handle
    env = load_environment(handle.profile, target.root, draft.cwd, options, emit)
    draft, options = _as_review(target, draft, options)
    mode = choose_mode(options, handle)
    # A message that waits behind other work does not go on from the last turn.
    if not (handle.open_turn() or handle.queue.items()):
        # A detached message has been tried already, which said what it keeps.
        options, _ = follow_up(handle, options, mode, ignore if handle.is_held else emit)
    options = replace(options, mode=mode, model=options.model or env.settings.model)
    draft = replace(draft, text=redactor(env.settings)(valid_unicode(draft.text)))
    return Item.new(key or new_id(), draft, options)


def _as_review(target: Target, draft: Draft, options: TurnOptions) -> tuple[Draft, TurnOptions]:
    """Turn `/review` into a message in Review mode, unless the user has a command so named."""
    name, *words = draft.text.split(maxsplit=1) or [""]
    if name.lower() != "/review":
        return draft, options
    from kodik_cli.context.slash_commands import load_invocable
    from kodik_cli.memory.sources import Sources

    env = load_environment(target.handle.profile, target.root, draft.cwd, options, ignore)
    sources = Sources(env.workspace, env.profile, ignore, other_agents=env.settings.other_agents)
    own = load_invocable(sources, project=options.project_context, cwd=env.cwd)
    if any(f":{each}".endswith(":review") for each in own):
        return draft, options
    text = " ".join((REVIEW_MESSAGE, *words))
    return replace(draft, text=text), replace(options, mode="review").usable_in("review")


class Sender:
    def __init__(
        self,
        target: Target,
        person: Person | None,
        cancel: CancelToken,
        emit: Emit,
        on_accept: Callable[[Target], None] | None = None,
        caller: Caller | None = None,
    ) -> None:
        """Keep `on_accept`, which is told as the message enters its session or the queue."""
        self._target = target
        self._on_accept = on_accept
        self._caller = caller
        self.person = person
        self.cancel = cancel
        self._emit = emit

    def deliver(self, draft: Draft, options: TurnOptions, sending: SendOptions) -> list[Result]:
        """Return the message's own result, then the queue's if this process stayed for it."""
        handle = self._target.handle
        try:
            draft, options = _as_review(self._target, draft, options)
            if sending.detach:
                # Try the model and the skills now, since a background run has nobody to tell.
                tried = prepare_turn(self._target, draft, options, self.cancel, self._emit)
                options = replace(options, model=tried.model.name)
            with handle.queue.lock():
                runs_here = handle.acquire() and not sending.detach
                item = None if runs_here else self._enqueue(draft, options, sending)
            if item is None:
                return self._run(draft, options, sending)
            return self._see_through(item, sending, options.permissions.wait_approval)
        except _NameTakenError as taken:
            rival = SessionHandle(handle.profile, handle.database, taken.args[0])
        except KodikError:
            handle.step_aside()
            raise
        finally:
            handle.release()
            if not handle.exists():
                shutil.rmtree(handle.directory, ignore_errors=True)
        self._target = Target(rival, self._target.root)
        return self.deliver(draft, options, sending)

    def _run(self, draft: Draft, options: TurnOptions, sending: SendOptions) -> list[Result]:
        runner = Runner(self._target, self.person, self.cancel, self._emit, self._caller)
        prepared = runner.prepare(draft, options)
        with self._accepting(replace(draft, text=prepared.prompt.typed), prepared.mode):
            log = runner.record(prepared)
        own = runner.run(prepared, log)
        if sending.stays:
            return [own, *runner.run_queue()]
        runner.leave()
        return [own]

    def _enqueue(self, draft: Draft, options: TurnOptions, sending: SendOptions) -> Item:
        """Queue the message, under the queue's lock. Only a detached run holds the session."""
        handle = self._target.handle
        if not handle.is_held and not sending.may_queue:
            raise ConflictError(f"Session {handle.id} is busy. Drop --no-queue to wait for it.")
        if self.person and sending.waits:
            # The runner may have no terminal, so this process will ask in its place.
            options = options.with_values({"permissions.wait_approval": True})
        item = new_item(self._target, draft, options, self._emit)
        if sending.steers:
            item = steering(handle, item, self._emit)
        is_reply = sending.may_replace and not item.steers
        replaces_turn = is_reply and handle.pending_approval() is not None
        if replaces_turn:
            handle.queue.hold_all()
        item = replace(item, urgent=handle.is_held or sending.now or replaces_turn)
        with self._accepting(item.draft, item.options.mode or "code"):
            handle.queue.add(item)
        running = handle.published_options() if item.steers else None
        if handle.is_held:
            handle.hand_over()
        elif sending.waits and item.steers and (not running or running.isolation.takes_steering):
            self._emit(Notice(f"Session {handle.id} gets the message at its next step."))
        elif sending.waits and not item.urgent:
            self._emit(Notice(f"Session {handle.id} is busy; the message is queued as {item.id}."))
        return item

    def _see_through(self, item: Item, sending: SendOptions, waits_by_itself: bool) -> list[Result]:
        from kodik_cli.runtime.watch import relay_turn, wait_for_start

        handle = self._target.handle
        try:
            if item.urgent:
                push_through(handle, item.id, self.cancel, self._emit)
            if sending.detach and not (handle.queue.get(item.id) or item).failure:
                return [self._detached(item)]
            if not sending.waits:
                return []
            with self.cancel.child(item.options.budget.seconds) as waiting:
                start = wait_for_start(handle, item.id, waiting, rescue=True)
            if not isinstance(start, str):
                self._emit(Finished(start))
                return [start]
            emit = relaying(handle, self.person, self.cancel, self._emit)
            return [relay_turn(handle, start, self.cancel, emit)]
        except Cancelled as stop:
            if sending.detach:
                # The message stays and will run, so nothing has been stopped.
                return [self._detached(item, stop.exit_code)]
            self._withdraw(item)
            if stop.reason == "limit":
                raise LimitError(
                    f"Session {handle.id} stayed busy for {item.options.budget.seconds:g} seconds, "
                    "so the message was taken back. Raise --timeout, or use --now or --detach."
                ) from None
            raise
        finally:
            answers_for_it = item.options.permissions.wait_approval and not waits_by_itself
            if answers_for_it and (left := handle.queue.get(item.id)):
                # The message stays behind, with nobody to answer for it.
                options = left.options.with_values({"permissions.wait_approval": False})
                handle.queue.change(item.id, options=options)

    def _detached(self, item: Item, exit_code: int = 0) -> Result:
        session_id, options = self._target.handle.id, item.options
        result = TurnResult(session_id, options.mode, "detached", exit_code, model=options.model)
        result.item = item.id
        self._emit(SessionStarted(session_id, "", options.mode or "", options.model or ""))
        self._emit(Finished(result.to_json()))
        return result.to_json()

    def _withdraw(self, item: Item) -> None:
        """Take the message of an interrupted `ask` back, or stop its turn."""
        handle = self._target.handle
        with handle.queue.lock():
            receipt = handle.queue.receipt(item.id)
            if handle.queue.get(item.id):
                handle.queue.remove([item])
        if receipt and receipt.turn and item.steers in (receipt.turn, NEXT_TURN):
            self._emit(Notice("The message has joined the running turn, which goes on.", "warning"))
        elif receipt and receipt.turn:
            stop_turn(handle, receipt.turn, CancelToken())

    @contextmanager
    def _accepting(self, draft: Draft, mode: str) -> Iterator[None]:
        """Make a new session in one commit with the block, which stores the message."""
        handle, root, is_new, name = self._target
        with handle.queue.lock(), handle.database.transaction():
            if is_new:
                if name and (rival := named_session(handle.database, root, name)):
                    raise _NameTakenError(rival.id)
                # The title has the gist of piped input, since many begin with the same words.
                gists = (each.title for each in draft.attachments if each.kind == "stdin")
                title = ": ".join(filter(None, (draft.text.strip(), *gists)))
                create_session(handle.database, handle.id, root, title, mode, name=name)
            yield
        if self._on_accept:
            self._on_accept(Target(handle, root))
