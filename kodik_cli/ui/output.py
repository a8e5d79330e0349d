"""A command's terminal: the result on stdout, all else on stderr, the keyboard and the editor."""

import errno
import io
import os
import select
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import dumps
from kodik_cli.encoding import read_text
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Event, Finished, Notice, Progress, event_to_json
from kodik_cli.processes.programs import outside_environment
from kodik_cli.text import byte_size, printable

_COLOURS = {"dim": "2", "bold": "1", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_CLEAR_LINE = "\r\x1b[K"


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str, stream: TextIO) -> str:
    if not is_terminal(stream) or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def describe_progress(progress: Progress) -> str:
    amount = byte_size if progress.unit == "bytes" else "{:,}".format
    total = "" if progress.total is None else f" of {amount(progress.total)}"
    unit = "" if progress.unit == "bytes" else f" {progress.unit}"
    return f"{progress.label}: {amount(progress.done)}{total}{unit}"


class _Terminal(io.FileIO):
    """Drops output once the terminal is closed, so that no failed write cuts the ending short."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return len(data)


class Output:
    """Prints for a command. Every method takes outside text as it is, and makes it harmless."""

    def __init__(self) -> None:
        self.json = self.quiet = self.no_input = False
        # Whether stdout is a stream of events, in which a failure is one more line.
        self.events = False
        self._progress_shown_at = 0.0
        self._line_is_open = False
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) and stream.isatty():
                file = io.BufferedWriter(_Terminal(stream.fileno(), "w", closefd=False))
                stream = io.TextIOWrapper(file, line_buffering=True)
                setattr(sys, name, stream)
                setattr(sys, f"__{name}__", stream)
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="replace")

    def configure(self, *, json: bool, quiet: bool, no_input: bool) -> None:
        self.json, self.quiet, self.no_input = json, quiet, no_input

    def result(self, data: object, text: str = "") -> None:
        """Print `data` under `--json`, else `text`."""
        if self.json:
            self.write_json(data)
        elif text:
            self.write(text)

    def done(self, data: object, message: str) -> None:
        """Report a change: `data` under `--json`, else a word on stderr."""
        if self.json:
            self.write_json(data)
        else:
            self.note(message)

    def table(
        self,
        data: object,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        multiline: bool = False,
    ) -> None:
        """Print `data` under `--json`, columns on a terminal, and tab-separated rows in a pipe.

        With `multiline`, a cell keeps its line breaks on a terminal.
        """
        keeps_lines = multiline and is_terminal(sys.stdout)
        shape = str.strip if keeps_lines else lambda text: " ".join(text.split())
        if self.json:
            self.write_json(data)
        elif cells := [[printable(shape(str(cell))) for cell in row] for row in rows]:
            if is_terminal(sys.stdout):
                from kodik_cli.ui.documents import print_table

                print_table(header, cells)
            else:
                self.write("\n".join("\t".join(row) for row in cells))

    def markdown(self, data: object, text: str) -> None:
        """Print `data` under `--json`, else `text`: rendered on a terminal, as it is in a pipe."""
        if self.json or not is_terminal(sys.stdout):
            self.result(data, text)
        else:
            from kodik_cli.ui.documents import Prose, make_console

            make_console(sys.stdout).print(Prose(text))

    def patch(self, data: object, patch: bytes) -> None:
        """Print `data` under `--json`, else the patch: coloured on a terminal, exact in a pipe."""
        if self.json:
            self.write_json(data)
        elif patch and sys.stdout.isatty():
            from kodik_cli.ui.documents import diff_text, make_console

            diff = diff_text(patch.decode(errors="replace"))
            make_console(sys.stdout).print(diff, soft_wrap=True)
        else:
            sys.stdout.buffer.write(patch)

    def write(self, text: str) -> None:
        sys.stdout.write(printable(text).removesuffix("\n") + "\n")

    def write_json(self, data: object) -> None:
        sys.stdout.write(dumps(data, indent=2 if sys.stdout.isatty() else None) + "\n")

    def note(self, text: str) -> None:
        if not self.quiet:
            self._say("", "dim", text)

    def warn(self, text: str) -> None:
        self._say("warning: ", "yellow", text)

    def error(self, text: str) -> None:
        self._say("error: ", "red", text)

    def emit(self, event: Event) -> None:
        """Show an event of work outside a turn."""
        if isinstance(event, Notice):
            (self.note if event.level == "info" else self.warn)(event.text)
        elif isinstance(event, Progress) and not self.quiet:
            self._show_progress(event)

    def confirm(self, question: str) -> bool:
        """Ask at the terminal. With nobody there, the command needs `--yes`."""
        if self.no_input or not has_keyboard():
            raise UsageError(f"{question}\nThere is no terminal to ask at; pass --yes.")
        return read_line(f"{printable(question)} [y/N] ").lower() in ("y", "yes")

    def failed(self, error: KodikError, **more: object) -> int:
        """Report the failure, with `more` fields in its JSON, and return its exit code."""
        self.error(str(error))
        self._write_failure("failed", error.exit_code, error.code, str(error), more)
        return error.exit_code

    def stopped(self, stop: Cancelled) -> int:
        if stop.reason != "pipe":
            self.note("Stopped.")
            self._write_failure("stopped", stop.exit_code, "stopped", "Stopped.", {})
        return stop.exit_code

    def _write_failure(
        self, status: str, exit_code: int, code: str, message: str, more: dict[str, object]
    ) -> None:
        error = {"code": code, "message": message}
        failure = {"status": status, "error": error, "exit_code": exit_code, **more}
        if self.events:
            sys.stdout.write(dumps(event_to_json(Finished(failure))) + "\n")
        else:
            self.result(failure)

    def _say(self, label: str, colour: str, text: str) -> None:
        text = printable(text)
        line = paint(label, colour, sys.stderr) + text if label else paint(text, colour, sys.stderr)
        sys.stderr.write(f"{_CLEAR_LINE if self._line_is_open else ''}{line}\n")
        self._line_is_open = False

    def _show_progress(self, progress: Progress) -> None:
        redraws = is_terminal(sys.stderr)
        if progress.done == progress.total:
            if self._progress_shown_at:
                self.note(describe_progress(progress))
            self._progress_shown_at = 0.0
        elif time.time() - self._progress_shown_at > (0.1 if redraws else 5):
            self._progress_shown_at = time.time()
            line = printable(describe_progress(progress))
            sys.stderr.write(_CLEAR_LINE + line if redraws else line + "\n")
            sys.stderr.flush()
            self._line_is_open = redraws


def has_keyboard() -> bool:
    """Tell whether somebody would see a prompt, and reading would not suspend the job."""
    if sys.stderr.isatty():
        with suppress(OSError), open("/dev/tty", "r+b", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def read_line(prompt: str, cancel: CancelToken | None = None) -> str:
    """Read a line from the keyboard, which is empty at the end of input."""
    with open("/dev/tty", "r+b", buffering=0) as terminal:
        # What was typed before the question appeared is no answer to it.
        termios.tcflush(terminal, termios.TCIFLUSH)
        terminal.write(prompt.encode())
        while not select.select([terminal], [], [], 0.05)[0]:
            if cancel and cancel.reason:
                terminal.write(b"\n")
                cancel.check()
        line = terminal.read(65536)
        if not line.endswith(b"\n"):
            terminal.write(b"\n")
    return line.decode(errors="replace").strip()


def edit_text(text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    has_terminal = has_keyboard()
    if not editor and not has_terminal:
        raise UsageError("There is no terminal to edit at, and no $EDITOR. Use --message.")
    editor = editor or "vi"
    with tempfile.TemporaryDirectory(prefix="kodik-") as folder:
        file = Path(folder, "message.md")
        file.write_text(text + "\n", encoding="utf-8")
        # Stdout is for the result, and stdin may be a pipe that the turn is yet to read.
        streams = "</dev/tty >/dev/tty" if has_terminal else "</dev/null >&2"
        shell = ["/bin/sh", "-c", f'exec {streams}; {editor} "$1"', editor, str(file)]
        exit_code = subprocess.call(shell, env=outside_environment())
        if exit_code:
            raise UsageError(f"The editor `{editor}` ended with exit {exit_code}.")
        return read_text(file).strip()
