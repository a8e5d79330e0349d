"""The terminal that kodik was started in: its text, and the last command that a hook noted."""

import os
import re
import shlex
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from kodik_cli.errors import NotFoundError
from kodik_cli.profile.paths import Profile
from kodik_cli.terminals.store import KEPT_BYTES, TerminalText, read_terminal
from kodik_cli.text import head
from kodik_cli.values import value

_SEARCHED_LINES = 1500
_COMMAND_BYTES = 8192
# A line editor may break a long line where it wraps, so only its start is looked for.
_MATCHED_CHARACTERS = 24
# Most prompts end in a sign. A colon is left out for "command not found: NAME".
_PROMPT_END = r"[^\w\s:] +"


def hook_script(shell: str, profile: Profile) -> str:
    """Return the script, with its folder of notes made and cleared of shells that have ended."""
    profile.create()
    notes = profile.terminals / "shells"
    notes.mkdir(mode=0o700, parents=True, exist_ok=True)
    for note in notes.iterdir():
        try:
            os.kill(int(note.stem), 0)
        except (OSError, ValueError):
            note.unlink(missing_ok=True)
    script = Path(__file__).with_name(f"hook.{shell}").read_text(encoding="utf-8")
    return script.replace("NOTES", shlex.quote(str(notes)))


def own_terminals() -> list[str]:
    """Return the names of the tmux pane and of the recording that kodik runs in."""
    pane = os.environ.get("TMUX") and os.environ.get("TMUX_PANE")
    return list(filter(None, [pane, os.environ.get("KODIK_TERMINAL")]))


@value
class LastCommand:
    status: str
    folder: str
    # bash could not tell whether the command ran again, or a hidden one did.
    is_doubtful: bool
    # Empty if the user keeps it out of the shell's history.
    command: str

    @classmethod
    def read(cls) -> "LastCommand":
        if not (path := os.environ.get("KODIK_SHELL_NOTE")):
            raise NotFoundError("this shell has no hook. See `kodik terminal hook --help`")
        with suppress(OSError, ValueError):
            status, folder, doubt, command, _ = Path(path).read_text(errors="replace").split("\0")
            return cls(status, folder, bool(doubt), head(command.strip(), _COMMAND_BYTES))
        raise NotFoundError("this shell has run no command yet")

    def describe(self, output: TerminalText | None) -> str:
        lines = [f"Command: {self.command or '(the user keeps it out of the history)'}"]
        if self.is_doubtful:
            lines.append("(That line was run again, or else one that is kept out of the history.)")
        lines += [f"Exit status: {self.status}", f"Folder: {self.folder}"]
        if output is None:
            return "\n".join([*lines, "Its output was not kept."])
        heading = "The end of its output:" if output.truncated else "Output:"
        return "\n".join([*lines, heading, output.text or "(none)"])

    def output(self, profile: Profile) -> TerminalText | None:
        recorded = re.search(r"\bterminal +(?:record|run) +([\w.:-]+)", self.command)
        if recorded and (found := read_terminal(profile, recorded[1], _SEARCHED_LINES, KEPT_BYTES)):
            return found
        for name in own_terminals() if self.command else ():
            screen = read_terminal(profile, name, _SEARCHED_LINES, KEPT_BYTES)
            if screen and (found := output_of(self.command, screen)):
                return found
        return None


def output_of(command: str, screen: TerminalText) -> TerminalText | None:
    """Return what lies between the command's last line on the screen and kodik's own."""
    lines = screen.text.split("\n")
    after = _lines_after(command.partition("\n")[0].rstrip(), lines)
    # Either the output has pushed its command out of reach, or this is another terminal.
    if after is None and not screen.truncated:
        return None
    own = re.compile(rf"@last|{_PROMPT_END}kodik( |$)")
    output = takewhile(lambda line: not own.search(line), lines if after is None else after)
    return TerminalText("\n".join(output).rstrip(), truncated=after is None)


def _lines_after(command: str, lines: list[str]) -> list[str] | None:
    typed = re.escape(command[:_MATCHED_CHARACTERS].rstrip())
    # A prompt on the right follows after several spaces.
    typed += "" if command[_MATCHED_CHARACTERS:] else r"(?:$|  )"
    for before in (_PROMPT_END, r"(?:^| )"):
        for start, line in reversed(list(enumerate(lines))):
            if "@last" in line or not (at := re.search(f"{before}(?={typed})", line)):
                continue
            # A line that starts with a space is hidden from bash's history, so it may be the last.
            hidden = line[: at.end()] + " " if before == _PROMPT_END else "\n"
            last = max(n for n, each in enumerate(lines) if n == start or each.startswith(hidden))
            # A shell may break a long command itself, and then the terminal does not join its rows.
            rest = command.removeprefix(line[at.end() :].rstrip()) if lines[last] == line else ""
            lines = lines[last + 1 :]
            while lines and (row := lines[0].strip()) and rest.lstrip().startswith(row):
                lines, rest = lines[1:], rest.lstrip().removeprefix(row)
            return lines
    return None
