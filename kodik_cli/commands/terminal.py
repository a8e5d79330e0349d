import shutil
import sys
from contextlib import closing
from datetime import UTC, datetime

from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.commands.completion import SHELL, Shell
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.jobs.kept import find_kept, stop_kept
from kodik_cli.terminals import store
from kodik_cli.terminals.here import hook_script
from kodik_cli.terminals.relay import PtyCommand, pass_through
from kodik_cli.text import did_you_mean

NAME = argument("TERMINAL", "The name to use after @terminal:.")
COMMAND = argument("COMMAND", "The program and its arguments, after --.")
LINES = option("-n, --lines N", "How many of the last lines.", 200, min=1)


class TerminalCommand(Command):
    @verb('eval "$(kodik terminal hook bash)"', "kodik terminal hook fish | source")
    def hook(self, shell: Shell = SHELL) -> None:
        """Print the script that lets @last name your shell's last command.

        Put one of the examples in your shell's start-up file. The script also binds Alt-K, which
        turns the words on the command line into a command, for you to edit and run.
        """
        script = hook_script(shell, self.profile)
        self.output.result({"shell": shell, "script": script}, script)

    @verb("npm run build 2>&1 | kodik terminal record build")
    def record(self, name: str = NAME) -> None:
        """Keep what is piped in, and pass it through."""
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError(
                "Nothing is piped in. Use `COMMAND 2>&1 | kodik terminal record NAME`."
            )
        with closing(store.Recording(self.profile, name, self.output.emit)) as recording:
            pass_through(recording.write)

    @verb("kodik terminal run dev -- npm run dev", "kodik terminal run work -- bash")
    def run(self, name: str = NAME, command: list[str] = COMMAND) -> int:
        """Run a command on a terminal, keep its output, and exit as it does."""
        # Checked first, so that a typing mistake does not replace the last recording.
        if shutil.which(command[0]) is None:
            hint = " For a shell line, use: -- sh -c 'LINE'" if " " in command[0] else ""
            raise UsageError(f"There is no program {command[0]!r} to run.{hint}")
        with closing(store.Recording(self.profile, name, self.output.emit)) as recording:
            return PtyCommand(command, name).relay(recording.write)

    @verb("kodik terminal list")
    def list_(self) -> None:
        """Show the terminals that can be mentioned."""
        buffers, entries, rows = store.list_buffers(self.profile), [], []
        found = {each.name: (each.source, store.is_live(each), each.updated_at) for each in buffers}
        for name, pane in store.tmux_panes().items():
            found.setdefault(name, ("tmux", True, pane.updated_at))
        for name, (source, is_live, moment) in found.items():
            updated = datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
            entries.append({"name": name, "source": source, "live": is_live, "updated_at": updated})
            rows.append((name, source, "live" if is_live else "ended", updated))
        self.output.table(entries, ("name", "source", "state", "updated"), rows)

    @verb("kodik terminal show build", "kodik terminal show dev --lines 20")
    def show(self, name: str = NAME, lines: int = LINES) -> None:
        """Print a terminal's last lines, cleaned as for a mention."""
        found = store.read_terminal(self.profile, name, lines, 2 * store.KEPT_BYTES)
        if found is None:
            raise self._not_found(name)
        if found.truncated and not self.output.json:
            self.output.note("Earlier output is left out.")
        self.output.result({"name": store.normal_name(name), **found._asdict()}, found.text)

    @verb("kodik terminal stop npm-run-dev-3fa9c1")
    def stop(self, name: str = NAME) -> None:
        """End a command that the agent kept running. Its output stays."""
        name = store.normal_name(name).removeprefix("@terminal:")
        buffer, kept = store.find_buffer(self.profile, name), find_kept(self.profile, name)
        if buffer is None and name not in store.tmux_panes():
            raise self._not_found(name)
        if kept is None and (buffer is None or store.is_live(buffer)):
            raise UsageError(
                f"{name!r} is not a command that the agent kept. End it where it runs."
            )
        stopped = kept is not None and stop_kept(self.profile, kept)
        said = "Stopped the terminal {}." if stopped else "The terminal {} had ended already."
        self.output.done({"name": name, "stopped": stopped}, said.format(name))

    @verb("kodik terminal remove build")
    def remove(self, name: str = NAME) -> None:
        """Delete a recording."""
        if (buffer := store.find_buffer(self.profile, name)) is None:
            if store.normal_name(name) in store.tmux_panes():
                raise UsageError(f"{name!r} is a tmux pane, of which kodik keeps nothing.")
            raise self._not_found(name)
        store.remove_buffer(buffer)
        self.output.done({"name": buffer.name}, f"Removed the terminal {buffer.name}.")

    def _not_found(self, name: str) -> NotFoundError:
        near = did_you_mean(name, store.list_terminals(self.profile))
        hint = near or " See `kodik terminal list`."
        return NotFoundError(f"There is no terminal {name!r}.{hint}")
