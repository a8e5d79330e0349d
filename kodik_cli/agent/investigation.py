"""Debug mode's rules. They hold over an investigation, which may take several turns.

One ends when its fix is verified, or when a turn in another mode changes files.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.agent.checking import Evidence
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import TurnResult, Verdict
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.encoding import decode_text
from kodik_cli.errors import StorageError
from kodik_cli.events import Notice
from kodik_cli.messages import ToolOutput
from kodik_cli.profile.blobs import digest_of
from kodik_cli.sessions.records import Body, CallResult, Outcome
from kodik_cli.shell.exit_status import essence, hides_failure
from kodik_cli.text import one_line
from kodik_cli.tree.store import Store

# What differs from run to run by itself: timings, clock times, addresses and temporary names.
_NOISE = re.compile(
    r"(?<![\d.])\d++(?:\.\d++)? ?(?:[mµun]?s|secs?|seconds)\b|duration_ms:? [\d.]+|\(cached\)"
    r"|\d\d:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b|\b0x[0-9a-f]{6,}|/tmp/\S+"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|-[0-9a-f]{6}-[0-9a-f]{4}\.log"
)
_TEST_RUNNER = re.compile(
    r"(?:^|[ /])(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|(?:--)?test)"
    r"(?: |$)"
)
_FAILURE = re.compile(r"(?i)fail|error|panic|not ok")

_NO_PROOF = (
    "Run the command that showed the fault again, with no pipe after it. If none did, undo the "
    "fix, reproduce the fault, and fix it again. If only the user can reproduce it, say that "
    "the fix is unverified."
)
MARKER = "KODIK-DEBUG"
ABSENT = "absent"
_LARGEST_READ = 10_000_000


class Run(NamedTuple):
    command: str
    essence: tuple[str, ...]
    failed: bool
    output: str
    # The files that differed from the investigation's start, with their digests.
    changes: dict[str, str]
    instrumented: bool

    @classmethod
    def of(cls, result: ToolOutput) -> "Run":
        data = result.data
        return cls(
            data.command,
            essence(data.command),
            bool(data.exit_code),
            result.content,
            data.changes or {},
            data.instrumented,
        )

    @property
    def may_hide_failure(self) -> bool:
        return hides_failure(self.command)


def showed_fault(before: Run, after: Run) -> bool:
    """Tell whether `before` showed a fault that is gone in `after`, a clean run that succeeded."""
    if before.failed:
        return True
    old, new = _lines(before), _lines(after)
    gone, come = {*old} - {*new}, {*new} - {*old}
    if any(_TEST_RUNNER.search(step) for step in before.essence):
        # Tests that passed showed no fault, however their report has changed since.
        return before.may_hide_failure and any(map(_FAILURE.search, gone))
    # A pipe may have cut lines off, and instrumentation may have added some.
    is_only_longer = before.may_hide_failure and not gone
    is_only_shorter = before.instrumented and not come
    return old != new and not is_only_longer and not is_only_shorter


def _lines(run: Run) -> list[str]:
    lines = (line.strip() for line in _NOISE.sub("", run.output).splitlines())
    return [line for line in lines if line and MARKER not in line]


class Investigation:
    def __init__(self, context: AgentContext, evidence: Evidence) -> None:
        self.hypotheses: list[dict[str, Any]] = []
        self._context = context
        self._evidence = evidence
        self._root = context.turn.env.workspace.root
        # The digest that each edited file had when the investigation began.
        self._originals: dict[str, str] = {}
        self._runs: list[Run] = []
        self._doubts_told: set[str] = set()
        log = context.log
        newest_first = (record.body for record in log.records[::-1] if record.origin != "imported")
        for body in reversed(list(takewhile(_goes_on, newest_first))):
            if isinstance(body, CallResult):
                self._absorb(body.output)
        last = next(log.earlier(Outcome), Outcome({})).result
        # An answer was accepted with things as they are, so only new work is judged again.
        self._is_at_rest = last.get("mode") == "debug" and last.get("status") == "done"

    def observe(self, result: CallResult, edited: set[str]) -> CallResult:
        """Return the result, with what later turns need to know of the code at this point."""
        data = result.output.data
        has_run = data.exit_code is not None
        new = {
            path: digest_before_turn(path, self._context) for path in edited - {*self._originals}
        }
        if has_run and essence(data.command):
            # A file that a run of the program creates is its output.
            new = {path: digest for path, digest in new.items() if digest != ABSENT}
        self._originals |= new
        data = replace(data, originals=new or None)
        if has_run:
            is_instrumented = any(self._originals.get(path) != ABSENT for path in self._marked())
            data = replace(data, changes=self._changes() or None, instrumented=is_instrumented)
        output = replace(result.output, data=data)
        self._absorb(output)
        self._is_at_rest &= not (edited or has_run)
        return replace(result, output=output)

    def objection(self) -> str | None:
        """Return what the model must be told, if the investigation may not end like this."""
        gaps, advice = list(self._gaps()), "See to that."
        if self._marked() and not self._has_fix():
            advice = "See to that, or, if you need the user to reproduce, call ask_questions."
        is_judged = not (self._is_at_rest or self._evidence.check) and self._has_fix()
        # Said once, since there may be no command that reproduces the fault.
        if is_judged and (doubt := self._proof().doubt) and doubt not in self._doubts_told:
            self._doubts_told.add(doubt)
            gaps.append(f"The fix is unverified: {doubt}.")
            advice = f"{advice} {_NO_PROOF}"
        return f"{' '.join(gaps)}\n{advice} Then give your whole answer again." if gaps else None

    def conclude(self, result: TurnResult) -> None:
        """Put the verdict into the turn's result, and name what is left undone."""
        verdict, emit = self._verdict(), self._context.emit
        result.hypotheses = self._context.log.state.hypotheses
        result.set_verdict(verdict)
        if not (result.questions or result.error):
            for gap in self._gaps():
                emit(Notice(gap, "warning"))
        elif marked := self._marked():
            emit(Notice(f"{MARKER} lines stay in {', '.join(marked)} for the next turn."))
        # What comes before a question and before any verdict is a test that reproduces the fault.
        is_early = result.questions and not self._has_verdict("confirmed")
        if verdict.doubt and self._has_fix() and not (self._is_at_rest or is_early):
            emit(Notice(f"The fix is unverified: {verdict.doubt}.", "warning"))

    def _absorb(self, output: ToolOutput) -> None:
        data = output.data
        self._originals |= data.originals or {}
        if data.hypotheses is not None:
            self.hypotheses = data.hypotheses
        if data.exit_code is not None and (run := Run.of(output)).essence:
            self._runs.append(run)

    def _gaps(self) -> Iterator[str]:
        if marked := self._marked():
            yield f"{MARKER} instrumentation remains in {', '.join(marked)}."
        if self._has_verdict("open"):
            yield "A hypothesis is still open."
        if self._has_fix() and not self._is_at_rest and not self._has_verdict("confirmed"):
            lack = "is confirmed" if self.hypotheses else "is recorded"
            yield f"The code was changed, but no hypothesis {lack}."

    def _verdict(self) -> Verdict:
        if self._marked():
            return Verdict(doubt="instrumentation remains")
        return self._evidence.check_verdict() if self._evidence.check else self._proof()

    def _proof(self) -> Verdict:
        now = self._changes()
        if not now:
            return Verdict(doubt="nothing was changed")
        after = [run for run in self._runs if self._code_of(run) == now]
        if not after:
            return Verdict(doubt="no command ran the code after the last edit")
        latest = {run.essence: run for run in after}
        for run in latest.values():
            before = self._runs_before(run)
            if run.failed and (run is after[-1] or (before and not before[-1].failed)):
                return Verdict(doubt=f"`{one_line(run.command)}` failed")
        # The likeliest reproduction comes first: one that also ran before the fix.
        runs = sorted(latest.values(), key=lambda run: not self._runs_before(run))
        verdicts = [self._judge(run) for run in runs if not run.failed]
        return next((verdict for verdict in verdicts if not verdict.doubt), verdicts[0])

    def _judge(self, run: Run) -> Verdict:
        name, before = f"`{one_line(run.command)}`", self._runs_before(run)
        if run.may_hide_failure:
            return Verdict(doubt=f"the exit code of {name} would hide a failure")
        if not before:
            return Verdict(doubt=f"{name} did not run before the fix")
        if run.instrumented:
            return Verdict(doubt=f"{name} has not run without the instrumentation")
        if not any(showed_fault(earlier, run) for earlier in before):
            return Verdict(doubt=f"{name} showed no fault that the fix removed")
        return Verdict(run.command)

    def _runs_before(self, run: Run) -> list[Run]:
        """Return its last run on each other version of the code, preferring uninstrumented ones."""
        same = [other for other in self._runs if other.essence == run.essence]
        versions: dict[frozenset[tuple[str, str]], Run] = {}
        for other in same:
            version = frozenset(self._code_of(other).items())
            if version not in versions or other.instrumented <= versions[version].instrumented:
                versions[version] = other
        del versions[frozenset(self._code_of(run).items())]
        return list(versions.values())

    def _code_of(self, run: Run) -> dict[str, str]:
        """Return the changes that it ran with, less scratch files that are gone by now."""
        return {
            path: digest
            for path, digest in run.changes.items()
            if self._originals.get(path) != ABSENT or (self._root / path).exists()
        }

    def _changes(self) -> dict[str, str]:
        """Return the changed files' digests. A new file with the marker is all instrumentation."""
        contents = {path: read_content(self._root / path) for path in self._originals}
        return {
            path: content.digest
            for path, content in contents.items()
            if content.digest != self._originals[path]
            and not (content.is_marked and self._originals[path] == ABSENT)
        }

    def _has_fix(self) -> bool:
        """Tell whether the code has changed. A marked file counts once a cause is confirmed."""
        changed = {*self._changes()}
        return bool(changed if self._has_verdict("confirmed") else changed - {*self._marked()})

    def _has_verdict(self, verdict: str) -> bool:
        return any(hypothesis["verdict"] == verdict for hypothesis in self.hypotheses)

    def _marked(self) -> list[str]:
        return marked_files(self._root, {*self._evidence.edited_files(), *self._originals})


def _goes_on(body: Body) -> bool:
    if not isinstance(body, Outcome):
        return True
    ending = "verified" if body.result.get("mode") == "debug" else "changed_files"
    return not body.result.get(ending)


class _Code(NamedTuple):
    # Of the lines that are neither blank nor marked, so that instrumentation does not change it.
    digest: str
    is_marked: bool = False


def marked_files(root: Path, paths: Iterable[str]) -> list[str]:
    """Return those of the files that hold instrumentation."""
    return sorted(path for path in paths if read_content(root / path).is_marked)


def read_content(path: Path) -> _Code:
    try:
        status = path.stat()
        if path.is_file() and status.st_size <= _LARGEST_READ:
            return _content_of(path.read_bytes())
    except OSError:
        return _Code(ABSENT)
    return _Code(f"{status.st_size}:{status.st_mtime_ns}")


def digest_before_turn(path: str, context: AgentContext) -> str:
    """Return the digest that a file had before this turn changed it."""
    env, log = context.turn.env, context.log
    file, batch = env.workspace.root / path, Batch.of_turn(log.session.database, log.turn)
    changes = batch.changes() if batch else []
    before = next((each.before for each in changes if each.path == os.fspath(file)), None)
    if before and before.kind == "absent":
        return ABSENT
    if before and before.kind == "file":
        with suppress(StorageError), closing(Store(env.profile)) as store:
            return _content_of(store.get(before.key, path)).digest
    # No checkpoint has a copy, so an edit that leaves a marker is taken for instrumentation.
    now = read_content(file)
    return now.digest if now.is_marked else "unknown"


def _content_of(data: bytes) -> _Code:
    decoded = decode_text(data)
    if decoded is None:
        return _Code(digest_of(data)[:16])
    code = [line for line in decoded.text.splitlines() if line.strip() and MARKER not in line]
    if not code and MARKER in decoded.text:
        # As the log that instrumentation wrote is.
        return _Code(ABSENT, is_marked=True)
    return _Code(digest_of("\n".join(code).encode(errors="replace"))[:16], MARKER in decoded.text)
