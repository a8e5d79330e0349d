"""The chat's dealings with the terminal besides text: title, notifications, clipboard and keys."""

import os
import re
import sys
from base64 import b64encode
from contextlib import AbstractContextManager, nullcontext, suppress

from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.output.vt100 import Vt100_Output

from kodik_cli.text import one_line, printable
from kodik_cli.ui.scrollback import ERASE

# The first pair saves and restores the title. The others have keys such as Shift-Enter reported,
# in xterm's way and in kitty's.
_ENTER, _LEAVE = "\x1b[22;0t\x1b[>4;1m\x1b[>5u", "\x1b[<u\x1b[>4m\x1b[23;0t"
# A key with modifiers, as xterm and as the CSI u protocol spell it. The latter may add
# the character with Shift, and the one on that key in the US layout.
_MODIFIED = re.compile(
    r"\x1b\[(?:27;(\d{1,3});(\d{1,6})~|(\d{1,6})(?::(\d{0,6})(?::(\d{1,6}))?)?(?:;(\d{1,3}))?u)"
)
# An arrow or the like, for which kitty counts Caps Lock and Num Lock among the modifiers.
_LOCKED = re.compile(r"\x1b\[(\d{1,2});(\d{2,3})([A-H~])")
# kitty numbers the keypad's keys from 57399, among other keys that have no character.
_NO_CHARACTER = range(57344, 63744)
_MOVES = (f"\x1b[{end}" for end in ("D", "C", "A", "B", "5~", "6~", "H", "F", "2~", "3~"))
_KEYPAD = dict(enumerate((*"0123456789./*-+\r=,", *_MOVES), 57399))
_SHIFT, _ALT, _CONTROL = 1, 2, 4


def set_modes(*, on: bool) -> None:
    _write(_ENTER if on else _LEAVE)


def notify(text: str) -> None:
    is_777 = {"VTE_VERSION", "KONSOLE_VERSION"} & {*os.environ} or "rxvt" in os.getenv("TERM", "")
    lead = "777;notify;kodik;" if is_777 else "9;kodik: "
    code = f"\x1b]{lead}{one_line(printable(text))}\x1b\\"
    if "TMUX" in os.environ:
        code = "\x1bPtmux;" + code.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    _print(code)


def offer_to_clipboard(text: str) -> None:
    _print(f"\x1b]52;c;{b64encode(text.encode(errors='replace')).decode()}\x1b\\")


def set_title(title: str) -> None:
    _write(f"\x1b]2;{one_line(printable(title))}\x1b\\")


def _print(code: str) -> None:
    """Write from any thread, in turn with what is printed."""
    sys.stdout.write(code)
    sys.stdout.flush()


def plain_keys(typed: str) -> str:
    """Spell keys with modifiers as an old terminal would. Any Enter with one is a new line."""

    def plain(key: re.Match[str]) -> str:
        held = (int(key[1] or key[6] or 1) - 1) & 7
        code = int((held & _CONTROL and key[5]) or key[4] or key[2] or key[3])
        character = _KEYPAD.get(code, "") if code in _NO_CHARACTER else chr(code)
        if character == "\r" and held:
            return "\n"
        if character == "\t" and held & _SHIFT:
            return "\x1b[Z"
        if held & _CONTROL and character != "\x7f":
            character = chr(ord(character) & 31) if "A" <= character <= "z" else ""
        return "\x1b" + character if held & _ALT and character else character

    def unlocked(key: re.Match[str]) -> str:
        held, number = (int(key[2]) - 1) & 7, key[1] if key[3] == "~" else ""
        return f"\x1b[{key[1]};{held + 1}{key[3]}" if held else f"\x1b[{number}{key[3]}"

    return _LOCKED.sub(unlocked, _MODIFIED.sub(plain, typed))


def _write(code: str) -> None:
    """Write at once, from the thread that draws. The terminal may have been closed."""
    with suppress(OSError):
        os.write(1, code.encode(errors="replace"))


class _KeyReader(PosixStdinReader):
    def read(self, count: int = 1024) -> str:
        return plain_keys(super().read(count))


class RawInput(Vt100Input):
    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self.stdin_reader = _KeyReader(sys.stdin.fileno(), encoding=sys.stdin.encoding)

    def cooked_mode(self) -> AbstractContextManager[None]:
        """Stay raw at each print. In line mode, Enter would break the line and Ctrl-D be lost."""
        return nullcontext()


class ChatOutput(Vt100_Output):
    def erase_down(self) -> None:
        self.write_raw(ERASE)
