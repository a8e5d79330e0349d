import platform
import shutil
import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from kodik_cli import __version__
from kodik_cli.batches.standing import report_of
from kodik_cli.batches.store import Batch
from kodik_cli.checkpoints.cleanup import describe_store
from kodik_cli.commands.base import Command, option, verb
from kodik_cli.errors import KodikError, StorageError, explain
from kodik_cli.events import Event, Notice, ignore
from kodik_cli.isolation.copier import describe_attempts
from kodik_cli.jobs.kept import running_kept
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.local import store
from kodik_cli.providers.select import NoModelError, connect
from kodik_cli.runtime.setup_files import SetupFile, setup_files, text_files
from kodik_cli.sandbox import choice as sandbox
from kodik_cli.text import some_of
from kodik_cli.tools.lints import describe_linters

_TRIES = option("--self-test", "Try each of kodik's promises in a scratch folder, with no model.")
# Whether all is well, and what was found.
Finding = tuple[bool, str]
_WITHOUT = {
    "git": "completion does not know which files changed lately",
    "rg": "searches use the slower built-in engine",
    "tmux": "there are no panes to mention; recorded terminals still work",
}


class DoctorCommand(Command):
    @verb(
        "kodik doctor",
        "kodik doctor --self-test",
        "kodik doctor --json | jq '.checks[] | select(.status != \"ok\")'",
    )
    def __call__(self, self_test: bool = _TRIES) -> int:
        """Check the installation and say what is missing.

        The exit code is 1 when something is broken. What is only missing is a warning.
        """
        versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
        checks = [{"name": "kodik", "status": "ok", "detail": f"{__version__}, {versions}"}]
        if self_test:
            from kodik_cli.commands.self_test import PROMISES, in_scratch_folder

            checks.append({"name": "system", "status": "ok", "detail": platform.platform()})
            checks.append(_check("sandbox", sandbox.describe))
            checks += (_check(n, partial(in_scratch_folder, each)) for n, each in PROMISES.items())
        else:
            checks += (_check(name, probe) for name, probe in self._installation().items())
            checks += self._files()
        ok = all(check["status"] != "broken" for check in checks)
        rows = ([check["name"], check["status"], check["detail"]] for check in checks)
        header = ("check", "status", "detail")
        self.output.table({"ok": ok, "checks": checks}, header, rows, multiline=True)
        return int(not ok)

    def _installation(self) -> dict[str, Callable[[], Finding]]:
        return {
            "profile": self._profile,
            "checkpoints": lambda: describe_store(self.database, self.profile),
            "workspace": self._workspace,
            "settings": self._settings,
            "model": self._model,
            "embedded": self._embedded,
            "search": self._search,
            "sandbox": sandbox.describe,
            "attempts": lambda: describe_attempts(self.profile, self.root),
            "batches": self._batches,
            "kept": self._kept,
            "linters": lambda: describe_linters(self.root, self.settings.lint_command),
            "editors": self._editors,
            **{program: partial(self._program, program) for program in _WITHOUT},
        }

    def _files(self) -> list[dict[str, str]]:
        """Return a check for each file but the settings, whose own check tells of any failure."""
        try:
            files, others = setup_files(self.profile, self.root), self.settings.other_agents
            files += text_files(self.profile, self.workspace, other_agents=others)
        except (KodikError, OSError):
            return []
        trust = Trust(self.profile, self.root)
        return [_file_check(file, trust) for file in files if file.kind != "settings"]

    def _profile(self) -> Finding:
        verdict = self.database.query("PRAGMA quick_check(1)")[0][0]
        if verdict != "ok":
            raise StorageError(f"{self.profile.database_file} is damaged: {verdict}")
        if self.profile.root.stat().st_mode & 0o077:
            return False, f"Other users can look into {self.profile.root}. Run chmod 700 on it."
        return True, f"{self.profile.root}, format {self.database.version}"

    def _workspace(self) -> Finding:
        problems = self.workspace.deny_list.problems
        return not problems, " ".join((str(self.root), *problems))

    def _settings(self) -> Finding:
        events: list[Event] = []
        self.settings = load_settings(self.profile, self.root, events.append)
        warnings = [event.text for event in events if isinstance(event, Notice)]
        return not warnings, " ".join(warnings) or str(self.profile.config_file)

    def _model(self) -> Finding:
        try:
            model = connect(None, self.settings, self.profile, self.cancel, ignore)
        except NoModelError as error:
            return False, str(error)
        sight = "sees images" if model.vision else "text only"
        found = f"{model.name}, a window of {model.window:,} tokens, {sight}"
        return True, f"{found}. `kodik models test` tries it."

    def _embedded(self) -> Finding:
        if store.is_available():
            return True, "`-m local` can run"
        return False, "Without the `local` extra, `-m local` cannot run."

    def _search(self) -> Finding:
        if model := self.settings.embedding_model:
            return True, f"By words, and by meaning with {model}"
        return True, "By words alone. `kodik index enable` turns on search by meaning."

    def _batches(self) -> Finding:
        reports = list(map(report_of, Batch.all(self.profile, self.database, self.root)))
        idle = [each for each in reports if not each["running"]]
        if names := some_of(each["name"] for each in idle if each["counts"]["pending"]):
            return False, f"Stopped with tasks to do: {names}. `kodik batch retry NAME` goes on."
        return True, f"{len(reports)} in this workspace, {len(reports) - len(idle)} running"

    def _kept(self) -> Finding:
        if names := some_of(kept.terminal_id for kept in running_kept(self.profile)):
            return True, f"Still running: {names}. `kodik terminal stop NAME` ends one."
        return True, "No command has outlived its turn."

    def _editors(self) -> Finding:
        program = shutil.which("kodik") or f"{sys.executable} -m kodik_cli"
        sdk = version("agent-client-protocol")
        return True, f"ACP SDK {sdk}. Have yours start `{program} acp`."

    def _program(self, name: str) -> Finding:
        path = shutil.which(name)
        return (True, path) if path else (False, f"Not installed, so {_WITHOUT[name]}.")


def _check(name: str, probe: Callable[[], Finding]) -> dict[str, str]:
    try:
        is_well, detail = probe()
    except Exception as error:
        return {"name": name, "status": "broken", "detail": str(explain(error))}
    return {"name": name, "status": "ok" if is_well else "warning", "detail": detail}


def _file_check(file: SetupFile, trust: Trust) -> dict[str, str]:
    names = some_of(file.names) or "nothing"
    if file.text is None:
        state, detail = "not understood", "Not understood:"
    elif file.replaced_by:
        state, detail = "replaced", f"Not used: {file.path}. {file.replaced_by} takes its place."
    elif file.in_workspace and file.powers and not trust.covers(file.path, file.text):
        state = "untrusted"
        detail = f"Untrusted: {file.path} ({names}). Read it, then run `kodik config trust`."
    else:
        state, detail = "used", f"Used: {file.path} ({names})."
    return {
        "name": file.kind,
        "status": "ok" if state in ("used", "replaced") and not file.problems else "warning",
        "detail": " ".join((detail, *file.problems)),
        "path": str(file.path),
        "state": state,
    }
