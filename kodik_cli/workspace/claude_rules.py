"""The `deny` and `ask` rules of Claude Code's settings. They only narrow, so they need no trust."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.errors import UsageError
from kodik_cli.json_files import mentions, read_json_file
from kodik_cli.text import one_line
from kodik_cli.workspace.ignore import UnreadableDenialsError
from kodik_cli.workspace.patterns import expand_braces
from kodik_cli.workspace.project import CLAUDE_SETTINGS, Project, in_home

# As in `Bash(git push*)`: the tool, and the pattern if there is one.
RULE = r"(?s)\s*([\w*.-]+)\s*(?:\((.*)\))?\s*"
# Claude Code's. A rule or a hook for one that kodik lacks has nothing to guard.
TOOLS = (
    *("Bash", "Read", "Edit", "MultiEdit", "Write", "NotebookEdit", "Glob", "Grep", "WebFetch"),
    *("Agent", "Task", "Skill", "TodoWrite", "AskUserQuestion"),
    *("WebSearch", "PowerShell", "LS", "LSP", "NotebookRead", "SlashCommand", "Monitor"),
    *("EnterPlanMode", "ExitPlanMode", "EnterWorktree", "ExitWorktree", "SendMessage"),
    *("TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskOutput", "TaskStop", "ToolSearch"),
    *("BashOutput", "KillShell", "CronCreate", "CronDelete", "CronList", "TodoRead"),
)
_MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code",
    "managed-settings.json",
)


class PermissionRule(NamedTuple):
    tool: str
    pattern: str
    # Where its paths start.
    folder: Path
    action: str = ""
    # Its file, as people are shown it.
    source: str = ""

    def __str__(self) -> str:
        return one_line(f"{self.tool}({self.pattern})" if self.pattern else self.tool, 200)

    @classmethod
    def parse(cls, text: str, folder: Path) -> "PermissionRule | None":
        found = re.fullmatch(RULE, text)
        return cls(found[1], (found[2] or "").strip(), folder) if found else None

    @property
    def limits_reading(self) -> bool:
        """Tell whether it is about reading some paths."""
        return self.tool.lower() in ("read", "grep") and self.pattern not in ("", "*")

    @property
    def hides(self) -> bool:
        return self.action == "deny" and self.limits_reading

    def path_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the pattern as lines of a `.gitignore`, each after the folder where it would lie.

        One slash at the start means the project's root, and two the machine's.
        """
        for pattern in expand_braces(re.sub(r"\\(?=[\w.*])", "/", self.pattern)):
            folder = self.folder
            if home := re.match(r"(?:~|\$HOME|\$\{HOME\})(?:/|$)", pattern):
                folder = Path(os.path.realpath(os.path.expanduser("~")))
                pattern = "./" + (pattern[home.end() :] or "**")
            while pattern.startswith("../"):
                folder, pattern = folder.parent, "./" + pattern[3:]
                pattern = pattern.removeprefix("./") if pattern.startswith("./../") else pattern
            if pattern.startswith("//") or self._lacks_a_slash(pattern):
                yield "/", "/" + pattern.lstrip("/")
            if pattern.startswith(("/", "./")):
                pattern = pattern.removeprefix(".")
            elif re.fullmatch(r"[^/]+/\*\*", pattern):
                pattern = "**/" + pattern
            if not pattern.startswith("//"):
                yield os.path.join(folder, ""), re.sub(r"^[!#]", r"\\\g<0>", pattern)

    def _lacks_a_slash(self, pattern: str) -> bool:
        """Tell whether it can only be meant as the machine's, as `/etc/passwd` is."""
        top = re.match(r"/(\w+)/", pattern)
        is_all = self.folder.is_relative_to(pattern.rstrip("/*") or "/")
        return bool(top and not is_all and not os.path.lexists(self.folder / top[1]))


class ClaudeRules:
    def __init__(self, project: Project) -> None:
        # What cannot be followed, as warnings for the user.
        self.problems: list[str] = []
        # Those that have been looked at.
        self.files: list[Path] = []
        self._project = project
        self._known: dict[Path, list[PermissionRule]] = {}
        files = (_MANAGED, Path(in_home(CLAUDE_SETTINGS[0])))
        # The user's own, and those of the root and the folders above it.
        self.general = [rule for file in files for rule in self._read(file, project.root)]
        self.general += (rule for each in project.folders(project.root) for rule in self.own(each))

    def of_packages(self, paths: Iterable[Path]) -> list[PermissionRule]:
        """Return the rules of the folders below the root that hold one of the paths."""
        root = self._project.root
        folders = {each for path in paths for each in (path, *path.parents) if root in each.parents}
        return [rule for folder in sorted(folders) for rule in self.own(folder)]

    def own(self, folder: Path) -> list[PermissionRule]:
        if folder not in self._known:
            files = [each for n in CLAUDE_SETTINGS for each in self._project.twins(folder / n)]
            self._known[folder] = [rule for file in files for rule in self._read(file, folder)]
        return self._known[folder]

    def _read(self, file: Path, folder: Path) -> Iterator[PermissionRule]:
        if not os.path.exists(file):
            return
        self.files.append(file)
        if not mentions(file, "deny", "ask"):
            return
        shown = str(file).removeprefix(f"{self._project.root}/")
        try:
            document = read_json_file(file)[1]
        except UsageError as error:
            raise UnreadableDenialsError(
                f"{error} kodik cannot tell what it denies. Mend it or remove it."
            ) from None
        for action, text in _entries(document):
            rule = PermissionRule.parse(text, folder) if isinstance(text, str) else None
            why = _fault(rule) if rule else "it is not like Bash(git push:*)"
            if rule and not why:
                yield rule._replace(action=action, source=shown)
            elif not str(text).startswith(("//", "#")):
                self.problems.append(
                    f"kodik cannot follow the rule {one_line(str(text))} in {shown}: {why}."
                )


def _fault(rule: PermissionRule) -> str:
    if re.match(r"(\.\./)+\*", rule.pattern):
        return "it covers the workspace too"
    tool = rule.tool.lower()
    is_known = tool.startswith("mcp__") or "*" in tool or tool in map(str.lower, TOOLS)
    return "" if is_known else f"it knows no tool {rule.tool}"


def _entries(document: Any) -> Iterator[tuple[str, Any]]:
    with suppress(AttributeError):
        for action in ("deny", "ask"):
            listed = document.get("permissions", document).get(action) or []
            yield from ((action, each) for each in (listed if type(listed) is list else [listed]))
