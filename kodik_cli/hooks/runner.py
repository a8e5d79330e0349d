"""A turn's hooks, and the running of those that an event matches."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal, NamedTuple

from pydantic import ValidationError

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import load_json
from kodik_cli.errors import KodikError
from kodik_cli.events import Emit, Notice
from kodik_cli.git import distrusting_variables
from kodik_cli.hooks.files import Hook, fingerprint, hooks_in_force
from kodik_cli.hooks.format import GUARD_EVENTS, Handler, Printed, Specific, faults, matches
from kodik_cli.processes.process import Process, Watchdog, command_environment, end_processes
from kodik_cli.processes.programs import system_program
from kodik_cli.profile.paths import IN_HOOK, HookSource
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.keys import redactor, secret_variables
from kodik_cli.text import fence, head, one_line, tail, valid_unicode
from kodik_cli.tools.context import Environment

# `updatedInput` may hold a whole file.
_MAX_BYTES = 10_000_000
# How long stderr may trail the exit, when a process that was left behind still holds it.
_TRAILING_SECONDS = 0.25

_BLOCKS = 2
_PLAIN_OUTPUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
Decision = Literal["allow", "ask", "block"]
_DECISIONS: dict[str | None, Decision] = {
    "approve": "allow",
    "allow": "allow",
    "ask": "ask",
    # Claude Code would pause the run until somebody decides.
    "defer": "ask",
    "deny": "block",
    "block": "block",
}

_SECONDS = 600
# How long kodik lingers for a hook that names no timeout, when the work itself is over.
_LINGER_SECONDS = 10
_AT_ONCE = 16
# Hooks that agree in these are one hook.
_SAME = {"command", "args", "in_background", "on_failure"}
_TEXT_BYTES = 10_000


class Ending(NamedTuple):
    # None: it ran out of time.
    exit_code: int | None
    stdout: str
    stderr: str


def _run_handler(
    handler: Handler,
    stdin: bytes,
    root: Path,
    environment: Mapping[str, str],
    seconds: float,
    cancel: CancelToken,
) -> Ending:
    """Run one hook. What it leaves running, such as a sound that is playing, runs on."""
    stdout, stderr = bytearray(), bytearray()
    with TemporaryFile() as given, closing(Watchdog(None)) as watchdog:
        given.write(stdin)
        given.seek(0)
        child = subprocess.Popen(
            _arguments(handler, root),
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=root,
            env=environment,
            start_new_session=True,
        )
        watchdog.watch(child.pid)
        process = Process(child, partial(_keep, stdout))
        reader = threading.Thread(target=_drain, args=(child.stderr, stderr), daemon=True)
        reader.start()
        try:
            process.wait(seconds, cancel)
        finally:
            if (exit_code := process.exit_code) is None:
                end_processes([process])
            watchdog.forget(child.pid)
    reader.join(_TRAILING_SECONDS)
    texts = (bytes(data).decode("utf-8-sig", "replace").strip() for data in (stdout, stderr))
    return Ending(exit_code, *texts)


def _arguments(handler: Handler, root: Path) -> list[str]:
    if handler.args is None:
        return [system_program("bash", "/bin/sh"), "-c", handler.command]
    words = (handler.command, *handler.args)
    return [word.replace("${CLAUDE_PROJECT_DIR}", str(root)) for word in words]


def _keep(kept: bytearray, data: bytes) -> None:
    kept += data[: _MAX_BYTES - len(kept)]


def _drain(pipe: IO[bytes], kept: bytearray) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 65536):
            _keep(kept, data)


class Answer(NamedTuple):
    hook: Hook
    decision: Decision | None = None
    reason: str = ""
    # For the model, and for the user.
    context: str = ""
    message: str = ""
    new_input: dict[str, Any] | None = None
    new_output: Any = None
    # Why the whole turn is to end.
    stop: str | None = None
    failed: bool = False


def answer_of(hook: Hook, ending: Ending, seconds: float) -> Answer:
    exit_code, stdout, stderr = ending
    if exit_code is None:
        return failure(hook, f"did not finish in {seconds:g} s")
    if exit_code not in (0, _BLOCKS):
        said = one_line(tail(stderr or stdout, 300), 300)
        return failure(hook, f"exited with code {exit_code}" + (f": {said}" if said else ""))
    try:
        answer = _read(hook, stdout)
    except ValueError as error:
        why = faults(error) if isinstance(error, ValidationError) else error
        answer = failure(hook, f"printed JSON that is not understood: {why}")
    if exit_code == _BLOCKS:
        printed = "" if answer.failed else answer.reason
        reason = stderr or printed or stdout or "It gave no reason."
        return Answer(hook, "block", reason, stop=answer.stop)
    return answer


def failure(hook: Hook, what: str) -> Answer:
    reason = f"{hook.label} {what.rstrip('.')}."
    blocks = hook.event in GUARD_EVENTS and hook.handler.on_failure != "continue"
    return Answer(hook, "block" if blocks else None, reason, failed=True)


def reasons(answers: Iterable[Answer], decision: Decision) -> str:
    """Return the reasons of the hooks that decided so, or nothing if none did."""
    chosen = (each.reason or "It gave no reason." for each in answers if each.decision == decision)
    return "\n".join(dict.fromkeys(chosen))


def _read(hook: Hook, stdout: str) -> Answer:
    # A line that a tool or a shell's start-up printed first must not hide a guard's verdict.
    verdict = re.search(
        r'^\{\s*"(?:hookSpecificOutput|decision|continue|reason)"', stdout, re.MULTILINE
    )
    is_plain_context = hook.event in _PLAIN_OUTPUT_IS_CONTEXT
    if not stdout.startswith("{") and not verdict:
        return Answer(hook, context=stdout if is_plain_context else "")
    start = verdict.start() if verdict and not stdout.startswith("{") else 0
    printed = Printed.model_validate(load_json(stdout[start:], strict=False))
    specific = printed.hook_specific_output or Specific()
    # In this place Claude Code grants nothing for "allow".
    decision = None if printed.decision == "allow" else _DECISIONS.get(printed.decision)
    reason = printed.reason
    new_input, goes_on = specific.updated_input, printed.goes_on
    if specific.permission_decision and decision != "block":
        decision = _DECISIONS[specific.permission_decision]
        reason = specific.permission_decision_reason or reason
    if (permission := specific.decision) and decision != "block":
        decision, reason = _DECISIONS[permission.behavior], permission.message or reason
        new_input = permission.updated_input
        goes_on &= not (permission.interrupt and decision == "block")
    return Answer(
        hook,
        decision,
        reason or "",
        context=specific.additional_context or "",
        message=printed.system_message or "",
        new_input=new_input,
        new_output=specific.updated_tool_output or specific.updated_mcp_output,
        stop=None if goes_on else printed.stop_reason or reason or "It gave no reason.",
    )


class HookError(KodikError):
    """A hook refused the message, or ended the turn."""

    code = "hook"


class Hooks:
    """Runs the hooks of one turn, and of its sub-agents."""

    def __init__(self, hooks: Sequence[Hook], env: Environment, root: Path) -> None:
        """Take the hooks of `root`, the trusted workspace, of which the turn's may be a copy."""
        self.env = env
        self.redact = redactor(env.settings)
        self._hooks = hooks
        self._root = root
        self._stop: str | None = None
        self._warned: set[str] = set()
        self._background: list[tuple[Hook, threading.Thread, CancelToken]] = []

    def rewrite_paths(self, move: Callable[[Any], Any]) -> None:
        """Have the hooks that name the workspace's own path guard and change its copy."""

        def moved(hook: Hook) -> Hook:
            words = hook.handler.model_dump(include={"command", "args", "condition"})
            handler = hook.handler.model_copy(update=move(words))
            return hook._replace(handler=handler)

        self._hooks = list(map(moved, self._hooks))

    def has(self, event: str) -> bool:
        return any(hook.event == event for hook in self._hooks)

    def matching(self, event: str, name: str | None, aliases: tuple[str, ...] = ()) -> list[Hook]:
        """Return the event's hooks for `name`. With no `name`, matchers play no part."""
        return [
            hook
            for hook in self._hooks
            if hook.event == event and (name is None or matches(hook.matcher, name, aliases))
        ]

    def run(
        self,
        hooks: Iterable[Hook],
        fields: Callable[[], dict[str, Any]],
        cancel: CancelToken,
        emit: Emit,
    ) -> list[Answer]:
        """Run the hooks all at once. A command that several files name runs once."""
        by_command = {hook.handler.model_dump_json(include=_SAME): hook for hook in hooks}
        distinct = list(by_command.values())
        if not distinct:
            return []
        given = {"cwd": str(self.env.workspace.root), "hook_event_name": distinct[0].event}
        stdin = valid_unicode(json.dumps(given | fields(), ensure_ascii=False) + "\n").encode()
        waited = [hook for hook in distinct if not hook.handler.in_background]
        for hook in distinct:
            if hook.handler.status_message:
                emit(Notice(self.clean(hook.handler.status_message)))
            if hook.handler.in_background:
                self._start(hook, stdin, emit)
        with ThreadPoolExecutor(_AT_ONCE) as pool, cancel.child() as own:
            try:
                answers = list(pool.map(lambda hook: self._run(hook, stdin, own), waited))
            finally:
                # A signal reaches only this thread, and the pool would wait for the others.
                own.cancel("stop")
        for answer in answers:
            self._report(answer, emit)
            if answer.stop and answer.hook.event not in ("Stop", "SubagentStop"):
                self._stop = f"{answer.hook.label} ended the turn: {self.clean(answer.stop)}"
        return answers

    def check(self) -> None:
        if self._stop:
            raise HookError(self._stop)

    def clean(self, text: str) -> str:
        text = self.redact(valid_unicode(text))
        kept = head(text, _TEXT_BYTES)
        return kept if kept == text else f"{kept}\n[The hook's output was cut here.]"

    def quoted(self, lead: str, text: str) -> str:
        """Fence a hook's text for the model, since it may pass on outside text."""
        return f"{lead}\n{fence(self.clean(text))}"

    def contexts(self, answers: Iterable[Answer]) -> list[str]:
        said = dict.fromkeys((each.hook.event, each.context) for each in answers if each.context)
        return [self.quoted(f"The user's {event} hook adds:", text) for event, text in said]

    def finish(self, cancel: CancelToken, emit: Emit) -> None:
        """Give the hooks in the background a last while, and then end them."""
        deadline = time.monotonic() + _LINGER_SECONDS
        while self._background:
            hook, thread, own = self._background.pop()
            with cancel.on_cancel(lambda own=own: own.cancel("stop")):  # type: ignore[misc]
                thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                emit(Notice(f"{hook.label} outlasted the turn, and was ended.", "warning"))
                own.cancel("stop")
                thread.join()

    def _start(self, hook: Hook, stdin: bytes, emit: Emit) -> None:
        def run() -> None:
            with suppress(Cancelled):
                self._report(self._run(hook, stdin, own), emit)

        own, thread = CancelToken(), threading.Thread(target=run, daemon=True)
        self._background.append((hook, thread, own))
        thread.start()

    def _run(self, hook: Hook, stdin: bytes, cancel: CancelToken) -> Answer:
        cancel.check()
        usual = _LINGER_SECONDS if hook.event == "SessionEnd" else _SECONDS
        seconds, root = hook.handler.timeout or usual, self.env.workspace.root
        try:
            if script := self._untrusted_script(hook):
                hint = "Read it, then run `kodik config trust`"
                return failure(hook, f"did not run: {script} is not trusted as it is now. {hint}")
            ending = _run_handler(hook.handler, stdin, root, self._environment(), seconds, cancel)
        except OSError as error:
            return failure(hook, f"could not start: {error.strerror}")
        return answer_of(hook, ending, seconds)

    def _untrusted_script(self, hook: Hook) -> Path | None:
        trust = Trust(self.env.profile, self._root)
        for script in hook.scripts:
            for root in {self._root, self.env.workspace.root}:
                text = fingerprint(root, script)
                if text is not None and not trust.covers(self._root / script, text):
                    return script
        return None

    def _environment(self) -> dict[str, str]:
        environment = command_environment(secret_variables(self.env.settings))
        # It belongs to the Claude Code that started kodik, if one did.
        environment.pop("CLAUDE_ENV_FILE", None)
        if origin := self.env.profile.origin:
            environment |= distrusting_variables(self.env.workspace.root, origin.reached_at)
        return environment | {
            "CLAUDE_PROJECT_DIR": str(self.env.workspace.root),
            IN_HOOK: "1",
            # Bytecode beside a script would run in place of the source that was trusted.
            "PYTHONPYCACHEPREFIX": str(self.env.profile.cache / "hook-bytecode"),
        }

    def _report(self, answer: Answer, emit: Emit) -> None:
        if answer.failed and answer.reason not in self._warned:
            self._warned.add(answer.reason)
            emit(Notice(self.clean(answer.reason), "warning"))
        if answer.message:
            emit(Notice(self.clean(answer.message), "warning"))


def load_hooks(
    sources: Sequence[HookSource],
    env: Environment,
    root: Path,
    trust: Trust,
    emit: Emit,
    *,
    project_context: bool,
) -> Hooks | None:
    hooks = hooks_in_force(sources, root, trust, emit)
    if not project_context:
        # One of the user's own may still run a script of the workspace.
        hooks = [hook for hook in hooks if not any(fingerprint(root, s) for s in hook.scripts)]
    return Hooks(hooks, env, root) if hooks else None
