"""Reading the files that define hooks and the scripts that they run, and choosing those in force.

A sandboxed command can rewrite a guard's script. So each script is trusted by its content, and
compared again before every run.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from kodik_cli.codec import dumps, load_json
from kodik_cli.context.agent_types import AgentType
from kodik_cli.errors import UsageError
from kodik_cli.hooks.format import EVENTS, Group, Handler, faults, why_never_matched
from kodik_cli.json_files import read_json_file
from kodik_cli.profile.hook_sources import HookSource, env_of, hook_sources
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.shell.script import parse_script
from kodik_cli.text import one_line
from kodik_cli.workspace.bounds import is_direct
from kodik_cli.workspace.project import HOOK_FOLDERS, Project

# Stands for the root while a command is read, since the real name might need quoting.
_ROOT = Path("/kodik-project-root")
_NAMES_ROOT = (
    r"\$(?:CLAUDE_PROJECT_DIR|PWD)\b|\$\{(?:CLAUDE_PROJECT_DIR|PWD)(?::?[-?][^{}]*)?\}"
    r"|\$\((?:pwd|git rev-parse --show-toplevel[^()]*)\)"
)
_INTERPRETERS = (
    r"python[\d.]*|uv|node|bun|deno|tsx|ts-node|ruby|perl|php|(?:ba|da|z|fi)?sh|source|\."
)
_CODE = re.compile(r"\.(?:py[co]?|so|[cm]?[jt]s|node|rb|p[lm]|php|lua|(?:ba|z|fi)?sh|jq|awk)$")

_MAX_HOOKS = 200
_Entry = TypeVar("_Entry", Group, Handler)


def files_run_by(command: str) -> Iterator[Path]:
    """Yield the files that a command runs by their paths. The project's are under `_ROOT`."""
    for part in parse_script(re.sub(_NAMES_ROOT, str(_ROOT), command), _ROOT).walk():
        for word in _programs([word.text for word in part.words]):
            for folder in filter(None, part.folders):
                yield Path(os.path.normpath(folder / os.path.expanduser(word)))


def scripts_of(command: str, root: Path) -> tuple[Path, ...]:
    """Return a hook's scripts from the root. One in a folder of hooks brings all the code there."""
    return scripts_among(files_run_by(command), root)


def scripts_among(files: Iterable[Path], root: Path) -> tuple[Path, ...]:
    found = []
    for path in files:
        if path.is_relative_to(_ROOT):
            found.append(path.relative_to(_ROOT))
        elif (real := Path(os.path.realpath(path.parent), path.name)).is_relative_to(root):
            found.append(real.relative_to(root))
    units = []
    for script in (path for path in found if path.parts):
        units += (folders := [*filter(script.is_relative_to, HOOK_FOLDERS)][:1])
        # A walk of the folder misses what lies behind a link, or does not look like code.
        if not (folders and _CODE.search(script.name) and is_direct(root / script)):
            units.append(script)
    return tuple(dict.fromkeys(units))


def fingerprint(root: Path, script: Path) -> str | None:
    """Return what trust is given to, or None if there is nothing to run."""
    path = root / script
    if script not in HOOK_FOLDERS:
        return _digest(root, path) if os.path.isfile(path) else None
    digests = {str(file.relative_to(path)): _digest(root, file) for file in code_in(path)}
    return dumps(digests) if digests else None


def code_in(folder: Path) -> Iterator[Path]:
    """Yield the code that scripts may import, and not the logs and state beside it."""
    for parent, folders, names in os.walk(folder):
        # Outside the sandbox, hooks keep their bytecode in the profile.
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(parent, name) for name in sorted([*names, *folders])):
            is_code = _CODE.search(path.name) or (not path.suffix and _has_shebang(path))
            if path.is_symlink() or (path.is_file() and (is_code or os.access(path, os.X_OK))):
                yield path


def _programs(words: Sequence[str]) -> Iterator[str]:
    if words and "/" in words[0]:
        yield words[0]
    for start, word in enumerate(words):
        if not re.fullmatch(_INTERPRETERS, os.path.basename(word)) or (word == "." and start):
            continue
        for before, operand in zip(words[start:], words[start + 1 :], strict=False):
            if before == "-m" or (before == "-c" and " " in operand):
                break
            if operand.startswith("-") or operand == "run":
                continue
            yield operand
            # It may have been only an option's value, as in `uv run --with ruff check.py`.
            if _CODE.search(operand) or not before.startswith("-"):
                break


def _has_shebang(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def _digest(root: Path, path: Path) -> str:
    real = Path(os.path.realpath(path))
    if not (real.is_relative_to(root) and real.is_file() and os.access(real, os.R_OK)):
        # As for `.venv/bin/python`: only where the link leads can be changed from inside.
        return f"link to {real}"
    with real.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Hook(NamedTuple):
    event: str
    matcher: str
    handler: Handler
    source: HookSource
    # Where it runs, and from there the project's files and folders that it runs.
    folder: Path
    scripts: tuple[Path, ...]

    @property
    def command(self) -> str:
        return self.handler.line

    @property
    def occasion(self) -> str:
        narrowing = " if ".join(filter(None, (self.matcher, self.handler.condition)))
        return f"{self.event} ({narrowing})" if narrowing else self.event

    @property
    def label(self) -> str:
        return f"The {self.event} hook `{one_line(self.command, 100)}`"


class HookFile(NamedTuple):
    source: HookSource
    # What trust is given to: hooks and variables, since Claude Code keeps rewriting the other keys.
    text: str
    hooks: list[Hook]
    variables: dict[str, str]
    # `disableAllHooks`
    switches_off: bool
    # Whole sentences: what is wrong, and what is sound but has no meaning in kodik.
    problems: list[str]
    passed_over: list[str]

    def is_off(self, in_force: Iterable["HookFile"]) -> bool:
        """Tell whether it is off. A file of Claude Code's switches off the others, and not ours."""
        return self.switches_off or (
            self.source.is_claudes and any(f.switches_off and f.source.is_claudes for f in in_force)
        )


def read_file(source: HookSource) -> HookFile:
    return _parse_hooks(source, read_json_file(source.path)[1])


def hooks_of_agent(defined: AgentType, root: Path) -> HookFile | None:
    if not defined.hooks:
        return None
    import yaml

    try:
        [events] = yaml.safe_load(defined.hooks).values()
        # Aliases could make a few lines stand for millions of entries.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(defined.hooks)):
            raise ValueError("it has an alias")
        events = load_json(json.dumps(events, default=str))
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError) as error:
        why = one_line(str(error), 200)
        raise UsageError(f"The hooks in {defined.path} are not understood: {why}.") from None
    source = HookSource(defined.path, defined.scope == "project", root)
    file = _parse_hooks(source, {"hooks": events})
    for index, hook in enumerate(file.hooks):
        if hook.event == "Stop":
            file.hooks[index] = hook._replace(event="SubagentStop", matcher="")
    return file


def _parse_hooks(source: HookSource, document: Any) -> HookFile:
    path = source.path
    if path.parts[-2:] == (".cursor", "hooks.json"):
        text = f"kodik does not run the hooks in {path}, which are in Cursor's own format."
        return HookFile(source, "", [], {}, False, [], [text])
    events = _events(source, document)
    switches_off, variables = document.get("disableAllHooks") is True, env_of(document)
    text = dumps([events, switches_off, *filter(None, [variables])])
    file = HookFile(source, text, [], variables, switches_off, [], [])
    if others := [name for name, groups in events.items() if groups and name not in EVENTS]:
        _explain_events(file, others)
    for event in filter(events.__contains__, EVENTS):
        for matcher, handler in _handlers(file, event, events[event]):
            if len(file.hooks) == _MAX_HOOKS:
                raise UsageError(f"{path} has more than {_MAX_HOOKS} hooks.")
            scripts = scripts_of(handler.line, source.folder)
            # The scripts may be only in the folder's twin in the main worktree.
            twins = Project(source.folder).twins(source.folder) if scripts else [source.folder]
            folder = max(twins, key=lambda top: sum(os.path.lexists(top / s) for s in scripts))
            file.hooks.append(Hook(event, matcher, handler, source, folder, scripts))
    return file


def _events(source: HookSource, document: Any) -> dict[str, Any]:
    if isinstance(document, dict):
        events = document.get("hooks")
        if isinstance(events, dict):
            return events
        # Any other key is a setting in Claude Code's files, and a slip in kodik's own.
        known = {"hooks", "disableAllHooks", "description", "$schema"}
        strays = {key for key in document if key in EVENTS or key.lower().strip() == "hooks"}
        if events is None and not (strays if source.is_claudes else document.keys()) - known:
            return {}
    raise UsageError(f'{source.path} must hold one object "hooks", with each event by name.')


def _explain_events(file: HookFile, names: list[str]) -> None:
    from rapidfuzz import distance, process

    path, foreign = file.source.path, []
    for name in names:
        spelled = one_line(name, 40)
        near = process.extractOne(
            spelled, EVENTS, scorer=distance.Levenshtein.distance, processor=str.lower
        )
        if near and near[1] <= 2 and name != "Setup":
            file.problems.append(f"{path} has no event {name!r}. Did you mean {near[0]}?")
        else:
            foreign.append(spelled)
    if foreign:
        file.passed_over.append(f"kodik runs no hooks for {', '.join(foreign)} in {path}.")


def _handlers(file: HookFile, event: str, groups: Any) -> Iterator[tuple[str, Handler]]:
    path = file.source.path

    def leave_out(why: str) -> None:
        file.problems.append(f"A {event} hook in {path} is left out: {why}.")

    def checked(kind: type[_Entry], written: Any) -> _Entry | None:
        try:
            entry = kind.model_validate(written)
        except ValidationError as error:
            leave_out(faults(error))
            return None
        if keys := [one_line(key, 40) for key in entry.model_extra or () if key != "description"]:
            file.passed_over.append(f"kodik ignores {', '.join(keys)} in a {event} hook of {path}.")
        return entry

    if not isinstance(groups, list):
        leave_out("the event must hold a list")
        return
    for group in filter(None, (checked(Group, written) for written in groups)):
        if advice := why_never_matched(event, matcher := group.matcher or ""):
            text = f"The {event} matcher {one_line(matcher)!r} in {path} never matches as meant."
            file.passed_over.append(f"{text} {advice}")
        for entry in group.hooks:
            if isinstance(entry, dict) and entry.get("type", "command") != "command":
                leave_out(f'its type is {one_line(repr(entry["type"]))}, and only "command" runs')
            elif handler := checked(Handler, entry):
                yield matcher, handler


def scripts_with_text(hooks: Iterable[Hook]) -> dict[Path, str]:
    """Return the scripts that exist, each with what trust is given to."""
    named = dict.fromkeys((hook.folder, script) for hook in hooks for script in hook.scripts)
    return {top / script: text for top, script in named if (text := fingerprint(top, script))}


class Survey(NamedTuple):
    trust: Trust
    files: list[HookFile]
    # With the reason for each.
    broken: dict[HookSource, str]

    def states(self) -> Iterator[tuple[Hook, str]]:
        covers = self.trust.covers
        admitted = [
            f for f in self.files if not f.source.in_workspace or covers(f.source.path, f.text)
        ]
        untrusted = {path for path, text in self.scripts().items() if not covers(path, text)}
        for file in self.files:
            for hook in file.hooks:
                runs_trusted = untrusted.isdisjoint(hook.folder / each for each in hook.scripts)
                state = "used" if file in admitted and runs_trusted else "untrusted"
                yield hook, "off" if file.is_off(admitted) else state

    def scripts(self) -> dict[Path, str]:
        return scripts_with_text(hook for file in self.files for hook in file.hooks)


def survey_hooks(profile: Profile, root: Path, *, other_agents: bool) -> Survey:
    survey = Survey(Trust(profile, root), [], {})
    for source in hook_sources(profile, root, Path.cwd(), other_agents=other_agents):
        try:
            survey.files.append(read_file(source))
        except UsageError as error:
            survey.broken[source] = str(error)
    return survey
