"""Single questions at the terminal. Importing this loads prompt_toolkit."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from prompt_toolkit import choice, prompt
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.output import create_output

from kodik_cli.text import printable


def pick(question: str, labels: Mapping[str, str]) -> str:
    """Return the key of the label that is chosen with the arrows or by its number."""
    with _on_stderr():
        return choice(question, options=[(key, printable(text)) for key, text in labels.items()])


def ask_text(question: str, offers: Sequence[str] = (), *, hidden: bool = False) -> str:
    completer = WordCompleter(list(map(printable, offers)), WORD=True, match_middle=True)
    with _on_stderr():
        return prompt(question, completer=completer if offers else None, is_password=hidden).strip()


@contextmanager
def _on_stderr() -> Iterator[None]:
    try:
        with create_app_session(output=create_output(sys.stderr)):
            yield
    except EOFError:
        raise KeyboardInterrupt from None
