"""Setting up for a turn: the renderer that fits the streams, a person if one is there, signals."""

import _thread
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kodik_cli.cancel import Cancelled, CancelToken, Reason
from kodik_cli.ports import Person
from kodik_cli.ui.output import Output, has_keyboard, is_terminal
from kodik_cli.ui.renderers import CodeRenderer, EventsRenderer, Renderer
from kodik_cli.values import value


@value
class TurnUI:
    emit: Renderer
    person: Person | None
    # A person reads stdout as it comes, so several turns can follow one another there.
    is_watched: bool


@contextmanager
def open_turn_ui(
    output: Output, cancel: CancelToken, *, code_only: bool = False
) -> Iterator[TurnUI]:
    keyboard = has_keyboard()
    is_watched = is_terminal(sys.stdout) and not (output.json or output.events or code_only)
    if output.events:
        renderer: Renderer = EventsRenderer(output, cancel)
    elif code_only:
        renderer = CodeRenderer(output, cancel)
    elif is_watched and keyboard and not output.quiet:
        from kodik_cli.ui.scrollback import TerminalRenderer

        renderer = TerminalRenderer(output, cancel)
    else:
        renderer = Renderer(output, cancel)
    person = None
    if keyboard and not output.no_input:
        from kodik_cli.ui.prompts import TerminalPerson

        person = TerminalPerson(renderer)
    try:
        with cancel_on_signals(cancel):
            yield TurnUI(renderer, person, is_watched)
    finally:
        renderer.close()


@contextmanager
def cancel_on_signals(cancel: CancelToken) -> Iterator[None]:
    """The first signal ends the turn in good order. A second Ctrl-C does not wait for that."""

    def handle(number: int, _: object) -> None:
        if cancel.reason == "stop" and number == signal.SIGINT:
            if is_terminal(sys.stderr):
                os.write(sys.stderr.fileno(), b"\x1b[?25h\n")
            os._exit(Cancelled("stop").exit_code)
        reason: Reason = "stop" if number == signal.SIGINT else "terminate"
        # The interrupted code may hold a lock that cancelling needs.
        _thread.start_new_thread(cancel.cancel, (reason,))

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def cancel_on_hangup(cancel: CancelToken) -> Iterator[None]:
    """End a screen that reads keys when its terminal is closed, which SIGHUP may not tell."""
    ended = threading.Event()

    def is_closed() -> bool:
        poll = select.poll()
        poll.register(sys.stdin, select.POLLHUP)
        if closed := any(events & select.POLLHUP for _, events in poll.poll(0)):
            cancel.cancel("terminate")
        return closed

    def watch() -> None:
        while not (ended.wait(timeout=0.25) or is_closed()):
            pass

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        # The screen may be the first to find out, by a read that fails.
        if not is_closed():
            raise
    finally:
        ended.set()
