import shutil
import sys
from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated, Any

from kodik_cli.commands.completion import Shell
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.jobs.kept import find_kept, stop_kept
from kodik_cli.terminals.here import hook_script
from kodik_cli.terminals.relay import PtyCommand, pass_through
from kodik_cli.terminals.store import (
    KEPT_BYTES,
    Recording,
    find_buffer,
    is_live,
    list_buffers,
    list_terminals,
    normal_name,
    read_terminal,
    remove_buffer,
    tmux_panes,
)
from kodik_cli.text import did_you_mean

verbs = Verbs()

Name = Annotated[str, argument("TERMINAL", "The name to use after @terminal:.")]


@verbs.add("hook", 'eval "$(kodik terminal hook bash)"', "kodik terminal hook fish | source")
def hook(
    invocation: Invocation, shell: Annotated[Shell, argument("SHELL", "bash, zsh or fish.")]
) -> None:
    """Print the script that lets @last name your shell's last command.

    Put one of the examples in your shell's start-up file. The script also binds Alt-K, which turns
    the words on the command line into a command, for you to edit and run.
    """
    script = hook_script(shell, invocation.profile)
    invocation.output.result({"shell": shell, "script": script}, script)


@verbs.add("record", "npm run build 2>&1 | kodik terminal record build")
def record(invocation: Invocation, name: Name) -> None:
    """Keep what is piped in, and pass it through."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("Nothing is piped in. Use `COMMAND 2>&1 | kodik terminal record NAME`.")
    with closing(Recording(invocation.profile, name, invocation.output.emit)) as recording:
        pass_through(recording.write)


@verbs.add("run", "kodik terminal run dev -- npm run dev", "kodik terminal run work -- bash")
def run(
    invocation: Invocation,
    name: Name,
    command: Annotated[list[str], argument("COMMAND", "The program and its arguments, after --.")],
) -> int:
    """Run a command on a terminal, keep its output, and exit as it does."""
    # Checked first, so that a typing mistake does not replace the last recording.
    if shutil.which(command[0]) is None:
        hint = " For a shell line, use: -- sh -c 'LINE'" if " " in command[0] else ""
        raise UsageError(f"There is no program {command[0]!r} to run.{hint}")
    with closing(Recording(invocation.profile, name, invocation.output.emit)) as recording:
        return PtyCommand(command, name).relay(recording.write)


@verbs.add("list", "kodik terminal list")
def list_(invocation: Invocation) -> None:
    """Show the terminals that can be mentioned."""
    entries = {
        buffer.name: _entry(buffer.name, buffer.source, is_live(buffer), buffer.updated_at)
        for buffer in list_buffers(invocation.profile)
    }
    for name, pane in tmux_panes().items():
        entries.setdefault(name, _entry(name, "tmux", True, pane.updated_at))
    rows = (
        [entry["name"], entry["source"], "live" if entry["live"] else "ended", entry["updated_at"]]
        for entry in entries.values()
    )
    invocation.output.table(list(entries.values()), ("name", "source", "state", "updated"), rows)


@verbs.add("show", "kodik terminal show build", "kodik terminal show dev --lines 20")
def show(
    invocation: Invocation,
    name: Name,
    lines: Annotated[int, option("-n, --lines N", "How many of the last lines.", min=1)] = 200,
) -> None:
    """Print a terminal's last lines, cleaned as for a mention."""
    found = read_terminal(invocation.profile, name, lines, 2 * KEPT_BYTES)
    if found is None:
        raise _not_found(invocation, name)
    if found.truncated and not invocation.output.json:
        invocation.output.note("Earlier output is left out.")
    invocation.output.result({"name": normal_name(name), **found._asdict()}, found.text)


@verbs.add("stop", "kodik terminal stop npm-run-dev-3fa9c1")
def stop(invocation: Invocation, name: Name) -> None:
    """End a command that the agent kept running. Its output stays."""
    profile, name = invocation.profile, normal_name(name).removeprefix("@terminal:")
    buffer, kept = find_buffer(profile, name), find_kept(profile, name)
    if buffer is None and name not in tmux_panes():
        raise _not_found(invocation, name)
    if kept is None and (buffer is None or is_live(buffer)):
        raise UsageError(f"{name!r} is not a command that the agent kept. End it where it runs.")
    stopped = kept is not None and stop_kept(profile, kept)
    said = f"Stopped the terminal {name}." if stopped else f"The terminal {name} had ended already."
    invocation.output.done({"name": name, "stopped": stopped}, said)


@verbs.add("remove", "kodik terminal remove build")
def remove(invocation: Invocation, name: Name) -> None:
    """Delete a recording."""
    buffer = find_buffer(invocation.profile, name)
    if buffer is None:
        if normal_name(name) in tmux_panes():
            raise UsageError(f"{name!r} is a tmux pane, of which kodik keeps nothing.")
        raise _not_found(invocation, name)
    remove_buffer(buffer)
    invocation.output.done({"name": buffer.name}, f"Removed the terminal {buffer.name}.")


def _entry(name: str, source: str, live: bool, updated_at: float) -> dict[str, Any]:
    updated = datetime.fromtimestamp(updated_at, UTC).isoformat(timespec="seconds")
    return {"name": name, "source": source, "live": live, "updated_at": updated}


def _not_found(invocation: Invocation, name: str) -> NotFoundError:
    near = did_you_mean(name, list_terminals(invocation.profile)) or " See `kodik terminal list`."
    return NotFoundError(f"There is no terminal {name!r}.{near}")
