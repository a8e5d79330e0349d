"""What a message that cuts into a turn takes over from it: its check and its reasoning."""

from dataclasses import replace
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import DEEPEST, decode, dumps, load_json
from kodik_cli.events import Emit, Notice
from kodik_cli.options import TurnOptions
from kodik_cli.queue.store import Item, Queue
from kodik_cli.tools.definition import WRITING_MODES


def options_file(directory: Path) -> Path:
    """The open turn's options. It is written, read and removed under the queue's lock."""
    return directory / "options.json"


def publish_options(directory: Path, options: TurnOptions) -> None:
    # Renaming over a file would make ext4 flush it.
    options_file(directory).unlink(missing_ok=True)
    write_atomically(options_file(directory), dumps(options).encode(), mode=0o600, durable=False)


def inherit(directory: Path, queue: Queue, item: Item, emit: Emit) -> None:
    """Call it under the queue's lock, before the open turn is stopped for `item`."""
    old = published_options(directory)
    if old is None:
        emit(Notice("An older kodik runs the turn, so none of its options carry over.", "warning"))
        return
    own, joined = item.options, queue.joined_by(item)
    check = None if any(each.options.check for each in joined) else old.check
    reasoning = None if any(each.options.reasoning for each in joined) else old.reasoning
    dropped = [flag for flag in _given(old) if flag not in _given(own)]
    if check and own.mode not in WRITING_MODES:
        check, dropped = None, ["--check", *dropped]
    if old.isolation.on or old.permissions.protect:
        own = held_back(own, old)
        queue.change(item.id, options=own)
    if check or reasoning:
        options = replace(own, check=own.check or check, reasoning=own.reasoning or reasoning)
        queue.change(item.id, options=options)
        kept = filter(
            None, (check and f"--check `{check}`", reasoning and f"--reasoning {reasoning}")
        )
        emit(Notice(f"This message keeps the stopped turn's {' and '.join(kept)}."))
    if dropped:
        emit(
            Notice(f"This message goes without the stopped turn's {', '.join(dropped)}.", "warning")
        )


def flags_beyond_turn(turn: TurnOptions | None, own: TurnOptions) -> list[str]:
    """What `own` asks for and the open turn lacks."""
    if turn is None:
        return _all_given(replace(own, mode=None, model=None))
    return [flag for flag in _all_given(own) if flag not in _all_given(turn)]


def published_options(directory: Path) -> TurnOptions | None:
    try:
        data = options_file(directory).read_bytes()
    except FileNotFoundError:
        return None
    return decode(TurnOptions, load_json(data, deepest=2 * DEEPEST))


def _all_given(options: TurnOptions) -> list[str]:
    names = ("mode", "model", "reasoning", "check")
    valued = (f"--{name} {given}" for name in names if (given := getattr(options, name)))
    held = [f"--protect {glob}" for globs in options.permissions.protect for glob in globs]
    held += [f"--deliver {glob}" for glob in options.isolation.deliver]
    held += ["--isolate"] * options.isolation.on + ["--no-apply"] * (not options.isolation.applies)
    return [*valued, *held, *_given(options)]


def held_back(own: TurnOptions, old: TurnOptions) -> TurnOptions:
    """A message that takes over from a turn must not let the agent at what that kept it from."""
    protect = tuple(dict.fromkeys((*old.permissions.protect, *own.permissions.protect)))
    isolation = replace(
        own.isolation,
        on=own.isolation.on or old.isolation.on,
        applies=own.isolation.applies and old.isolation.applies,
        setup=own.isolation.setup or old.isolation.setup,
        deliver=tuple(dict.fromkeys((*old.isolation.deliver, *own.isolation.deliver))),
    )
    return replace(own, isolation=isolation, permissions=replace(own.permissions, protect=protect))


def _given(options: TurnOptions) -> list[str]:
    """The flags that are never inherited."""
    permissions, budget = options.permissions, options.budget
    flags = {
        "--schema": options.schema is not None,
        "--attempts": options.isolation.attempts > 1,
        "--escalate": options.isolation.escalate,
        "--max-steps": budget.has_own_steps,
        "--max-tokens": budget.tokens,
        "--max-cost": budget.cost,
        "--timeout": budget.seconds,
        **{f"--without {tool}": True for tool in options.without},
        "--no-memory": not options.memory,
        "--no-project-context": not options.project_context,
        "--yes": permissions.yes,
        **{f"--allow {pattern}": True for pattern in permissions.allow},
        **{f"--allow-read {folder}": True for folder in permissions.allow_read},
        **{f"--allow-write {folder}": True for folder in permissions.allow_write},
        **{f"--allow-host {host}": True for host in permissions.allow_host},
        "--dangerously-allow-all": permissions.allow_all,
        "--network": permissions.network,
        "--no-sandbox": permissions.no_sandbox,
    }
    return [flag for flag, is_given in flags.items() if is_given]
