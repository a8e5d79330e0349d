"""A transcript as Markdown, and its pages."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.messages import Attachment
from kodik_cli.sessions.listing import timestamp
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry
from kodik_cli.text import fence, one_line


def to_markdown(
    transcript: Transcript, entries: Iterable[TranscriptEntry], receipts: Mapping[int, str] = {}
) -> str:
    """`receipts` are shown after the messages with their numbers."""
    facts = [f"- Session: {transcript.session_id}"]
    if transcript.is_snapshot:
        facts.append(f"- Snapshot: {transcript.id}, taken at {timestamp(transcript.read_at)}")
    facts += [f"- Workspace: {transcript.workspace}", f"- Mode: {transcript.mode}"]
    title = f"Snapshot of {transcript.title}" if transcript.is_snapshot else transcript.title
    messages = (_message(entry, receipts.get(entry.number)) for entry in entries)
    return "\n\n".join([f"# {title}", "\n".join(facts), *messages]) + "\n"


def heading(entry: TranscriptEntry) -> str:
    if entry.role != "tool":
        return f"{entry.number}. {entry.role.capitalize()}"
    failed = "" if entry.ok else " (failed)"
    return f"{entry.number}. Tool: {one_line(entry.title or entry.tool or '', 120)}{failed}"


def describe_attachment(item: Attachment) -> str:
    label = f"{item.kind.replace('_', ' ')}: {item.title or item.target}"
    if item.start_line:
        label += f"#L{item.start_line}"
    if item.end_line and item.end_line != item.start_line:
        label += f"-L{item.end_line}"
    if item.kind == "session":
        label += f" ({item.snapshot_id or item.target})"
    return label if item.problem is None else f"{label} (not sent: {item.problem})"


def _message(entry: TranscriptEntry, receipt: str | None) -> str:
    blocks = [f"## {heading(entry)}"]
    if entry.content:
        is_prose = entry.role != "tool" and _closes_its_fences(entry.content)
        blocks.append(entry.content.strip("\n") if is_prose else fence(entry.content))
    if entry.attachments:
        blocks.append("\n".join(f"- {describe_attachment(item)}" for item in entry.attachments))
    if entry.piped:
        blocks.append(entry.piped)
    for call in entry.calls:
        blocks += [f"Calls `{call.name}`:", fence(call.arguments, "json")]
    if entry.report:
        blocks.append(re.sub("(?m)^", "> ", entry.report))
    if entry.diff:
        blocks.append(fence(entry.diff, "diff"))
    if entry.sub_session_id:
        blocks.append(f"The sub-agent's own messages: `kodik session read {entry.sub_session_id}`")
    if entry.delivery:
        blocks.append(f"**{entry.delivery}**")
    if receipt:
        blocks += ["### Receipt", fence(receipt)]
    return "\n\n".join(blocks)


def _closes_its_fences(text: str) -> bool:
    """Tell whether every code block is closed. An open one would swallow what follows."""
    opened = ""
    for marks, rest in re.findall("^ {0,3}(`{3,}|~{3,})(.*)", text, re.MULTILINE):
        if not opened:
            opened = marks
        elif marks.startswith(opened) and not rest.strip():
            opened = ""
    return not opened


class Position(NamedTuple):
    entry: int = 0
    # Into the message's text, for a reader whose page is smaller than the message.
    offset: int = 0


def cursor_at(source_id: str, version: int, position: Position) -> str:
    return f"{source_id[-4:]}.{version}.{position.entry}.{position.offset}"


def position_of(cursor: str | None, transcript: Transcript) -> Position:
    if not cursor:
        return Position()
    parts = re.fullmatch(r"(\w+)\.(\d{1,15})\.(\d{1,15})\.(\d{1,15})", cursor)
    if parts and parts[1] == transcript.id[-4:]:
        if int(parts[2]) != transcript.version:
            raise ConflictError(
                "The session has changed since that page. Start again, without a cursor."
            )
        if int(parts[3]) < len(transcript.entries):
            return Position(int(parts[3]), int(parts[4]))
    raise UsageError(f"{one_line(cursor)!r} is not a cursor of {transcript.id}.")


def next_cursor(transcript: Transcript, position: Position) -> str | None:
    is_past_end = position.entry >= len(transcript.entries)
    return None if is_past_end else cursor_at(transcript.id, transcript.version, position)


def page_of(
    transcript: Transcript, cursor: str | None, limit: int | None
) -> tuple[tuple[TranscriptEntry, ...], str | None]:
    """Return the page's messages, and the cursor of the next page."""
    start = position_of(cursor, transcript).entry
    end = start + (limit or len(transcript.entries))
    return transcript.entries[start:end], next_cursor(transcript, Position(end))
