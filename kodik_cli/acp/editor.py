"""The editor as a turn's threads reach it: it is shown calls and diffs, and its person answers."""

import asyncio
import os
import re
import threading
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from acp import Client, RequestError, schema
from pydantic import ValidationError

from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallBegan, CallEnded
from kodik_cli.messages import ToolKind
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.text import fence, printable
from kodik_cli.workspace.diff import split_lines

_KINDS: dict[ToolKind, schema.ToolKind] = {
    "read": "read",
    "edit": "edit",
    "command": "execute",
    "dialogue": "think",
}
_HUNK = re.compile(r"@@ -\d+,(\d+) \+(\d+),(\d+) @@")
_NO_FILE = "/dev/null"

T = TypeVar("T")


def started(call: CallBegan, root: Path) -> schema.ToolCallStart:
    return schema.ToolCallStart(
        tool_call_id=call.id,
        title=call.title,
        name=call.name,
        kind=_call_kind(call),
        status="in_progress",
        locations=_locations(call.paths, root),
        raw_input=call.arguments,
    )


def ended(call: CallEnded, root: Path) -> schema.ToolCallProgress:
    hunks = list(_hunks(call.diff, call.paths, root))
    # The result of a denied call is advice for the model.
    text = "It was not approved, and did not run." if call.summary == "denied" else call.content
    return schema.ToolCallProgress(
        tool_call_id=call.id,
        status="completed" if call.ok else "failed",
        content=[*(diff for diff, _ in hunks), verbatim(text)],
        locations=[place for _, place in hunks] or None,
    )


def awaiting_approval(request: ApprovalRequest, root: Path) -> schema.ToolCallUpdate:
    call, detail = request.call, printable(request.detail)
    hunks = _hunks(detail, call.paths, root) if call.kind == "edit" else ()
    content = [diff for diff, _ in hunks] or ([verbatim(detail)] if detail else [])
    if request.reason:
        content.append(verbatim(request.reason))
    return schema.ToolCallUpdate(
        tool_call_id=call.id,
        title=call.title,
        # Clients approve reads without asking, and this one is no ordinary read.
        kind="other" if call.kind == "read" else _KINDS[call.kind],
        status="pending",
        content=content,
        locations=_locations(call.paths, root),
    )


def verbatim(text: str) -> schema.ContentToolCallContent:
    """Fence the text, since Markdown could hide a part of a command or load an image."""
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=fence(text)))


def _call_kind(call: CallBegan) -> schema.ToolKind:
    """Return the protocol's kind. Only the arguments tell a search or a fetch from a read."""
    if call.kind == "read" and isinstance(call.arguments, dict):
        if "url" in call.arguments:
            return "fetch"
        if call.arguments.keys() & {"pattern", "query"}:
            return "search"
    return _KINDS[call.kind]


def _locations(paths: Sequence[str], root: Path) -> list[schema.ToolCallLocation]:
    """Leave folders out, since an editor that follows the agent opens each place as a file."""
    places = (root / path for path in paths)
    return [
        schema.ToolCallLocation(path=str(place)) for place in places if not os.path.isdir(place)
    ]


def _hunks(diff: str, paths: Sequence[str], root: Path) -> Iterator[tuple[Any, Any]]:
    """Yield each whole hunk that `workspace.diff` wrote, and the place of its first change."""
    # A header drops the slash that an absolute path starts with.
    declared = {path.lstrip("/"): path for path in paths}
    lines = _lines(diff)
    source = target = ""
    for line in lines:
        if line.startswith("--- "):
            source, target = line[4:-1], next(lines, "")[4:-1]
        elif header := _HUNK.match(line):
            old_size, start, new_size = map(int, header.groups())
            body = []
            while old_size > 0 or new_size > 0:
                if not (line := next(lines, "")):
                    return
                old_size -= line[0] != "+"
                new_size -= line[0] != "-"
                body.append(line)
            name = (source if target == _NO_FILE else target)[2:]
            old, new = ("".join(each[1:] for each in body if each[0] != mark) for mark in "+-")
            lead = next(number for number, each in enumerate(body) if each[0] != " ")
            path = str(root / declared.get(name, name))
            before = None if source == _NO_FILE else old
            change = schema.FileEditToolCallContent(path=path, old_text=before, new_text=new)
            yield change, schema.ToolCallLocation(path=path, line=max(1, start + lead))


def _lines(diff: str) -> Iterator[str]:
    """Yield the diff's lines, each with the ending that it has in its file."""
    for line, following in pairwise([*split_lines(diff), ""]):
        if line.endswith("\n") and not line.startswith("\\"):
            yield line[:-1] if following.startswith("\\") else line


class Editor:
    def __init__(
        self, client: Client, loop: asyncio.AbstractEventLoop, presence: CancelToken
    ) -> None:
        """Wrap the connection. `presence` ends when the editor has gone."""
        self.client = client
        self.shows_notices = self.shows_forms = self.reads_files = self.writes_files = False
        self.presence = presence
        self._loop = loop

    def learn(self, can: schema.ClientCapabilities) -> None:
        self.shows_notices = can.session is not None and can.session.notices is not None
        self.shows_forms = can.elicitation is not None and can.elicitation.form is not None
        self.reads_files = bool(can.fs and can.fs.read_text_file)
        self.writes_files = bool(can.fs and can.fs.write_text_file)

    def update(self, session_id: str, update: Any) -> None:
        asyncio.run_coroutine_threadsafe(self.client.session_update(session_id, update), self._loop)

    def ask(self, request: Coroutine[Any, Any, T], cancel: CancelToken) -> T | None:
        """Return the editor's reply, or None if it has gone or gives none that can be used."""
        reply, over = asyncio.run_coroutine_threadsafe(request, self._loop), threading.Event()
        reply.add_done_callback(lambda _: over.set())
        with cancel.on_cancel(over.set), self.presence.on_cancel(over.set):
            over.wait()
        # This tells the editor to take the request off its screen.
        is_withdrawn = reply.cancel()
        cancel.check()
        with suppress(RequestError, ValidationError):
            return None if is_withdrawn else reply.result()
        return None


class EditorPerson:
    def __init__(self, editor: Editor, session_id: str, root: Path, work: CancelToken) -> None:
        """Keep `work`, to stop it when the editor says that the prompt was cancelled."""
        self.is_asked = False
        self._editor = editor
        self._session_id = session_id
        self._root = root
        self._work = work

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        editor, choices = self._editor, _choices(request)
        options = [
            schema.PermissionOption(option_id=key, name=name, kind=kind)
            for key, (name, kind, _) in choices.items()
        ]
        call = awaiting_approval(request, self._root)
        self.is_asked = True
        try:
            asking = editor.client.request_permission(self._session_id, call, options)
            reply = editor.ask(asking, cancel)
            while reply is None and editor.presence.reason:
                # `kodik session approve` ends this wait.
                cancel.sleep(3600)
        finally:
            self.is_asked = False
        if reply and isinstance(reply.outcome, schema.DeniedOutcome):
            self._work.cancel("stop")
            cancel.check()
        chosen = getattr(reply.outcome, "option_id", "") if reply else ""
        return choices.get(chosen, choices["no"])[-1]

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        editor = self._editor
        if not editor.shows_forms:
            return None
        field = schema.ElicitationStringPropertySchema
        fields: dict[str, Any] = {"answer": field(title="Your answer")}
        if question.options:
            choice = field(title="Choose one", enum=list(question.options))
            fields = {"choice": choice, "answer": field(title="Or your own answer")}
        asked = schema.ElicitationSchema(type="object", properties=fields)
        form = schema.ElicitationFormSessionMode(
            session_id=self._session_id, requested_schema=asked
        )
        reply = editor.ask(editor.client.create_elicitation(question.question, form), cancel)
        if isinstance(reply, schema.AcceptElicitationResponse):
            given = reply.content or {}
            return "; ".join(str(given[key]) for key in ("choice", "answer") if given.get(key))
        return "" if isinstance(reply, schema.DeclineElicitationResponse) else None


def _choices(request: ApprovalRequest) -> dict[str, tuple[str, Any, Decision]]:
    """Return the name, the protocol's kind and the meaning of each answer."""
    choices = {"yes": ("Yes", "allow_once", Decision("yes"))}
    if request.can_remember:
        choices["always"] = "Always in this session", "allow_always", Decision("always")
    for number, grant in enumerate(request.grants, 1):
        name = f"Yes, and for this session {grant.label}"
        choices[f"grant-{number}"] = name, "allow_always", Decision("yes", grant=grant)
    return choices | {"no": ("No", "reject_once", Decision("no"))}
