"""What chat tells the terminal besides text: its title, notifications, the clipboard and keys."""

import os
import re
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kodik_cli.text import one_line, printable

# The first pair saves and restores the title. The second has keys such as Shift-Enter reported.
_ENTER, _LEAVE = "\x1b[22;0t\x1b[>4;1m", "\x1b[>4m\x1b[23;0t"
# A key with modifiers, as xterm and as the CSI u protocol spell it.
_MODIFIED = re.compile(r"\x1b\[(?:27;(\d{1,3});(\d{1,6})~|(\d{1,6})(?:;(\d{1,3}))?u)")
_SHIFT, _ALT, _CONTROL = 1, 2, 4


def set_modes(*, on: bool) -> None:
    _write(_ENTER if on else _LEAVE)


@contextmanager
def modes() -> Iterator[None]:
    set_modes(on=True)
    try:
        yield
    finally:
        set_modes(on=False)


def set_title(title: str) -> None:
    _write(_command(f"2;{one_line(printable(title))}"))


def notify(text: str) -> None:
    is_777 = {"VTE_VERSION", "KONSOLE_VERSION"} & {*os.environ} or "rxvt" in os.getenv("TERM", "")
    lead = "777;notify;kodik;" if is_777 else "9;kodik: "
    code = _command(lead + one_line(printable(text)))
    if "TMUX" in os.environ:
        code = "\x1bPtmux;" + code.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    _print(code)


def offer_to_clipboard(text: str) -> None:
    _print(_command(f"52;c;{b64encode(text.encode(errors='replace')).decode()}"))


def plain_keys(typed: str) -> str:
    """Spell keys with modifiers as an old terminal would. Any Enter with one is a new line."""

    def plain(key: re.Match[str]) -> str:
        character, held = chr(int(key[2] or key[3])), (int(key[1] or key[4] or 1) - 1) & 7
        if character == "\r" and held:
            return "\n"
        if character == "\t" and held & _SHIFT:
            return "\x1b[Z"
        if held & _CONTROL:
            character = chr(ord(character) & 31) if "A" <= character <= "z" else ""
        return "\x1b" + character if held & _ALT and character else character

    return _MODIFIED.sub(plain, typed)


def _command(body: str) -> str:
    return f"\x1b]{body}\x1b\\"


def _print(code: str) -> None:
    """Write from any thread, in turn with what is printed."""
    sys.stdout.write(code)
    sys.stdout.flush()


def _write(code: str) -> None:
    """Write at once, from the thread that draws. The terminal may have been closed."""
    with suppress(OSError):
        os.write(1, code.encode(errors="replace"))
