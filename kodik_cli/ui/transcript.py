"""A session's messages on a terminal. Importing this loads rich."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from kodik_cli.sessions.markdown import describe_attachment
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry
from kodik_cli.text import counted, one_line, printable
from kodik_cli.ui.documents import Prose, diff_text, make_console

_FOLDED_LINES = 6
_FOLDED_DIFF_LINES = 20
_SPEAKERS = {"user": ("You", "bold cyan"), "assistant": ("Agent", "bold"), "notice": ("kodik", "")}


def print_transcript(
    transcript: Transcript, entries: Sequence[TranscriptEntry], *, fold: bool
) -> None:
    console = make_console(sys.stdout)
    kind = f"snapshot {transcript.id} of " if transcript.is_snapshot else ""
    console.print(_text(transcript.title, "bold"))
    facts = f"{kind}{transcript.session_id} · {transcript.mode} · {transcript.workspace}"
    console.print(_text(facts, "dim"))
    answered = {entry.call_id for entry in entries}
    for entry in entries:
        # A result's title says what was called, so folded calls show only when they have none.
        calls = [call for call in entry.calls if not fold or call.id not in answered]
        lines = [f"calls {call.name} {call.arguments}" for call in calls]
        if entry.role == "assistant" and not entry.content and not lines:
            continue
        console.print()
        console.print(_heading(entry))
        for part in (*_body(entry, fold), *(_quoted(line, fold) for line in lines)):
            console.print(Padding.indent(part, 2))


def _heading(entry: TranscriptEntry) -> Text:
    number = Text(f"  #{entry.number}", "dim")
    if entry.role == "tool":
        mark = Text("✓ ", "green") if entry.ok else Text("✗ ", "red")
        return Text.assemble(mark, _text(one_line(entry.title or entry.tool or "", 70)), number)
    if entry.role == "user":
        number.append(datetime.fromtimestamp(entry.created_at).strftime(" · %Y-%m-%d %H:%M"))
    return Text.assemble(_SPEAKERS[entry.role], number)


def _body(entry: TranscriptEntry, fold: bool) -> Iterator[RenderableType]:
    if entry.role == "assistant" and entry.content:
        yield Prose(entry.content)
    elif entry.role == "user" and entry.content:
        yield _text(entry.content)
    elif entry.role == "notice":
        yield _text(entry.content, "dim" if entry.ok else "red")
    elif entry.report:
        yield _text(entry.report)
    elif entry.content and not (fold and entry.diff and entry.ok):
        yield _quoted(entry.content, fold)
    if entry.diff:
        yield _folded(diff_text(entry.diff.expandtabs(4)), fold, _FOLDED_DIFF_LINES)
    for item in entry.attachments:
        mark, style = ("+", "cyan") if item.problem is None else ("✗", "red")
        yield _text(f"{mark} {describe_attachment(item)}", style)
    if entry.piped:
        yield _quoted(entry.piped.partition("\n")[2], fold)
    if entry.delivery:
        yield _text(entry.delivery, "yellow")
    if entry.sub_session_id:
        yield _text(f"Its messages: kodik session read {entry.sub_session_id}", "cyan")


def _quoted(text: str, fold: bool) -> Text:
    return _folded(_text(text.rstrip("\n"), "dim"), fold, _FOLDED_LINES)


def _folded(text: Text, fold: bool, lines: int) -> Text:
    if not fold:
        return text
    total = text.plain.count("\n") + 1
    if total > lines + 1:
        rest = text.plain.split("\n", lines)[-1]
        text = text[: len(text) - len(rest)]
        text.append(f"… {counted(total - lines, 'more line')} (--verbose)", "dim italic")
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _text(text: str, style: str = "") -> Text:
    # rich measures a tab as nothing, and would then cut the line short.
    return Text(printable(text).expandtabs(4), style)
