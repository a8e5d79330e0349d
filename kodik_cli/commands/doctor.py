import platform
import shutil
import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Annotated

from kodik_cli import __version__
from kodik_cli.batches.standing import report_of
from kodik_cli.batches.store import Batch
from kodik_cli.checkpoints.cleanup import describe_store
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import option
from kodik_cli.commands.tree import Verbs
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

verbs = Verbs()

SelfTest = Annotated[
    bool, option("--self-test", "Try each of kodik's promises in a scratch folder, with no model.")
]

# Whether all is well, and what was found.
Finding = tuple[bool, str]
_WITHOUT = {
    "git": "completion does not know which files changed lately",
    "rg": "searches use the slower built-in engine",
    "tmux": "there are no panes to mention; recorded terminals still work",
}


@verbs.add(
    "",
    "kodik doctor",
    "kodik doctor --self-test",
    "kodik doctor --json | jq '.checks[] | select(.status != \"ok\")'",
)
def doctor(invocation: Invocation, self_test: SelfTest = False) -> int:
    """Check the installation and say what is missing.

    The exit code is 1 when something is broken. What is only missing is a warning.
    """
    checks = _self_test() if self_test else _installation(invocation)
    ok = all(check["status"] != "broken" for check in checks)
    rows = ([check["name"], check["status"], check["detail"]] for check in checks)
    header = ("check", "status", "detail")
    invocation.output.table({"ok": ok, "checks": checks}, header, rows, multiline=True)
    return int(not ok)


def _self_test() -> list[dict[str, str]]:
    from kodik_cli.commands.self_test import PROMISES, in_scratch_folder

    probes: dict[str, Callable[[], Finding]] = {
        "kodik": _versions,
        "system": lambda: (True, platform.platform()),
        "sandbox": sandbox.describe,
        **{name: partial(in_scratch_folder, promise) for name, promise in PROMISES.items()},
    }
    return [{"name": name, **_check(probe)} for name, probe in probes.items()]


def _installation(invocation: Invocation) -> list[dict[str, str]]:
    probes: dict[str, Callable[[], Finding]] = {
        "kodik": _versions,
        "profile": partial(_profile, invocation),
        "checkpoints": lambda: describe_store(invocation.database, invocation.profile),
        "workspace": partial(_workspace, invocation),
        "settings": partial(_settings, invocation),
        "model": partial(_model, invocation),
        "embedded": _embedded,
        "search": partial(_search, invocation),
        "sandbox": sandbox.describe,
        "attempts": lambda: describe_attempts(invocation.profile, invocation.workspace.root),
        "batches": partial(_batches, invocation),
        "kept": partial(_kept, invocation),
        "linters": partial(_linters, invocation),
        "editors": _editors,
        **{program: partial(_program, program) for program in _WITHOUT},
    }
    checks = [{"name": name, **_check(probe)} for name, probe in probes.items()]
    return checks + _setup_checks(invocation)


def _check(probe: Callable[[], Finding]) -> dict[str, str]:
    try:
        is_well, detail = probe()
    except Exception as error:
        return {"status": "broken", "detail": str(explain(error))}
    return {"status": "ok" if is_well else "warning", "detail": detail}


def _setup_checks(invocation: Invocation) -> list[dict[str, str]]:
    """Return a check for each file but the settings, whose own check tells of any failure."""
    try:
        profile, root = invocation.profile, invocation.workspace.root
        files = setup_files(profile, root)
        others = invocation.settings.other_agents
        files += text_files(profile, invocation.workspace, other_agents=others)
    except (KodikError, OSError):
        return []
    return [_file_check(file, Trust(profile, root)) for file in files if file.kind != "settings"]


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


def _versions() -> Finding:
    python, sqlite = platform.python_version(), sqlite3.sqlite_version
    return True, f"{__version__}, Python {python}, SQLite {sqlite}"


def _search(invocation: Invocation) -> Finding:
    if model := invocation.settings.embedding_model:
        return True, f"By words, and by meaning with {model}"
    return True, "By words alone. `kodik index enable` turns on search by meaning."


def _editors() -> Finding:
    program = shutil.which("kodik") or f"{sys.executable} -m kodik_cli"
    return True, f"ACP SDK {version('agent-client-protocol')}. Have yours start `{program} acp`."


def _profile(invocation: Invocation) -> Finding:
    verdict = invocation.database.query("PRAGMA quick_check(1)")[0][0]
    if verdict != "ok":
        raise StorageError(f"{invocation.profile.database_file} is damaged: {verdict}")
    root = invocation.profile.root
    if root.stat().st_mode & 0o077:
        return False, f"Other users can look into {root}. Run chmod 700 on it."
    return True, f"{root}, format {invocation.database.version}"


def _workspace(invocation: Invocation) -> Finding:
    problems = invocation.workspace.deny_list.problems
    return not problems, " ".join((str(invocation.workspace.root), *problems))


def _settings(invocation: Invocation) -> Finding:
    events: list[Event] = []
    root = invocation.workspace.root
    invocation.settings = load_settings(invocation.profile, root, events.append)
    warnings = [event.text for event in events if isinstance(event, Notice)]
    return not warnings, " ".join(warnings) or str(invocation.profile.config_file)


def _model(invocation: Invocation) -> Finding:
    try:
        model = connect(None, invocation.settings, invocation.profile, invocation.cancel, ignore)
    except NoModelError as error:
        return False, str(error)
    sight = "sees images" if model.vision else "text only"
    found = f"{model.name}, a window of {model.window:,} tokens, {sight}"
    return True, f"{found}. `kodik models test` tries it."


def _batches(invocation: Invocation) -> Finding:
    known = Batch.all(invocation.profile, invocation.database, invocation.workspace.root)
    reports = [report_of(batch) for batch in known if batch.began_at]
    left = (each["name"] for each in reports if each["counts"]["pending"] and not each["running"])
    if names := some_of(left):
        return False, f"Stopped with tasks to do: {names}. `kodik batch retry NAME` goes on."
    running = sum(each["running"] for each in reports)
    return True, f"{len(reports)} in this workspace, {running} running"


def _kept(invocation: Invocation) -> Finding:
    if names := [kept.terminal_id for kept in running_kept(invocation.profile)]:
        return True, f"Still running: {some_of(names)}. `kodik terminal stop NAME` ends one."
    return True, "No command has outlived its turn."


def _linters(invocation: Invocation) -> Finding:
    return describe_linters(invocation.workspace.root, invocation.settings.lint_command)


def _embedded() -> Finding:
    if store.is_available():
        return True, "`-m local` can run"
    return False, "Without the `local` extra, `-m local` cannot run."


def _program(name: str) -> Finding:
    path = shutil.which(name)
    return (True, path) if path else (False, f"Not installed, so {_WITHOUT[name]}.")
