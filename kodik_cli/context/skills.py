"""Skills, and the places where kodik and other agents keep them and their like."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Scope, Sources, parse
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.project import in_home

SourceKind = Literal["rules", "skills", "commands", "agents"]

# The places of other agents, in the order of looking, which begins with kodik's own.
OTHER_PLACES = (
    *(".agents/skills", ".claude/rules", ".claude/skills", ".claude/commands", ".claude/agents"),
    *(".cursor/rules", ".cursor/skills", ".cursor/commands", ".cursorrules", ".github/skills"),
    *(".github/copilot-instructions.md", ".github/instructions", ".veai/rules", ".veai/skills"),
)
# No one agent owns this one, so the setting `other_agents` leaves it on.
_SHARED = ".agents/skills"

_UNFOLLOWED = (
    *("allowed-tools", "disallowed-tools", "model", "effort", "context", "agent", "hooks", "shell"),
)
_NAME_WIDTH = 64
_DESCRIPTION_WIDTH = 1024
_DEEPEST_CATEGORY = 4


@value
class SearchPath:
    path: Path
    scope: Scope
    # One of `OTHER_PLACES`, which tells the dialect of its files. Empty for kodik's own.
    name: str = ""


def places_in(sources: Sources, kind: SourceKind, folder: Path | None) -> list[SearchPath]:
    """Return the places that exist in the workspace's root or a package. None gives the global."""
    paths = {"": f"{folder}/.kodik/{kind}" if folder else f"{sources.profile.root}/{kind}"}
    for name in OTHER_PLACES if sources.other_agents else [_SHARED]:
        holds = name.endswith(kind) or (kind == "rules" and "instructions" in name)
        # Cursor and Copilot keep none in the home.
        if holds and (folder or not name.startswith((".cursor", ".github"))):
            paths[name] = f"{folder}/{name}" if folder else in_home(name)
    scope: Scope = "project" if folder else "global"
    return [SearchPath(Path(at), scope, name) for name, at in paths.items() if os.path.lexists(at)]


def places(sources: Sources, kind: SourceKind, project: bool, cwd: Path | None) -> list[SearchPath]:
    """Return the places of the packages around `cwd`, then the root's, then the global ones."""
    root = sources.workspace.root
    folders = (*packages_around(sources, cwd or root), root) if project else ()
    return [place for folder in (*folders, None) for place in places_in(sources, kind, folder)]


def packages_around(sources: Sources, folder: Path) -> list[Path]:
    """Return `folder` and those above it, the nearest first, short of the workspace's root."""
    root = sources.workspace.root
    return [each for each in (folder, *folder.parents) if root in each.parents]


def files_in(sources: Sources, place: SearchPath, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield a place's files at any depth. A place that is itself a file gives that."""
    seen: set[str] = set()

    def walk(folder: Path) -> Iterator[Path]:
        seen.add(os.path.realpath(folder))
        for path in sources.children(folder, place.scope):
            if os.path.isdir(path):
                if os.path.realpath(path) not in seen:
                    yield from walk(path)
            elif path.name.lower().endswith(suffixes):
                yield path

    return iter([place.path]) if os.path.isfile(place.path) else walk(place.path)


def is_readme(path: Path) -> bool:
    return path.stem.lower() == "readme"


def slash_name(name: str) -> str:
    """Return the name as one word, to be typed after a slash."""
    return "-".join(valid_unicode(name).lower().split())[:_NAME_WIDTH]


class Definition:
    """A Markdown file that defines a skill, a command or a sub-agent."""

    def __init__(self, place: SearchPath, path: Path, text: str, name: str) -> None:
        self.name, self.scope, self.path = slash_name(name), place.scope, path
        # The whole file, which is what the user trusts.
        self.text = text


D = TypeVar("D", bound=Definition)


def load_named(
    sources: Sources, found: Iterable[SearchPath], kind: Callable[[SearchPath, Path, str], D]
) -> dict[str, D]:
    """Return the definitions in these places by name. Of two with one name, the first wins."""
    named: dict[str, D] = {}
    for place in found:
        if kind is Skill:
            paths = _skill_files(sources, place.path, place.scope, 0)
        else:
            paths = files_in(sources, place, (".md",))
        for path in paths:
            with sources.skipping(path):
                is_listed = path != place.path and not is_readme(path)
                if is_listed and (text := sources.read(path, place.scope)):
                    each = kind(place, path, text)
                    if (first := named.setdefault(each.name, each)).path != path:
                        sources.replaced[path] = first.path
    return named


class Skill(Definition):
    def __init__(self, place: SearchPath, path: Path, text: str, command: str = "") -> None:
        """Read a skill, or the `command` of that name: a template that only the user invokes."""
        self.document = document = parse(text)
        super().__init__(place, path, text, command or document.text("name") or path.parent.name)
        self.body = document.body
        # Whether its body takes numbered arguments, mentions and inline commands.
        self.is_template = bool(command) or place.name == ".claude/skills"
        if not (self.is_template or document.text("description")):
            raise UsageError("its front matter has no description")
        # Claude Code, too, falls back on the first line.
        about = document.text("description") or self.body.partition("\n")[0].lstrip("# ")
        self.description = one_line(valid_unicode(about), _DESCRIPTION_WIDTH)
        self.for_user = bool(command) or document.flag("user-invocable", True)
        self.for_model = not (command or document.flag("disable-model-invocation", False))

    @property
    def unfollowed(self) -> str:
        """Return a sentence on the fields that have a meaning in Claude Code and none here."""
        names = [name for name in _UNFOLLOWED if self.document.text(name) != "inherit"]
        given = ", ".join(self.document.given(names))
        return given and f"/{self.name} has {given}, which kodik does not follow."

    def instructions(self, sources: Sources, body: str | None = None) -> str:
        folder = sources.show(self.path.parent)
        body = self.body.replace("${CLAUDE_SKILL_DIR}", folder) if body is None else body
        return f"# Skill {self.name}\nIts relative paths start at {folder}/.\n\n{body}"


def load_skills(sources: Sources, *, project: bool, cwd: Path | None = None) -> dict[str, Skill]:
    """Return skills by name. The nearest wins: a package's, the project's, then a global one."""
    return load_named(sources, places(sources, "skills", project, cwd), Skill)


def package_skills(sources: Sources, folder: Path) -> dict[str, Skill]:
    return load_named(sources, places_in(sources, "skills", folder), Skill)


def _skill_files(sources: Sources, folder: Path, scope: Scope, depth: int) -> Iterator[Path]:
    for child in sources.children(folder, scope):
        path = child / "SKILL.md"
        is_loose = depth == 0 and child.suffix == ".md" and not is_readme(child)
        if os.path.lexists(path):
            yield path
        elif is_loose or os.path.exists(child / "skill.md"):
            problem = "a skill is a folder with a SKILL.md"
            sources.warn(f"Skipped {sources.show(child)}: {problem}.", child)
        elif depth < _DEEPEST_CATEGORY and not _leads_back(child):
            yield from _skill_files(sources, child, scope, depth + 1)


def _leads_back(folder: Path) -> bool:
    return Path(os.path.realpath(folder.parent)).is_relative_to(os.path.realpath(folder))
