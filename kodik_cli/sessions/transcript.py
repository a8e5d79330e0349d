"""A session as a reader sees it: every message that stands, whatever compaction has hidden."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from kodik_cli.codec import load_json
from kodik_cli.messages import Attachment, Tally, ToolCall, ToolData
from kodik_cli.sessions.records import (
    CallResult,
    Description,
    Note,
    Outcome,
    Prompt,
    Record,
    Response,
    Summary,
)
from kodik_cli.text import some_of
from kodik_cli.values import value

# By a receipt's reason.
REASONS = {
    "failed": "The check failed",
    "tests_missing": "Some tests no longer ran",
    "tests_changed": "It passes only with its own changes to the tests",
    "flaky": "The check both passed and failed on the same files",
    "timed_out": "The check did not end in time",
    "unproven": "No test fails on the old code and passes on the new",
    "gave_up": "The agent gave up",
}
_ENDINGS = {
    "failed": "The turn failed.",
    "stopped": "The turn was stopped.",
    "limit": "The turn ran out of its budget.",
    "unverified": "The turn ended with its check still failing.",
    "denied": "The turn needed an approval that was not given.",
}


def describe_receipt(receipt: dict[str, Any]) -> str:
    """Return a turn's receipt as lines for a person. An imported one may hold anything."""
    lines = [f"Check: {receipt.get('check') or 'none'}"]
    if (failed := receipt.get("failed_before")) is not None:
        lines.append(f"Before the work: {'failed' if failed else 'passed'}")
    if (passed := receipt.get("passed_after")) is not None:
        lines.append(f"After the work: {'passed' if passed else 'not verified'}")
    if reason := REASONS.get(str(receipt.get("reason"))):
        lines.append(f"Reason: {reason}")
    with suppress(TypeError, ValueError, KeyError):
        lines.append(f"Tests: {Tally(**receipt['tests']).in_words()}")
    with suppress(TypeError, KeyError):
        if names := some_of(receipt["check_changes"]):
            lines.append(f"The check ran with the changed {names}")
    if (unchanged := receipt.get("protected_unchanged")) is not None:
        lines.append(f"Protected files: {'unchanged' if unchanged else 'changed'}")
    return "\n".join(lines)


def list_hypotheses(hypotheses: Sequence[dict[str, Any]]) -> str:
    """Return a list that reads well both as plain text and as Markdown."""
    lines = []
    for number, each in enumerate(hypotheses, 1):
        lines.append(f"{number}. {each.get('verdict')}: {_joined(each.get('text'))}")
        if evidence := _joined(each.get("evidence")):
            lines.append(f"   Evidence: {evidence}")
    return "\n".join(lines)


def list_findings(findings: Sequence[dict[str, Any]]) -> str:
    """Return a line for each, as compilers print them."""
    lines = (f"{f['path']}:{f['line']}: {f['severity']}: {f['message']}" for f in findings)
    return "\n".join(map(_joined, lines)) or "No findings."


def latest_plan(records: Sequence[Record]) -> ToolData | None:
    """Return the latest plan, whose `plan` has the parts and whose `answer` has the Markdown."""
    for record in reversed(records):
        match record.body:
            case CallResult(output=output) if output.data.plan:
                return output.data
            case Summary(plan=plan) if plan:
                return plan
    return None


def _joined(text: object) -> str:
    return " ".join(str(text or "").split())


@value
class TranscriptEntry:
    """Holds one message. Snapshots store these: keep the names, and give a new field a default."""

    # From 1. A restore drops messages from the end only, so a number never shifts.
    number: int
    created_at: float
    role: Literal["user", "assistant", "tool", "notice"]
    content: str
    attachments: tuple[Attachment, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    # With piped input, the message as the model got it, so that the input can be searched.
    sent: str | None = None
    # False for a call that failed, and for a turn that did not end well.
    ok: bool = True
    # The rest is for a tool's result.
    call_id: str | None = None
    tool: str | None = None
    title: str | None = None
    diff: str | None = None
    sub_session_id: str | None = None
    # What the call showed the user, as Markdown: hypotheses or a plan.
    report: str | None = None
    # On the last message of an isolated turn: whether its changes reached the workspace.
    delivery: str | None = None

    @property
    def piped(self) -> str:
        """Return the piped input as the model got it, as Markdown. It comes last in the context."""
        return "".join((self.sent or "").partition("### Piped input\n")[1:])


@value
class Transcript:
    """Holds a session or a snapshot of it. For a session, `id` is `session_id`."""

    id: str
    session_id: str
    title: str
    workspace: str
    mode: str
    version: int
    read_at: float
    entries: tuple[TranscriptEntry, ...]

    @property
    def is_snapshot(self) -> bool:
        return self.id != self.session_id


def entries_of(records: Iterable[Record], first: int = 1) -> list[tuple[Record, TranscriptEntry]]:
    """Return the records that are messages, numbered from `first`."""
    messages: list[tuple[Record, TranscriptEntry]] = []
    for record in records:
        if entry := entry_of(record, first + len(messages)):
            messages.append((record, entry))
        # It is no message of its own, since the numbers of stored ones must not shift.
        match record.body:
            case Outcome(result) if messages and (told := _delivery(result)):
                messages[-1] = messages[-1][0], replace(messages[-1][1], delivery=told)
    return messages


def _delivery(outcome: dict[str, Any]) -> str | None:
    # An imported result may hold anything.
    with suppress(TypeError, KeyError):
        attempts = outcome["attempts"]
        numbers = ", ".join(str(each["number"]) for each in attempts)
        lead = f"This turn worked on a copy, in attempt{'s' * (len(attempts) > 1)} {numbers}."
        for each in attempts:
            if each["applied"]:
                files = some_of(each["changed_files"]) or "no file"
                return f"{lead} Attempt {each['number']} was applied, and changed {files}."
        where = f", and it is on the branch {outcome['branch']}" if outcome.get("branch") else ""
        return f"{lead} Its work was not applied to the workspace{where}." if attempts else None
    return None


def entry_of(record: Record, number: int) -> TranscriptEntry | None:
    entry = partial(TranscriptEntry, number, record.created_at)
    match record.body:
        case Prompt(typed, sent, attachments=attachments):
            is_piped = any(attachment.kind == "stdin" for attachment in attachments)
            return entry("user", typed, attachments, sent=sent if is_piped else None)
        case Response(message) if message.text or message.calls:
            return entry("assistant", message.text, calls=message.calls)
        case CallResult(call_id, name, title, output):
            data = output.data
            report = data.answer if data.plan or data.findings else None
            return entry(
                "tool",
                output.content,
                ok=output.ok,
                call_id=call_id,
                tool=name,
                title=title,
                diff=output.diff or None,
                sub_session_id=data.session_id,
                report=list_hypotheses(data.hypotheses) if data.hypotheses else report,
            )
        case Note(text, key=None):
            return entry("notice", text)
        case Description(text=text):
            return entry("notice", f"The model was told this of an image:\n\n{text}")
        case Summary(text):
            return entry("notice", f"The model's history was compacted to this:\n\n{text}")
        case Outcome({"status": "failed" | "limit" as status, "error": {"message": str(cause)}}):
            return entry("notice", f"{_ENDINGS[status]} {cause}", ok=False)
        case Outcome({"status": status}) if status in _ENDINGS:
            return entry("notice", _ENDINGS[status], ok=False)
    return None


def searchable_text(entry: TranscriptEntry) -> str:
    parts = [entry.title or "", entry.sent or entry.content]
    parts += [attachment.title or attachment.target for attachment in entry.attachments]
    for call in entry.calls:
        # As JSON, the words would hide behind escapes such as \n and \u0430.
        try:
            parts += _strings(load_json(call.arguments))
        except ValueError:
            parts.append(call.arguments)
    return "\n".join(part for part in parts if part)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
