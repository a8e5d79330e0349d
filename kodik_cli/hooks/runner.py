"""A turn's hooks, and the running of those that an event matches."""

import json
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import product
from pathlib import Path
from string import Template
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import load_json
from kodik_cli.errors import KodikError, ToolError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.hooks.files import Hook, HookFile, fingerprint, read_file
from kodik_cli.hooks.format import GUARD_EVENTS, Printed, Specific, faults, matches
from kodik_cli.hooks.launch import Ending, HookLauncher, as_bytes, way_out
from kodik_cli.options import Permissions, TurnOptions
from kodik_cli.ports import CallInfo, Effects
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.hook_sources import HookSource
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.keys import redactor, secret_variables
from kodik_cli.sessions.store import new_id
from kodik_cli.text import counted, fence, head, one_line, tail, valid_unicode
from kodik_cli.tools.context import Environment
from kodik_cli.tools.gate import Gate

_BLOCKS = 2
_NOTHING_TO_BLOCK = ("SessionStart", "SubagentStart", "PostCompact", "SessionEnd")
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
    exported: str = ""


def answer_of(hook: Hook, ending: Ending, seconds: float) -> Answer:
    exit_code, stdout, stderr, exported, was_confined = ending
    if exit_code is None:
        return failure(hook, f"did not finish in {seconds:g} s")
    # So ends `grep -q X && exit 2`, or the same with `jq -e`, when it finds nothing.
    if exit_code == 1 and not stderr and stdout in ("", "false", "null"):
        return Answer(hook, exported=exported)
    if exit_code not in (0, _BLOCKS):
        said = one_line(tail(stderr or stdout, 300), 300).rstrip(".")
        what = f"exited with code {exit_code}" + (f": {said}" if said else "")
        where = f". It ran in the sandbox. {way_out(hook)}" if was_confined else ""
        return failure(hook, what + where)
    try:
        answer = _read(hook, stdout)
    except ValueError as error:
        why = faults(error) if isinstance(error, ValidationError) else error
        answer = failure(hook, f"printed JSON that is not understood: {why}")
    if exit_code == _BLOCKS:
        printed = "" if answer.failed else answer.reason
        reason = stderr or printed or stdout or "It gave no reason."
        return Answer(hook, "block", reason, stop=answer.stop)
    return answer._replace(exported=exported)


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
    verdict = re.search(r'(?m)\A\{|^\{\s*"(?:hookSpecificOutput|decision|continue|reason)"', stdout)
    if not verdict:
        return Answer(hook, context=stdout if hook.event in _PLAIN_OUTPUT_IS_CONTEXT else "")
    printed = Printed.model_validate(load_json(stdout[verdict.start() :], strict=False))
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

    def __init__(
        self, files: Sequence[HookFile], env: Environment, root: Path, permissions: Permissions
    ) -> None:
        """Take the hooks of `root`, the trusted workspace, of which the turn's may be a copy."""
        self.env = env
        self.redact = redactor(env.settings)
        self.launcher = HookLauncher(env, permissions)
        # Who asks before a hook runs with no sandbox, once the turn has begun.
        self.gate: Gate | None = None
        # What the user hears once in a session.
        self.passed_over = [text for file in files for text in file.passed_over]
        self._hooks = [hook for file in files for hook in file.hooks]
        self._root = root
        self._stops: list[str] = []
        self._warned: set[str] = set()
        self._approved: set[str] = set()
        self._background: list[tuple[Hook, threading.Thread, CancelToken]] = []
        self.launcher.readable = list({hook.folder for hook in self._hooks} - {root})
        self.launcher.variables = _variables(files, env)

    def with_more(self, file: HookFile) -> "Hooks":
        """Return these with a sub-agent's own. All else is shared."""
        more = copy(self)
        more._hooks = [*self._hooks, *file.hooks]
        return more

    def export(self, exported: str) -> None:
        """Give the turn's commands the settings' variables, and what SessionStart exported."""
        variables = self.launcher.variables.items()
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables]
        self.env.workspace.exports = "\n".join([*lines, as_bytes(exported)]).strip()

    def rewrite_paths(self, move: Callable[[Any], Any]) -> None:
        """Have the hooks that name the workspace's own path guard and change its copy."""
        for index, hook in enumerate(self._hooks):
            words = move(hook.handler.model_dump(include={"command", "args", "condition"}))
            self._hooks[index] = hook._replace(handler=hook.handler.model_copy(update=words))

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
        by_command = {(h.folder, h.handler.model_dump_json(include=_SAME)): h for h in hooks}
        distinct = list(by_command.values())
        if not distinct:
            return []
        given = {"cwd": str(self.env.workspace.root), "hook_event_name": distinct[0].event}
        given |= fields()
        stdin = valid_unicode(json.dumps(given, ensure_ascii=False) + "\n").encode()
        run = partial(self._run, stdin=stdin, session_id=given["session_id"])
        answers = list(filter(None, map(self._refusal, distinct)))
        distinct = [hook for hook in distinct if all(hook is not each.hook for each in answers)]
        waited = [hook for hook in distinct if not hook.handler.in_background]
        for hook in distinct:
            if hook.handler.status_message:
                emit(Notice(self.clean(hook.handler.status_message)))
            if hook.handler.in_background:
                self._start(hook, run, emit)
        with ThreadPoolExecutor(_AT_ONCE) as pool, cancel.child() as own:
            try:
                answers += pool.map(lambda hook: run(hook, own), waited)
            finally:
                # A signal reaches only this thread, and the pool would wait for the others.
                own.cancel("stop")
        for answer in answers:
            self._report(answer, emit)
            event, label = answer.hook.event, answer.hook.label
            if answer.decision == "block" and event in _NOTHING_TO_BLOCK:
                emit(Notice(f"{label} says: {self.clean(answer.reason)}", "warning"))
            if answer.stop and event not in ("Stop", "SubagentStop"):
                self._stops.append(f"{label} ended the turn: {self.clean(answer.stop)}")
        return answers

    def check(self) -> None:
        if self._stops:
            raise HookError(self._stops[-1])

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
        self.launcher.close()
        self.gate = None

    def _start(self, hook: Hook, run: Callable[[Hook, CancelToken], Answer], emit: Emit) -> None:
        def work() -> None:
            with suppress(Cancelled):
                self._report(run(hook, own), emit)

        own, thread = CancelToken(), threading.Thread(target=work, daemon=True)
        self._background.append((hook, thread, own))
        thread.start()

    def _refusal(self, hook: Hook) -> Answer | None:
        """Where there is no sandbox for a hook that needs one, it asks as a command would."""
        launcher = self.launcher
        if launcher.permissions.yes or hook.command in self._approved:
            return None
        if not launcher.needs_sandbox(hook) or launcher.has_sandbox:
            return None
        refusal = failure(hook, f"did not run, since no sandbox holds it. {way_out(hook)}")
        if self.gate is None:
            # Or no message could ever be sent.
            return refusal._replace(decision=None)
        call = CallInfo(new_id(), "hook", "command", f"Run the {hook.event} hook")
        try:
            self.gate.authorize(call, Effects(command=hook.command, unsandboxed=True), str)
        except ToolError:
            return refusal
        self._approved.add(hook.command)
        return None

    def _run(self, hook: Hook, cancel: CancelToken, stdin: bytes, session_id: str) -> Answer:
        cancel.check()
        usual = _LINGER_SECONDS if hook.event == "SessionEnd" else _SECONDS
        seconds, folder = hook.handler.timeout or usual, hook.folder
        if folder.is_relative_to(self._root):
            folder = self.env.workspace.root / folder.relative_to(self._root)
        trust = Trust(self.env.profile, self._root)
        try:
            for script, place in product(hook.scripts, {hook.folder, folder}):
                text = fingerprint(place, script)
                if text is not None and not trust.covers(hook.folder / script, text):
                    why = f"did not run: {script} is not trusted as it is now"
                    return failure(hook, f"{why}. Read it, then run `kodik config trust`")
            placed = hook._replace(folder=folder)
            ending = self.launcher.run(placed, stdin, session_id, seconds, cancel)
        except (OSError, ToolError) as error:
            return failure(hook, f"could not start: {getattr(error, 'strerror', error)}")
        return answer_of(hook, ending, seconds)

    def _report(self, answer: Answer, emit: Emit) -> None:
        if answer.failed and answer.reason not in self._warned:
            self._warned.add(answer.reason)
            emit(Notice(self.clean(answer.reason), "warning"))
        if answer.message:
            emit(Notice(self.clean(answer.message), "warning"))


def _variables(files: Iterable[HookFile], env: Environment) -> dict[str, str]:
    """Return the files' `env`, less the providers' keys. A PATH may extend the present one."""
    known = {**os.environ, "CLAUDE_PROJECT_DIR": str(env.workspace.root)}
    return {
        name: as_bytes(Template(value).safe_substitute(known) if name.endswith("PATH") else value)
        for file in files
        for name, value in file.variables.items()
        if name not in secret_variables(env.settings)
    }


def exports_file(profile: Profile, root: Path) -> Path:
    """Return where the latest session's exports are kept for its attempts, which run apart."""
    return profile.root / "exports" / digest_of(os.fsencode(root))


def load_hooks(
    sources: Sequence[HookSource],
    env: Environment,
    root: Path,
    options: TurnOptions,
    trust: Trust,
    emit: Emit,
) -> Hooks:
    """Take the hooks of the files that are sound, trusted and switched on."""
    files = []
    for source in sources:
        try:
            file = read_file(source)
        except UsageError as error:
            emit(Notice(f"{error} Its hooks are left out.", "warning"))
            continue
        powers = {
            counted(len(file.hooks), "hook"): file.hooks,
            "env": file.variables,
            "disableAllHooks": file.switches_off,
        }
        what = ", ".join(filter(powers.get, powers))
        if not (source.in_workspace and what) or trust.admits(source.path, file.text, what):
            files.append(file)
    for index, file in enumerate(files):
        if file.is_off(files):
            files[index] = file._replace(hooks=[], passed_over=[])
            continue
        for problem in file.problems:
            emit(Notice(problem, "warning"))
        if not options.project_context:
            # One of the user's own may still run a script of the workspace.
            own = [h for h in file.hooks if not any(fingerprint(root, s) for s in h.scripts)]
            files[index] = file._replace(hooks=own)
    hooks, exported = Hooks(files, env, root, options.permissions), ""
    if env.profile.origin and hooks.has("SessionStart"):
        with suppress(FileNotFoundError):
            exported = exports_file(env.profile, root).read_text("utf-8")
    hooks.export(exported)
    return hooks
