"""Review mode's rules: the model is shown the whole change, and its findings name real places."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from kodik_cli.agent.checking import Evidence
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.review import is_past_the_end
from kodik_cli.agent.review_scope import FileChange, Scope, find_scope
from kodik_cli.agent.supervisor import Faults, MainSupervisor
from kodik_cli.errors import UsageError
from kodik_cli.events import Notice
from kodik_cli.messages import ToolCall, ToolData, ToolOutput
from kodik_cli.options import REVIEW_MESSAGE, SEVERITIES
from kodik_cli.ports import Traits
from kodik_cli.sessions.records import CallResult, Note
from kodik_cli.sessions.transcript import list_findings
from kodik_cli.text import counted, fence, some_of

_LARGEST_PART = 120_000
_MOST_PARTS, _AT_ONCE = 24, 4
_LONGEST_LINE = 1000
_PLACE_CHANCES = 2
_NUMBERS = "Each line's number in the new version comes first."
_GOAL = (
    "Review part {number} of a change. Report each defect that it brings in as `path:line: "
    "severity: message`, with high, medium or low. Read the code around it where you need to. "
    f"The user asked: {{message}}\n\n{_NUMBERS}\n\n{{part}}"
)

# A file's path, and some or all of its change as the model gets it.
_Piece = tuple[str, str]


class CodeReview(MainSupervisor):
    def __init__(self, context: AgentContext, evidence: Evidence, has_person: bool) -> None:
        super().__init__(context, evidence, has_person)
        self._findings: list[dict[str, Any]] | None = None
        self._workspace = context.turn.env.workspace
        prompt = context.turn.prompt
        self._is_bare = prompt.typed.strip() in ("", REVIEW_MESSAGE)
        is_follow_up = self.last.get("findings") is not None and not self._is_bare
        has_change = any(each.kind in ("git", "stdin") for each in prompt.attachments)
        # A question about the last review may be answered in prose.
        self._is_due = has_change or not is_follow_up or bool(context.turn.options.fail_on)
        self._is_due |= prompt.typed.startswith(REVIEW_MESSAGE)
        self._scope = Scope("", [], [])
        self._unshown: set[str] = set()
        self._place_chances, self._was_reminded = _PLACE_CHANCES, False

    def begin(self, spawn: Callable[[str, str], ToolOutput]) -> str | None:
        """Show the model the change. Return the answer if there is nothing to ask it."""
        turn, log, _, _, cancel, emit = self._context
        if not self._is_due:
            return None
        self._scope = name, files, _ = find_scope(turn.env, turn.prompt.attachments, cancel)
        if not files:
            kinds = {each.kind for each in turn.prompt.attachments}
            if kinds - {"git"} or not (self._is_bare or kinds):
                return None
            if not name:
                raise UsageError("This is no git repository, so mention the files to review.")
            self._findings = []
            emit(Notice(f"There is nothing to review in {name}."))
            return list_findings([])
        emit(Notice(f"Reviewing {name}: {counted(len(files), 'file')}."))
        self._unshown = {each.path for each in files if each.hunks is None}
        unsent = (f for f in files if not (f.hunks and f.hunks in turn.prompt.sent))
        size = min(turn.model.window, _LARGEST_PART)
        parts = _packed((piece for each in unsent for piece in _pieces(each, size)), size)
        self._unshown.update(path for part in parts[_MOST_PARTS:] for path, _ in part)
        if parts[1:]:
            reports = "\n\n".join(self._delegate(parts[:_MOST_PARTS], spawn))
            lead = "Sub-agents have read them. Check what they report, and deliver what holds."
            log.commit(Note(f"Review {name}. {lead}\n\n{reports}"))
        elif parts:
            log.commit(Note(f"Review {name}. {_NUMBERS}\n\n{_joined(parts[0])}"))
        return None

    def observe(self, call: ToolCall, traits: Traits, result: CallResult) -> CallResult:
        return super().observe(call, traits, self._checked(result))

    def _faults(self, answer: str) -> Faults:
        if self._is_due and self._findings is None:
            fact = "A review must end in a call to report_findings."
            yield "findings", f"{fact}\nCall it now, even with none."
        yield from super()._faults(answer)

    def _checked(self, result: CallResult) -> CallResult:
        """Return the result as the model is to get it. A report may be sent back."""
        output = result.output
        if result.name == "read_file" and output.ok:
            self._unshown.difference_update(output.data.paths)
        if (findings := output.data.findings) is None:
            return result
        faults, misplaced = [], [each for each in findings if not self._exists(each)]
        places = some_of(f"{each['path']}:{each['line']}" for each in misplaced)
        if misplaced and self._place_chances:
            self._place_chances -= 1
            faults.append(f"These places do not exist: {places}.")
        if self._unshown and not self._was_reminded:
            self._was_reminded = True
            faults.append(
                f"These changed files were not read: {some_of(sorted(self._unshown), 50)}."
            )
        if faults:
            self._emit(Notice(f"Sent back: {' '.join(faults)}"))
            text = f"{' '.join(faults)}\nSee to that, then report all the findings again."
            return replace(result, output=ToolOutput(text, ok=False, summary="sent back"))
        if misplaced:
            text = f"Left out, since the place does not exist:\n{list_findings(misplaced)}"
            self._emit(Notice(text, "warning"))
        self._findings = [each for each in findings if each not in misplaced]
        data = ToolData(findings=self._findings, answer=list_findings(self._findings))
        return replace(result, output=replace(output, data=data))

    def conclude(self, result: TurnResult) -> None:
        if self._findings is None or result.error:
            return
        result.findings = self._findings
        result.unreviewed = sorted({*self._unshown, *self._scope.withheld})
        if result.unreviewed:
            self._emit(Notice(f"Not reviewed: {some_of(result.unreviewed)}.", "warning"))
        if least := self._turn.options.fail_on:
            failing = SEVERITIES[: SEVERITIES.index(least) + 1]
            # No model may ever see a withheld file, so a gate that waited for that would stay shut.
            if self._unshown or any(each["severity"] in failing for each in self._findings):
                result.set_status("unverified")

    def _delegate(
        self, parts: Sequence[list[_Piece]], spawn: Callable[[str, str], ToolOutput]
    ) -> Iterator[str]:
        self._emit(Notice(f"It is large, so {len(parts)} sub-agents read a part each."))
        goals = (
            _GOAL.format(number=number, message=self._turn.prompt.typed, part=_joined(part))
            for number, part in enumerate(parts, 1)
        )
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            reports = list(pool.map(partial(spawn, "research"), goals))
        for part, report in zip(parts, reports, strict=True):
            paths = dict.fromkeys(path for path, _ in part)
            if not report.ok:
                self._unshown.update(paths)
            yield f"On {some_of(paths, 20)}:\n{fence(report.content)}"

    def _exists(self, finding: dict[str, Any]) -> bool:
        """Tell whether the place is in the change, which need not be checked out, or on disk."""
        path, line = finding["path"], finding["line"]
        if any(each.path == path and line <= each.last_line for each in self._scope.files):
            return True
        workspace = self._workspace
        if "\0" in path or not os.path.isfile(file := workspace.root / path):
            return False
        is_open = workspace.contains(file.resolve()) and not workspace.is_denied(file)
        return is_open and not is_past_the_end(path, line, workspace)


def _pieces(change: FileChange, size: int) -> Iterator[_Piece]:
    lines = ((change.path, line[:_LONGEST_LINE]) for line in change.lines)
    for run in _packed(lines, size):
        yield change.path, f"{change.path}\n" + fence("\n".join(line for _, line in run))


def _packed(pieces: Iterable[_Piece], size: int) -> list[list[_Piece]]:
    """Group them in order, with as many in each group as fit."""
    groups: list[list[_Piece]] = []
    room = 0
    for piece in pieces:
        if (needed := len(piece[1].encode(errors="replace")) + 1) > room:
            groups.append([])
            room = size
        groups[-1].append(piece)
        room -= needed
    return groups


def _joined(part: list[_Piece]) -> str:
    return "\n\n".join(text for _, text in part)
