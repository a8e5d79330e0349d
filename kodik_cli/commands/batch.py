import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from kodik_cli.atomic import closing_descriptor
from kodik_cli.batches import lists
from kodik_cli.batches.lists import HOLE, MAX_BYTES, Entry, fill_command, fill_glob, fill_message
from kodik_cli.batches.running import BatchRun, stop_batch
from kodik_cli.batches.standing import report_of, standing_of
from kodik_cli.batches.store import GOOD, Batch, Plan, Task
from kodik_cli.codec import dumps
from kodik_cli.commands.base import LOCK, Command, Repeated, argument, option, verb
from kodik_cli.commands.turn_options import (
    BudgetOptions,
    PermissionOptions,
    TurnFlags,
    positive,
    turn_options,
)
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import Emit
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.detached import start_kodik
from kodik_cli.providers.keys import redactor
from kodik_cli.runtime.caller import Program
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import prepare_program, prepare_turn
from kodik_cli.sessions.store import checked_title
from kodik_cli.text import did_you_mean
from kodik_cli.ui.batches import BatchProgress, show_report, summary
from kodik_cli.ui.turn_ui import cancel_on_signals
from kodik_cli.values import value

NAME = argument("BATCH", "The batch's name; else the running or the latest one.", None)
DETACH = option("--detach", "Print the name and go on in the background.")
MAX_JOBS = 64
# A list may come from a repository or from a program, so only the command line grants.
_GRANTS = {each.name for each in fields(PermissionOptions)} - {"protect"}
_KINDS = {each.name: each.type for each in fields(TurnFlags)}


@value
class ListOptions:
    name: str | None = option("--name BATCH", "The batch's name; else it is named for the list.")
    each: str | None = option("--each MESSAGE", "The message of every task. A line fills its {}.")
    shard: str | None = option("--shard I/N", "Split the list into N parts, and do part I.")
    max_pause: str | None = option(
        "--max-pause SECONDS", "Most time to wait for a provider that is down; 3600 if unset."
    )


class BatchCommand(Command):
    @verb(
        "kodik batch run tasks.txt --check pytest --jobs 4 --commit",
        "git ls-files '*.py' | kodik batch run - --each 'type @{}' --branch 'k/{id}'",
        "kodik batch run tasks.txt --check 'npm test' --detach -- codex exec {}",
    )
    def run(
        self,
        file: str = argument("FILE", "The list of tasks; - reads it from stdin."),
        command: list[str] = argument("COMMAND", "After --, a program to do the tasks with.", ()),
        detach: bool = DETACH,
        *,
        listing: ListOptions,
        flags: TurnFlags,
    ) -> int:
        """Do a list of tasks, each on a copy of the workspace and under the check.

        A task is a line of text, or a line of JSON with its message, id, needs and options. --jobs
        counts tasks, and the budgets cover the whole batch. After any stop, the same command goes
        on. The exit is 0 if every task passed or changed nothing, 7 if the budget ran out, and else
        8.
        """
        name, plan = self._read_plan(file, command, listing, flags)
        batch = Batch.open(self.profile, self.database, self.root, name)
        return self._start(batch, plan, detach=detach, retries=False)

    @verb("kodik batch status", "kodik batch status types --json")
    def status(self, name: str | None = NAME) -> None:
        """Show each task with its state, why it failed, its files, cost and branch."""
        show_report(self.output, report_of(self._find(name)))

    @verb("kodik batch retry", "kodik batch retry types -m anthropic/MODEL --max-cost 30")
    def retry(
        self,
        name: str | None = NAME,
        model: str | None = option("-m, --model MODEL", "Do them with this model."),
        jobs: str | None = option("--jobs N", "Run N tasks at once."),
        detach: bool = DETACH,
        lock_fd: int | None = LOCK,
        *,
        budget: BudgetOptions,
    ) -> int:
        """Run the failed and skipped tasks again, and any that are pending.

        They keep the options of the last run, and what the batch has spent counts against a budget.
        """
        batch = self._find(name)
        if lock_fd is not None:
            os.set_inheritable(lock_fd, False)
            with closing(BatchProgress(self.output)) as progress, cancel_on_signals(self.cancel):
                return BatchRun(batch, progress).run(self.cancel)
        plan, given = batch.plan(), vars(turn_options(budget).budget)
        if model and any(task.command for task in plan.tasks):
            raise UsageError("A program does the work, so --model has no use.")
        if model:
            tasks = (replace(t, options=replace(t.options, model=model)) for t in plan.tasks)
            plan = replace(plan, tasks=tuple(tasks))
        limits = replace(plan.budget, **{key: limit for key, limit in given.items() if limit})
        plan = replace(plan, budget=limits, jobs=_job_count(jobs) or plan.jobs)
        return self._start(batch, plan, detach=detach, retries=True)

    @verb("kodik batch list")
    def list_(self) -> None:
        """Show this workspace's batches, the latest first."""
        reports, rows = list(map(report_of, Batch.all(self.profile, self.database, self.root))), []
        for each in reports:
            state = "running" if each["running"] else "idle"
            rows.append((each["name"], state, summary(each["counts"], each["usage"])))
        self.output.table(reports, ("name", "state", "tasks"), rows)

    @verb("kodik batch stop")
    def stop(self, name: str | None = NAME) -> None:
        """Stop a batch. Its running tasks become pending, and the same command goes on."""
        batch = self._find(name)
        was_running = stop_batch(batch, self.cancel)
        message = f"Stopped {batch.name}." if was_running else f"{batch.name} is not running."
        self.output.done(report_of(batch), message)

    def _find(self, name: str | None) -> Batch:
        return Batch.find(self.profile, self.database, self.root, name)

    def _read_plan(
        self, file: str, command: Sequence[str], given: ListOptions, flags: TurnFlags
    ) -> tuple[str, Plan]:
        """Return the batch's name and its plan."""
        each, data = given.each, _read(file)
        if each is not None and HOLE not in each:
            raise UsageError("--each needs a {}, for each line to fill.")
        entries = lists.read_list(data, is_text=bool(each), has_paths=bool(each or command))
        if given.shard is not None:
            shard = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text := given.shard)
            if not (shard and 1 <= int(shard[1]) <= int(shard[2])):
                raise UsageError(f"--shard takes I/N with I from 1 to N, as in 2/4, not {text!r}.")
            entries = lists.shard_of(entries, int(shard[1]), int(shard[2]))
        # The jobs and the budgets are the whole batch's.
        budget = _options(replace(flags, jobs=None, isolate=True), command).budget
        own = replace(flags, jobs=None, isolate=True, **vars(BudgetOptions()))
        tasks = tuple(self._task(entry, own, each, command) for entry in entries)
        folder = os.path.relpath(os.path.realpath(Path.cwd()), self.root)
        plan = Plan(tasks, folder, _job_count(flags.jobs) or 1, budget)
        if given.max_pause is not None:
            plan = replace(plan, max_pause=positive("--max-pause", float, given.max_pause))
        if given.name is not None:
            if given.name.strip().startswith("-"):
                raise UsageError("A batch's name cannot begin with a dash.")
            return checked_title(given.name), plan
        # The same command must find the same batch, also once its list has grown.
        is_file = file != "-" and os.path.isfile(file) and not file.startswith("/dev/")
        listing = "" if is_file or each or command else digest_of(data)
        traits = [each, list(command), flags.branch, flags.no_apply, listing]
        mark = digest_of(dumps([*traits, folder]).encode())[:6] if any(traits) else ""
        parts = lists.slug(Path(file).stem) if is_file else "list", mark, given.shard or ""
        return "-".join(filter(None, parts)).replace("/", "of"), plan

    def _task(
        self, entry: Entry, flags: TurnFlags, each: str | None, command: Sequence[str]
    ) -> Task:
        line = entry.text
        if each or command:
            protect = [fill_glob(glob, line) for glob in flags.protect or ()]
            deliver = [fill_glob(glob, line) for glob in flags.deliver or ()]
            check = flags.check and fill_command(flags.check, line)
            flags = replace(flags, check=check, protect=protect, deliver=deliver)
        try:
            flags = replace(flags, **dict(_own_options(entry, flags)))
            branch = flags.branch and flags.branch.replace("{id}", entry.id).replace(HOLE, entry.id)
            options = _options(replace(flags, branch=branch), command)
        except UsageError as error:
            raise UsageError(f"{entry.place} of the list: {error}") from None
        message = fill_message(each, line) if each else line
        if not command:
            return Task(entry.id, redactor(self.settings)(message), options, entry.needs)
        words = [word.replace(HOLE, message) for word in command]
        if not any(HOLE in word for word in command):
            words.append(message)
        return Task(entry.id, message, options, entry.needs, tuple(words))

    def _start(self, batch: Batch, plan: Plan, *, detach: bool, retries: bool) -> int:
        progress = BatchProgress(self.output)
        with closing_descriptor(batch.lock()) as lock, closing(progress):
            self._admit(batch, plan, progress.emit, retries=retries)
            if detach:
                words, log = ["batch", "retry", batch.name], batch.folder / "runner.log"
                start_kodik(self.profile, words, lock, log, batch.root)
                self.output.result(report_of(batch), batch.name)
                return 0
            with cancel_on_signals(self.cancel):
                exit_code = BatchRun(batch, progress).run(self.cancel)
        show_report(self.output, report_of(batch) | {"exit_code": exit_code})
        return exit_code

    def _admit(self, batch: Batch, plan: Plan, emit: Emit, *, retries: bool) -> None:
        """Make it the batch's plan, if what is still to do can run."""
        reset, due, unmade = [], [], []
        for task in plan.tasks:
            item, owed = standing_of(batch, task)
            is_other = item.fingerprint != task.fingerprint
            if is_other and (item.state in GOOD or owed):
                raise ConflictError(
                    f"The task {task.id} has passed in the batch {batch.name}, with another "
                    "message, command or branch. To do it again, choose a new --name."
                )
            if is_other or (retries and item.state == "failed"):
                item = replace(item, fingerprint=task.fingerprint, state="pending", reason=None)
                reset.append((task, replace(item, session_id=None) if is_other else item))
            if item.state == "pending":
                due.append(task)
                unmade += [] if owed else [task.options.isolation.branch]
        if branches := list(filter(None, unmade)):
            from kodik_cli.isolation.commits import Repository

            if len(set(branches)) < len(branches):
                raise UsageError("Each task needs a branch of its own. Put {id} into --branch.")
            Repository(batch.root).require_ready(branches)
        self._try_out(due, Draft("", str(self.root / plan.folder)), emit)
        batch.save_plan(plan)
        for task, item in reset:
            batch.save_item(task, item)

    def _try_out(self, tasks: Sequence[Task], draft: Draft, emit: Emit) -> None:
        """Prepare one task of each kind, so that a wrong model or setting does not fail all."""
        kinds = {}
        for task in reversed(tasks):
            # It is known by now that the branches can be made.
            given = task.options.with_values({"isolation.branch": None})
            kinds[given.model, given.mode, bool(given.check), given.isolation] = task, given
        for task, options in kinds.values():
            target = Target.start(self.profile, self.database, self.root)
            if task.command:
                prepare_program(target, draft, Program(task.command, {}), options, emit)
            else:
                prepare_turn(target, draft, options, self.cancel, emit, offline=True)


def _job_count(text: str | None) -> int | None:
    jobs = None if text is None else positive("--jobs", int, text)
    if jobs and jobs > MAX_JOBS:
        raise UsageError(f"--jobs takes at most {MAX_JOBS}, not {jobs}.")
    return jobs


def _read(file: str) -> bytes:
    if file == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("Pipe the list in, or name its file.")
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    try:
        with open(file, "rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The list {file}: {error.strerror}.") from None


def _options(flags: TurnFlags, command: Sequence[str]) -> TurnOptions:
    options = turn_options(flags, no_input=not flags.wait_approval)
    if command and (options.model or flags.escalate or options.mode not in (None, "code")):
        raise UsageError("A program does the work, so --model, --escalate and --mode have no use.")
    return replace(options, mode="code") if command else options


def _own_options(entry: Entry, flags: TurnFlags) -> Iterator[tuple[str, Any]]:
    """Yield the options of a line of JSON as the command line would give them."""
    for spelled, given in entry.options:
        name = spelled.lstrip("-").replace("-", "_")
        if name in _GRANTS:
            raise UsageError(f"A list grants nothing. Give {spelled} on the command line.")
        if (kind := _KINDS.get(name)) is None:
            near = did_you_mean(name, [*_KINDS, "id", "needs"])
            raise UsageError(f"There is no option {spelled!r}.{near}")
        values = given if kind == Repeated and isinstance(given, list) else [given]
        if given is None:
            continue
        if any(type(it) not in ((bool,) if kind is bool else (str, int, float)) for it in values):
            wanted = "true or false" if kind is bool else "a text or a number"
            raise UsageError(f"{spelled} takes {wanted}, not {dumps(given)[:60]}.")
        if kind == Repeated:
            yield name, [*(getattr(flags, name) or ()), *map(str, values)]
        elif name != "isolate":
            yield name, given if kind is bool else str(given)
