"""Working through a batch: which task begins when, and what pauses or ends the run.

Each task is an ordinary isolated turn, in a thread and a session of its own.
"""

import shlex
import threading
import time
from collections import Counter, deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from graphlib import TopologicalSorter
from typing import Protocol

from kodik_cli.agent.meter import Meter
from kodik_cli.agent.result import EXIT_CODES, Result, TurnResult
from kodik_cli.batches.standing import skipped_after, standing_of
from kodik_cli.batches.store import GOOD, Batch, Item, Task
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.context.capture import capture
from kodik_cli.errors import KodikError, LimitError, PriceError, explain
from kodik_cli.events import Event, Notice
from kodik_cli.isolation.applying import apply_by_hand
from kodik_cli.isolation.attempts import Attempt, Attempts
from kodik_cli.messages import Draft, Usage
from kodik_cli.profile.database import Database
from kodik_cli.runtime.caller import Caller, Program
from kodik_cli.runtime.channel import BETWEEN_TURNS, Signal, between_turns, send_signal
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.sessions.store import new_id
from kodik_cli.text import one_line
from kodik_cli.workspace.root import Workspace

# A provider that has not answered once is more likely set up wrongly than down.
_FIRST_PATIENCE = 30
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 300
# A task that meets this many outages of a provider that does answer is taken to cause them.
_MOST_OUTAGES = 3
# For the workers of a killed run, which have yet to end their commands.
_LEFTOVER_SECONDS = 20
_POLL_SECONDS = 0.1
_GO_ON = "The same command goes on from here."


class Observer(Protocol):
    """Shows a run. Any thread may call it."""

    def begin(self, items: dict[str, Item], meter: Meter) -> None: ...

    def change(self, name: str, item: Item) -> None: ...

    def emit(self, event: Event, name: str = "") -> None: ...


class BatchRun:
    """For the holder of the batch's lock."""

    def __init__(self, batch: Batch, observer: Observer) -> None:
        self._batch, self._plan, self._observer = batch, batch.plan(), observer
        self._tasks = {task.id: task for task in self._plan.tasks}
        self._items: dict[str, Item] = {}
        self._meter = Meter(self._plan.budget, observer.emit)
        # By the name of a model, why no further task begins with it.
        self._halted: dict[str | None, str] = {}
        self._is_late = self._is_followed = False
        self._failure_code = EXIT_CODES["unverified"]
        self._down_since: float | None = None
        self._paused_until = 0.0
        # How many tasks have got answers in this run, and the count at each task's last outage.
        self._answered = 0
        self._answered_before: dict[str, int] = {}
        self._outages: Counter[str] = Counter()

    def run(self, cancel: CancelToken) -> int:
        """Return the exit code."""
        with between_turns(self._batch.folder, cancel) as stop:
            timer = threading.Timer(self._plan.budget.seconds or 0, self._time_out, [stop])
            if self._plan.budget.seconds:
                timer.start()
            try:
                self._take_stock(stop)
                self._work(stop)
            except Cancelled:
                pass
            finally:
                timer.cancel()
        states = {item.state for item in self._items.values()}
        if len(self._items) == len(self._tasks) and states.issubset(GOOD):
            self._batch.relabel(reason=None)
            return 0
        exit_code, reason = self._failure_code, next(iter(self._halted.values()), None)
        if self._is_late or ("pending" in states and not stop.reason and self._is_spent()):
            exit_code = LimitError.exit_code
            reason = "The batch's budget ran out. With a larger one, the same command goes on."
        elif stop.reason:
            exit_code, reason = Cancelled(stop.reason).exit_code, f"Stopped. {_GO_ON}"
        self._batch.relabel(reason=reason)
        return exit_code

    def _time_out(self, stop: CancelToken) -> None:
        self._is_late = not stop.reason
        stop.cancel("stop")

    def _is_spent(self) -> bool:
        try:
            self._meter.check()
        except LimitError:
            return True
        return False

    def _take_stock(self, cancel: CancelToken) -> None:
        """Find where each task stands, and finish what an earlier run had all but done."""
        owed = []
        for task in self._plan.tasks:
            stored = self._batch.item(task)
            if stored.state == "running":
                # Sealing keeps the work of a killed task, and frees its copy.
                left = Attempts(self._batch.profile, stored.session_id or "", self._batch.root)
                for each in left.all():
                    with suppress(KodikError), each.held(cancel, _LEFTOVER_SECONDS):
                        pass
            item, attempt = standing_of(self._batch, task)
            self._items[task.id] = item
            if item.state != "pending" and item != stored:
                self._batch.save_item(task, item)
            elif attempt and item.state == "pending":
                owed.append((task, attempt))
        self._meter.usage = sum((item.usage for item in self._items.values()), Usage())
        self._meter.steps = sum(item.steps for item in self._items.values())
        self._observer.begin(self._items, self._meter)
        # No other change may be checked or applied on top of half of one.
        owed.sort(key=lambda each: not (each[1].facts.applying or each[1].facts.applied))
        for task, attempt in owed:
            self._finish(task, attempt, cancel)

    def _finish(self, task: Task, attempt: Attempt, cancel: CancelToken) -> None:
        batch, item = self._batch, self._items[task.id]
        handle = SessionHandle(batch.profile, batch.database, item.session_id or "")
        self._observer.change(task.id, replace(item, state="running"))
        try:
            emit, checks = partial(self._observer.emit, name=task.id), not attempt.facts.applying
            apply_by_hand(handle, batch.root, attempt, cancel, emit, checks=checks, resumes=True)
            item = standing_of(batch, task)[0]
        except (KodikError, OSError) as error:
            item = replace(item, state="failed", reason=one_line(str(explain(error)), 400))
        self._settle(task, item)

    def _work(self, stop: CancelToken) -> None:
        order = TopologicalSorter({task.id: task.needs for task in self._plan.tasks})
        order.prepare()
        places = {name: place for place, name in enumerate(self._tasks)}
        ready: deque[Task] = deque()
        running: dict[Future[Result], Task] = {}
        pool = ThreadPoolExecutor(self._plan.jobs)
        with pool, stop.child() as cancel, ExitStack() as end:
            # A failure here stops the running tasks too.
            end.callback(cancel.cancel, "stop")
            while True:
                while names := order.get_ready():
                    for task in map(self._tasks.__getitem__, sorted(names, key=places.__getitem__)):
                        if skipped := skipped_after(task, self._items):
                            self._settle(task, skipped)
                        if self._items[task.id].state == "pending":
                            ready.append(task)
                        else:
                            order.done(task.id)
                while ready and ready[0].options.model in self._halted:
                    ready.popleft()
                may_begin = ready and not (cancel.reason or self._is_spent())
                # After an outage, one task finds out whether it is over.
                width = 1 if self._down_since else self._plan.jobs
                if may_begin and len(running) < width and time.monotonic() >= self._paused_until:
                    task, session_id = ready.popleft(), new_id()
                    # The session is recorded before there is one, so that no work can go unknown.
                    item = replace(self._items[task.id], state="running", reason=None)
                    self._settle(task, replace(item, session_id=session_id))
                    running[pool.submit(self._run_task, task, session_id, cancel)] = task
                elif running:
                    for done in wait(running, 1, FIRST_COMPLETED).done:
                        task = running.pop(done)
                        if self._end(task, done.result(), cancel).state == "pending":
                            ready.append(task)
                        else:
                            order.done(task.id)
                elif may_begin:
                    cancel.sleep(self._paused_until - time.monotonic())
                else:
                    return

    def _run_task(self, task: Task, session_id: str, cancel: CancelToken) -> Result:
        profile, root, program = self._batch.profile, self._batch.root, None
        cwd, emit = root / self._plan.folder, partial(self._observer.emit, name=task.id)
        if task.command:
            log = profile.task_files(session_id) / "output.log"
            program = Program(task.command, {"KODIK_TASK": task.message}, log)
        caller = Caller(program, self._meter, self._unapplied_needs(task))
        try:
            with closing(Database.open(profile)) as database, cancel.child() as own:
                target = Target(SessionHandle(profile, database, session_id), root, is_new=True)
                draft = Draft(shlex.join(task.command), str(cwd))
                if not program:
                    words, workspace = [task.message], Workspace(root)
                    draft = capture(words, cwd=cwd, workspace=workspace, profile=profile, emit=emit)
                sender = Sender(target, None, own, emit, caller=caller)
                # Under a limit of its own, a turn refuses a model whose price is unknown.
                budget = task.options.budget
                budget = replace(budget, cost=budget.cost or self._plan.budget.cost)
                return sender.deliver(draft, replace(task.options, budget=budget), SendOptions())[0]
        except (Cancelled, Exception) as error:
            return TurnResult(session_id, task.options.mode).fail(error).to_json()

    def _unapplied_needs(self, task: Task) -> tuple[str, ...]:
        """Return the sessions of the needed tasks whose changes are not in the workspace."""
        needs = [name for name in task.needs if not self._tasks[name].options.isolation.applies]
        # Each has the changes of those that it needs in turn.
        included: set[str] = set()
        deeper = needs.copy() if len(needs) > 1 else []
        while deeper:
            further = set(self._tasks[deeper.pop()].needs) - included
            included |= further
            deeper += further
        items = (self._items[name] for name in needs if name not in included)
        return tuple(each.session_id for each in items if each.session_id and each.changed_files)

    def _end(self, task: Task, result: Result, cancel: CancelToken) -> Item:
        spent_before = self._items[task.id].usage
        item, _ = standing_of(self._batch, task, result)
        if item.session_id and not self._is_followed:
            self._batch.relabel(session_id=item.session_id)
            self._is_followed = True
        self._answered += item.usage != spent_before
        if item.state == "pending" and not cancel.reason:
            if outage := result.get("outage"):
                if result["exit_code"] == PriceError.exit_code:
                    self._failure_code = PriceError.exit_code
                item = self._meet_outage(task, item, is_lasting=outage == "lasting")
            elif not (result["status"] == "limit" and self._is_spent()):
                # Its own budget ran out, or somebody stopped its session.
                item = replace(item, state="failed")
        elif self._down_since and item.usage != spent_before:
            self._down_since, self._paused_until = None, 0
            self._batch.relabel(reason=None)
        self._settle(task, item)
        return item

    def _meet_outage(self, task: Task, item: Item, *, is_lasting: bool) -> Item:
        self._outages[task.id] += self._answered > self._answered_before.get(task.id, 0)
        self._answered_before[task.id] = self._answered
        if self._outages[task.id] >= _MOST_OUTAGES and not is_lasting:
            return replace(item, state="failed")
        now, patience = time.monotonic(), self._plan.max_pause
        self._down_since = self._down_since or now
        waited = now - self._down_since
        left = (patience if self._answered else min(patience, _FIRST_PATIENCE)) - waited
        if is_lasting or left <= 0:
            self._halted[task.options.model] = f"{item.reason} {_GO_ON}"
            self._down_since = None
        elif now >= self._paused_until:
            pause = min(max(waited, _SHORTEST_PAUSE), _LONGEST_PAUSE, left)
            self._paused_until, text = now + pause, f"Paused for {pause:.0f} s. {item.reason}"
            self._batch.relabel(reason=text)
            self._observer.emit(Notice(text, "warning"))
        return item

    def _settle(self, task: Task, item: Item) -> None:
        # What is pending or skipped follows from the rest, each time anew.
        if item.state not in ("pending", "skipped"):
            self._batch.save_item(task, item)
        self._items[task.id] = item
        self._observer.change(task.id, item)


def stop_batch(batch: Batch, cancel: CancelToken) -> bool:
    """Stop the batch's runner and wait for its end. Return whether there was one."""
    was_running = batch.is_running()
    while batch.is_running():
        send_signal(batch.folder, Signal("stop", BETWEEN_TURNS))
        cancel.sleep(_POLL_SECONDS)
    return was_running
