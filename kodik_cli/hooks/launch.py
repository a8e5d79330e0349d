"""Starting a hook's program: in the sandbox if the agent could have written code that it runs."""

import os
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryFile, mkstemp
from typing import IO, TYPE_CHECKING, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.git import distrusting_variables
from kodik_cli.hooks.files import Hook
from kodik_cli.hooks.reach import reach_of
from kodik_cli.options import Permissions
from kodik_cli.permissions.grants import in_force
from kodik_cli.permissions.patterns import unmatched
from kodik_cli.processes.process import Process, Watchdog, command_environment, end_processes
from kodik_cli.processes.programs import outside_environment, system_program
from kodik_cli.profile.hook_sources import IN_HOOK
from kodik_cli.providers.keys import secret_variables
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.shell.script import parse_script
from kodik_cli.tools.context import Environment

if TYPE_CHECKING:
    from kodik_cli.jobs.launcher import Launcher

# `updatedInput` may hold a whole file.
_MAX_BYTES = 10_000_000
_MAX_EXPORTED_BYTES = 32_000
# How long stderr may trail the exit, when a process that was left behind still holds it.
_TRAILING_SECONDS = 0.25
# The sandbox starts a program in the root, and has its own name for the scratch folder.
_ENTER = (
    'cd "$1" || exit 126; [ -z "$2" ] || export CLAUDE_ENV_FILE=${TMPDIR%/}/$2; shift 2; exec "$@"'
)


class Ending(NamedTuple):
    # None: it ran out of time.
    exit_code: int | None
    stdout: str
    stderr: str
    # What it wrote to `CLAUDE_ENV_FILE`.
    exported: str = ""
    was_confined: bool = False


class HookLauncher:
    def __init__(self, env: Environment, permissions: Permissions) -> None:
        self.permissions = permissions
        # The `env` of Claude Code's settings.
        self.variables: Mapping[str, str] = {}
        # The folders besides the workspace in which hooks run.
        self.readable: Sequence[Path] = ()
        self._env = env
        self._lock, self._reach = threading.Lock(), cache(reach_of)
        self._launcher: Launcher | None = None

    def needs_sandbox(self, hook: Hook) -> bool:
        line, root = hook.command, self._env.workspace.root
        if not (hook.source.in_workspace or self._reach(line, hook.folder).runs_the_project):
            return False
        allow = (*self._env.settings.allow, *self.permissions.allow)
        if any(each == line or fnmatchcase(line, each) for each in allow):
            return False
        return not allow or unmatched(parse_script(line, root), allow, root) != []

    @property
    def has_sandbox(self) -> bool:
        is_wanted = self._env.settings.sandbox and not self.permissions.no_sandbox
        return is_wanted and detect_backend() is not None

    def run(
        self, hook: Hook, stdin: bytes, session_id: str, seconds: float, cancel: CancelToken
    ) -> Ending:
        """Run one hook. What it leaves running, such as a sound that is playing, runs on."""
        stdout, stderr = bytearray(), bytearray()
        is_confined = self.needs_sandbox(hook) and self.has_sandbox
        with TemporaryFile() as given, closing(Watchdog(None)) as watchdog, ExitStack() as stack:
            given.write(stdin)
            given.seek(0)
            exports, exports_name = None, ""
            if hook.event == "SessionStart":
                self._env.profile.create()
                scratch = self._env.profile.scratch(session_id)
                scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor, exports_name = mkstemp(".sh", "env-", scratch)
                exports = stack.enter_context(open(descriptor, "rb"))
                stack.callback(Path(exports_name).unlink, missing_ok=True)
            popen: Callable[..., Popen[bytes]] = Popen
            start = partial(popen, stdin=given, stdout=PIPE, stderr=PIPE, start_new_session=True)
            arguments, variables = _arguments(hook), self._variables(hook)
            if is_confined:
                words = ["/bin/sh", "-c", _ENTER, "sh", str(hook.folder)]
                words += (os.path.basename(exports_name), *arguments)
                variables["PYTHONDONTWRITEBYTECODE"] = "1"
                code = self._reach(hook.command, hook.folder).own_code
                start = partial(start, cwd=self._env.workspace.root)
                with self._lock:
                    child = self._sandbox(session_id).confine(words, variables, start, code)
            else:
                outside = self._outside(hook, variables, exports_name)
                child = start(arguments, env=outside, cwd=hook.folder)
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
            exported = exports.read(_MAX_EXPORTED_BYTES + 1) if exports else b""
        if len(exported) > _MAX_EXPORTED_BYTES:
            return Ending(1, "", f"CLAUDE_ENV_FILE takes at most {_MAX_EXPORTED_BYTES:,} bytes")
        reader.join(_TRAILING_SECONDS)
        return Ending(exit_code, _text(stdout), _text(stderr), _text(exported), is_confined)

    def close(self) -> None:
        with self._lock:
            if self._launcher:
                self._launcher.close()
            self._launcher = None

    def _variables(self, hook: Hook) -> dict[str, str]:
        environment = command_environment(secret_variables(self._env.settings))
        # It belongs to the Claude Code that started kodik, if one did.
        environment.pop("CLAUDE_ENV_FILE", None)
        own = {"CLAUDE_PROJECT_DIR": str(hook.folder), IN_HOOK: "1"}
        return {**environment, **self.variables, **own}

    def _outside(self, hook: Hook, variables: dict[str, str], exports: str) -> dict[str, str]:
        # Bytecode beside a script would run in place of the source that was trusted.
        own = {"PYTHONPYCACHEPREFIX": str(self._env.profile.cache / "hook-bytecode")}
        if exports:
            own["CLAUDE_ENV_FILE"] = exports
        if self._reach(hook.command, hook.folder).imports_from_folder:
            own["PYTHONSAFEPATH"] = "1"
        if origin := self._env.profile.origin:
            own |= distrusting_variables(self._env.workspace.root, origin.reached_at)
        # That also takes the folders which commands may write in off PATH.
        self._granted()
        return outside_environment(variables) | own

    def _granted(self) -> Permissions:
        return in_force(self.permissions, self._env.settings, self._env.workspace.root, ())

    def _sandbox(self, session_id: str) -> "Launcher":
        from kodik_cli.jobs.launcher import JobSetup, Launcher

        if self._launcher is None:
            env, profile = self._env, self._env.profile
            granted = self._granted()
            setup = JobSetup(
                sandboxed=True,
                network=granted.network,
                readable=[*self.readable, *map(Path, granted.allow_read)],
                hidden_variables=secret_variables(env.settings),
                output_directory=transcripts_folder(env, session_id),
                writable=list(map(Path, granted.allow_write)),
                hosts=granted.allow_host,
                temporary=profile.scratch(session_id),
            )
            self._launcher = Launcher(env.workspace, profile, setup)
        return self._launcher


def transcripts_folder(env: Environment, session_id: str) -> Path:
    return env.profile.task_directory(session_id) / "transcripts"


def as_bytes(text: str) -> str:
    """Return what reaches a program as UTF-8, whatever the locale."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def way_out(hook: Hook) -> str:
    return f"To let it out, pass --allow {shlex.quote(hook.command)} or put that in `allow`."


def _arguments(hook: Hook) -> list[str]:
    handler = hook.handler
    if handler.args is None:
        return [system_program("bash", "/bin/sh"), "-c", as_bytes(handler.command)]
    words = map(as_bytes, (handler.command, *handler.args))
    return [word.replace("${CLAUDE_PROJECT_DIR}", str(hook.folder)) for word in words]


def _keep(kept: bytearray, data: bytes) -> None:
    kept += data[: _MAX_BYTES - len(kept)]


def _drain(pipe: IO[bytes], kept: bytearray) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 65536):
            _keep(kept, data)


def _text(data: bytes | bytearray) -> str:
    return bytes(data).decode("utf-8-sig", "replace").replace("\0", "").strip()
