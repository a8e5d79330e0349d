"""Debug mode's rules. They hold over an investigation, which may take several turns.

One ends when its fix is verified, or when a turn in another mode changes files.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.agent.checking import Evidence
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.reproduction import OldCode
from kodik_cli.agent.result import TurnResult, Verdict, receipt_of
from kodik_cli.agent.supervisor import Faults, MainSupervisor, with_remark
from kodik_cli.encoding import decode_text
from kodik_cli.events import Notice
from kodik_cli.messages import Reply, ToolCall, ToolOutput
from kodik_cli.ports import Traits
from kodik_cli.profile.blobs import digest_of
from kodik_cli.proof.results import Judgement
from kodik_cli.sessions.records import CallResult, Outcome, Record
from kodik_cli.shell.exit_status import essence, hides_failure
from kodik_cli.text import fence, one_line, tail

_NO_PROOF = (
    "A command must fail because of the fault and succeed once it is fixed, with no pipe after it "
    "and with any build step in it. If none has failed, undo the fix, write a test that fails, and "
    "fix it again. If only the user can reproduce the fault, say that the fix is unverified. "
    "Then give your whole answer again."
)
MARKER = "KODIK-DEBUG"
ABSENT = "absent"
_LARGEST_READ = 10_000_000
_TOLD_BYTES = 2000


class Run(NamedTuple):
    command: str
    essence: tuple[str, ...]
    exit_code: int
    # The files that differed from the investigation's start, with their digests.
    changes: dict[str, str]

    def leads_to(self, later: "Run") -> bool:
        """Tell whether this may have failed, and the later one repeats it, with a build or not."""
        may_have_failed = self.exit_code or hides_failure(self.command)
        return bool(may_have_failed) and set(self.essence) <= set(later.essence)


class _Proof(NamedTuple):
    command: str
    # The digests of the changed files when it was judged.
    code: dict[str, str]
    # The new files that were there on both sides, and that may be removed afterwards.
    scratch: set[str]
    judgement: Judgement


class Investigation(MainSupervisor):
    def __init__(self, context: AgentContext, evidence: Evidence, has_person: bool) -> None:
        super().__init__(context, evidence, has_person)
        self._hypotheses: list[dict[str, Any]] = []
        self._root = context.turn.env.workspace.root
        # The digest that each edited file had when the investigation began.
        self._originals: dict[str, str] = {}
        self._runs: list[Run] = []
        self._proofs: list[_Proof] = []
        self._doubts_told: set[str] = set()
        self._has_edited = False
        newest_first = (record for record in self._log.records[::-1] if record.origin != "imported")
        records = list(takewhile(_goes_on, newest_first))[::-1]
        for record in records:
            if isinstance(record.body, CallResult):
                self._absorb(record.body.output)
        self._old = OldCode(context, [*dict.fromkeys(record.turn for record in records)])
        self._unjudged = len(self._runs)
        # An answer was accepted with things as they are, so only new work is judged again.
        self._is_at_rest = self.last.get("mode") == "debug" and self.last.get("status") == "done"

    def veto(self, call: ToolCall, traits: Traits) -> str | None:
        if reason := super().veto(call, traits):
            return reason
        if traits.kind != "read":
            self._old.expect_changes()
        if traits.kind == "edit":
            # It may mend a script that is no part of the code, such as one in /tmp.
            self._proofs = [each for each in self._proofs if each.judgement.reason != "unproven"]
        if "user" in traits.needs and self._turn.env.profile.origin and self._marked():
            return (
                "You work in a copy, so the user's files do not have your instrumentation. "
                "Reproduce the fault yourself, or remove the instrumentation before you ask."
            )
        return None

    def _with_edits(self, result: CallResult, edited: set[str]) -> CallResult:
        """Return the result, with what later turns need to know of the code at this point."""
        data = result.output.data
        has_run = data.exit_code is not None
        new = {path: self._digest_before(path) for path in edited - {*self._originals}}
        if has_run and essence(data.command):
            # A file that a run of the program creates is its output.
            new = {path: digest for path, digest in new.items() if digest != ABSENT}
        self._originals |= new
        data = replace(data, originals=new or None)
        if has_run:
            data = replace(data, changes=self._changes() or None)
        output = replace(result.output, data=data)
        self._absorb(output)
        self._is_at_rest &= not (edited or has_run)
        result = replace(result, output=output)
        if edited and not (self._has_edited or self._hypotheses):
            result = with_remark(result, "No hypotheses are recorded yet: call record_hypotheses.")
        self._has_edited |= bool(edited)
        return result

    def answer_after_calls(self, reply: Reply) -> str | None:
        """Judge a reproduction as soon as it succeeds, while its scripts and servers are there."""
        new, self._unjudged = self._runs[self._unjudged :], len(self._runs)
        is_instrumented = any(self._originals.get(path) != ABSENT for path in self._marked())
        check = essence(self._evidence.check or "")
        for run in () if is_instrumented else new:
            if run.essence != check and self._verdict().doubt and self._is_reproduction(run):
                self._judge(run)
        return super().answer_after_calls(reply)

    def _faults(self, answer: str) -> Faults:
        gaps, advice = list(self._gaps()), "See to that."
        if self._marked() and not self._has_fix() and not self._turn.env.profile.origin:
            advice = "See to that, or, if you need the user to reproduce, call ask_questions."
        if gaps:
            yield "debug", f"{' '.join(gaps)}\n{advice} Then give your whole answer again."
        yield from super()._faults(answer)
        checked = self._evidence.checked
        if self._marked() or not self._needs_proof() or (checked and not checked.passed):
            return
        for run in self._candidates():
            if self._verdict().doubt:
                self._judge(run)
        doubt, proof = self._verdict().doubt, self._deciding_proof()
        # Said once, since there may be no command that reproduces the fault.
        if doubt and doubt not in self._doubts_told:
            self._doubts_told.add(doubt)
            output = f"{fence(tail(proof.judgement.output, _TOLD_BYTES))}\n" if proof else ""
            yield "proof", f"The fix is unverified: {doubt}.\n{output}{_NO_PROOF}"

    def conclude(self, result: TurnResult) -> None:
        """Put the verdict into the turn's result, and name what is left undone."""
        verdict, emit, marked = self._verdict(), self._emit, self._marked()
        result.hypotheses = self._log.state.hypotheses
        result.set_verdict(verdict)
        if (proof := self._deciding_proof()) and not self._evidence.check:
            unchanged = result.receipt.protected_unchanged if result.receipt else None
            work = proof.judgement
            result.receipt = receipt_of(proof.command, work.failed_before, work, unchanged)
        if not (result.questions or result.error):
            for gap in self._gaps():
                emit(Notice(gap, "warning"))
            if marked or (verdict.doubt and self._needs_proof()):
                result.set_status("unverified")
        elif marked:
            emit(Notice(f"{MARKER} lines stay in {', '.join(marked)} for the next turn."))
        # What comes before a question and before any verdict is a test that reproduces the fault.
        is_early = result.questions and not self._has_verdict("confirmed")
        if verdict.doubt and self._needs_proof() and not is_early:
            emit(Notice(f"The fix is unverified: {verdict.doubt}.", "warning"))

    def close(self) -> None:
        self._old.close()

    def _absorb(self, output: ToolOutput) -> None:
        data = output.data
        self._originals |= data.originals or {}
        if data.hypotheses is not None:
            self._hypotheses = data.hypotheses
        if data.exit_code is not None and (steps := essence(data.command)):
            self._runs.append(Run(data.command, steps, data.exit_code, data.changes or {}))

    def _gaps(self) -> Iterator[str]:
        if marked := self._marked():
            yield f"{MARKER} instrumentation remains in {', '.join(marked)}."
        if self._has_verdict("open"):
            yield "A hypothesis is still open."
        if not (self._hypotheses or self._is_at_rest):
            yield "No hypothesis is recorded."
        elif self._needs_proof() and not self._has_verdict("confirmed"):
            yield "The code was changed, but no hypothesis is confirmed."

    def _verdict(self) -> Verdict:
        """Say what has been proved so far. This runs nothing."""
        checked = self._evidence.checked
        if self._marked():
            return Verdict(doubt="instrumentation remains")
        # A check that passed before the work shows no fault, so it cannot verify a fix alone.
        if self._evidence.check and not (checked and checked.passed and not checked.failed_before):
            return self._evidence.check_verdict()
        if not self._changes():
            return Verdict(doubt="nothing was changed")
        if failing := self._failing():
            return Verdict(doubt=f"`{one_line(failing.command)}` failed")
        if proof := self._deciding_proof():
            passed = proof.judgement.passed
            return Verdict(proof.command) if passed else Verdict(doubt=proof.judgement.problem)
        last = next((run for run in self._runs[::-1] if run.changes == self._changes()), None)
        if last is None:
            return Verdict(doubt="no command ran the code after the last edit")
        name = f"`{one_line(last.command)}`"
        if hides_failure(last.command):
            return Verdict(doubt=f"the exit code of {name} would hide a failure")
        return Verdict(doubt=f"{name} did not fail before the fix")

    def _failing(self) -> Run | None:
        """Return a run that failed on the present code, if it was the last or had passed before."""
        now = self._changes()
        latest = {run.essence: run for run in self._runs if run.changes == now}
        passed = {run.essence for run in self._runs if not run.exit_code}
        failed = (run for run in latest.values() if run.exit_code)
        return next((run for run in failed if run is self._runs[-1] or run.essence in passed), None)

    def _candidates(self) -> Iterator[Run]:
        latest = {run.essence: run for run in self._runs if self._is_reproduction(run)}
        yield from reversed(latest.values())
        # It passed when the turn began, but a new test in it may fail on the old code.
        if check := self._evidence.check:
            yield Run(check, essence(check), 0, {})

    def _is_reproduction(self, run: Run) -> bool:
        return not (run.exit_code or hides_failure(run.command)) and bool(self._first_failure(run))

    def _first_failure(self, run: Run) -> Run | None:
        earlier = takewhile(lambda other: other is not run, self._runs)
        return next((other for other in earlier if other.leads_to(run)), None)

    def _judge(self, run: Run) -> None:
        """Judge the fix by this command, unless that is done: luck is no proof."""
        first = self._first_failure(run) or run
        # A script that was written to show the fault has to run on the old code too.
        scratch = {path for path in first.changes if self._originals.get(path) == ABSENT}
        fix = self._changes().keys() - scratch
        known = (essence(proof.command) for proof in self._proofs_of_now())
        if self._changes() and run.essence not in known:
            judgement = self._old.judge(run.command, fix, first.exit_code)
            self._proofs.append(_Proof(run.command, self._changes(), scratch, judgement))

    def _proofs_of_now(self) -> Iterator[_Proof]:
        now = self._changes()
        for proof in self._proofs:
            removed = proof.scratch - now.keys()
            if now == {path: digest for path, digest in proof.code.items() if path not in removed}:
                yield proof

    def _deciding_proof(self) -> _Proof | None:
        """Return one that passed, or else the first."""
        return min(self._proofs_of_now(), key=lambda each: not each.judgement.passed, default=None)

    def _needs_proof(self) -> bool:
        return not self._is_at_rest and self._has_fix()

    def _digest_before(self, path: str) -> str:
        state = self._old.state(path)
        if state.kind == "file":
            return _content_of(self._old.content(state, path)).digest
        if state.kind == "absent":
            return ABSENT
        # There is no copy, so an edit that leaves a marker is taken for instrumentation.
        now = read_content(self._root / path)
        return now.digest if now.is_marked else "unknown"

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
        return any(hypothesis["verdict"] == verdict for hypothesis in self._hypotheses)

    def _marked(self) -> list[str]:
        return marked_files(self._root, {*self._evidence.edited_files(), *self._originals})


def _goes_on(record: Record) -> bool:
    if not isinstance(body := record.body, Outcome):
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


def _content_of(data: bytes) -> _Code:
    decoded = decode_text(data)
    if decoded is None:
        return _Code(digest_of(data)[:16])
    code = [line for line in decoded.text.splitlines() if line.strip() and MARKER not in line]
    if not code and MARKER in decoded.text:
        # As the log that instrumentation wrote is.
        return _Code(ABSENT, is_marked=True)
    return _Code(digest_of("\n".join(code).encode(errors="replace"))[:16], MARKER in decoded.text)
