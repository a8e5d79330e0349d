"""From a list and the command line to a batch's plan. A bad one is refused before anything runs."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from kodik_cli.batches.filling import HOLE, fill_command, fill_glob, fill_message
from kodik_cli.batches.lists import MAX_BYTES, Entry, read_list, shard_of, slug
from kodik_cli.batches.standing import standing_of
from kodik_cli.batches.store import GOOD, Batch, Plan, Task
from kodik_cli.codec import dumps
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import Repeated, member, refuse_clashes
from kodik_cli.commands.turn_options import PermissionOptions, TurnFlags, positive, turn_options
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import Emit
from kodik_cli.messages import Draft
from kodik_cli.options import Budget
from kodik_cli.profile.blobs import digest_of
from kodik_cli.providers.keys import redactor
from kodik_cli.runtime.caller import Program
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import prepare_program, prepare_turn
from kodik_cli.sessions.store import checked_title
from kodik_cli.text import did_you_mean
from kodik_cli.values import value

MAX_JOBS = 64
# A list may come from a repository or from a program, so only the command line grants.
_GRANTS = {each.name for each in fields(PermissionOptions)} - {"protect"}


@value
class ListOptions:
    name: str | None = member("--name BATCH", "The batch's name; else it is named for the list.")
    each: str | None = member("--each MESSAGE", "The message of every task. A line fills its {}.")
    shard: str | None = member("--shard I/N", "Split the list into N parts, and do part I.")
    max_pause: str | None = member(
        "--max-pause SECONDS", "Most time to wait for a provider that is down; 3600 if unset."
    )


def read_plan(
    invocation: Invocation, file: str, command: Sequence[str], given: ListOptions, flags: TurnFlags
) -> tuple[str, Plan]:
    """Return the batch's name and its plan."""
    outcome, each, data = flags.outcome, given.each, _read(file)
    refuse_clashes(
        {
            "--each needs a {}, for each line to fill.": each is not None and HOLE not in each,
            "A program does the work, so --model and --escalate have no use.": bool(command)
            and bool(flags.agent.model or outcome.escalate),
        }
    )
    entries = read_list(data, is_text=bool(each), has_paths=bool(each or command))
    if given.shard is not None:
        entries = shard_of(entries, *_shard(given.shard))
    # The jobs and the budgets are the whole batch's.
    shared = dict.fromkeys(("jobs", "max_steps", "max_tokens", "max_cost", "timeout"))
    own = _with_options(flags, shared | {"isolate": True})
    turn_options(invocation, own)
    tasks = tuple(_task(invocation, entry, own, each, command) for entry in entries)
    folder = os.path.relpath(os.path.realpath(Path.cwd()), invocation.workspace.root)
    plan = Plan(tasks, folder, job_count(outcome.attempt.jobs) or 1, outcome.budget.budget())
    if seconds := positive("--max-pause", float, given.max_pause):
        plan = replace(plan, max_pause=seconds)
    if given.name is not None:
        if given.name.strip().startswith("-"):
            raise UsageError("A batch's name cannot begin with a dash.")
        return checked_title(given.name), plan
    # The same command must find the same batch, also once its list has grown.
    is_file = file != "-" and os.path.isfile(file) and not file.startswith("/dev/")
    listing = "" if is_file or each or command else digest_of(data)
    traits = [each, list(command), outcome.attempt.branch, outcome.attempt.no_apply, listing]
    mark = digest_of(dumps([*traits, folder]).encode())[:6] if any(traits) else ""
    parts = slug(Path(file).stem) if is_file else "list", mark, given.shard or ""
    return "-".join(filter(None, parts)).replace("/", "of"), plan


def job_count(text: str | None) -> int | None:
    jobs = positive("--jobs", int, text)
    if jobs and jobs > MAX_JOBS:
        raise UsageError(f"--jobs takes at most {MAX_JOBS}, not {jobs}.")
    return jobs


def with_budget(plan: Plan, given: Budget) -> Plan:
    limits = {name: limit for name, limit in vars(given).items() if limit is not None}
    return replace(plan, budget=replace(plan.budget, **limits))


def admit(invocation: Invocation, batch: Batch, plan: Plan, emit: Emit, *, retries: bool) -> None:
    """Make it the batch's plan, if what is still to do can run. The caller holds the batch."""
    reset, due, unmade = [], [], []
    for task in plan.tasks:
        item, owed = standing_of(batch, task)
        is_other = item.fingerprint != task.fingerprint
        if is_other and (item.state in GOOD or owed):
            raise ConflictError(
                f"The task {task.id} has passed in the batch {batch.name}, with another message, "
                "command or branch. To do it again, choose a new --name."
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
    _try_out(invocation, plan, due, emit)
    batch.save_plan(plan)
    for task, item in reset:
        batch.save_item(task, item)


def _try_out(invocation: Invocation, plan: Plan, tasks: Sequence[Task], emit: Emit) -> None:
    """Prepare one task of each kind, so that a wrong model or setting does not fail them all."""
    root, kinds = invocation.workspace.root, {}
    for task in reversed(tasks):
        # It is known by now that the branches can be made.
        options = task.options.with_values({"isolation.branch": None})
        kinds[options.model, options.mode, bool(options.check), options.isolation] = task, options
    for task, options in kinds.values():
        target = Target.start(invocation.profile, invocation.database, root)
        draft = Draft("", str(root / plan.folder))
        if task.command:
            prepare_program(target, draft, Program(task.command, {}), options, emit)
        else:
            prepare_turn(target, draft, options, invocation.cancel, emit, offline=True)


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


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not (parts and 1 <= int(parts[1]) <= int(parts[2])):
        raise UsageError(f"--shard takes I/N with I from 1 to N, as in 2/4, not {text!r}.")
    return int(parts[1]), int(parts[2])


def _task(
    invocation: Invocation, entry: Entry, flags: TurnFlags, each: str | None, command: Sequence[str]
) -> Task:
    line, checking, attempt = entry.text, flags.outcome.checking, flags.outcome.attempt
    if each or command:
        filled = {
            "check": checking.check and fill_command(checking.check, line),
            "protect": [fill_glob(glob, line) for glob in flags.permission.protect or ()],
            "deliver": [fill_glob(glob, line) for glob in attempt.deliver or ()],
        }
        flags = _with_options(flags, filled)
    try:
        flags = _with_options(flags, dict(_own_options(entry, flags)))
        branch = flags.outcome.attempt.branch
        named = branch and branch.replace("{id}", entry.id).replace(HOLE, entry.id)
        options = turn_options(invocation, _with_options(flags, {"branch": named}))
    except UsageError as error:
        raise UsageError(f"{entry.place} of the list: {error}") from None
    message = fill_message(each, line) if each else line
    words = [word.replace(HOLE, line) for word in command]
    if command and not any(HOLE in word for word in command):
        words.append(message)
    options = replace(options, no_input=not options.permissions.wait_approval)
    if command:
        options = replace(options, mode="code")
    else:
        message = redactor(invocation.settings)(message)
    return Task(entry.id, message, options, entry.needs, tuple(words))


def _own_options(entry: Entry, flags: TurnFlags) -> Iterator[tuple[str, Any]]:
    """Yield the options of a line of JSON as the command line would give them."""
    known = dict(_members(flags))
    for spelled, given in entry.options:
        name = spelled.lstrip("-").replace("-", "_")
        if name in _GRANTS or name == "dangerously_allow_all":
            raise UsageError(f"A list grants nothing. Give {spelled} on the command line.")
        if name not in known:
            near = did_you_mean(name, [*known, "id", "needs"])
            raise UsageError(f"There is no option {spelled!r}.{near}")
        kind, usual = known[name]
        values = given if kind == Repeated and isinstance(given, list) else [given]
        if given is None:
            continue
        if any(type(it) not in ((bool,) if kind is bool else (str, int, float)) for it in values):
            wanted = "true or false" if kind is bool else "a text or a number"
            raise UsageError(f"{spelled} takes {wanted}, not {dumps(given)[:60]}.")
        if kind == Repeated:
            yield name, [*(usual or ()), *map(str, values)]
        elif name != "isolate":
            yield name, given if kind is bool else str(given)


def _members(group: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Yield each option's name, with its type and its value."""
    for each in fields(group):
        held = getattr(group, each.name)
        yield from _members(held) if is_dataclass(held) else [(each.name, (each.type, held))]


def _with_options(group: Any, values: dict[str, Any]) -> Any:
    changed = {
        name: _with_options(held, values) if is_dataclass(held) else values.get(name, held)
        for name, held in vars(group).items()
    }
    return type(group)(**changed)
