"""Skills, and the places where kodik and other agents keep them and their like."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.project import in_home

SourceKind = Literal["rules", "skills", "commands", "agents"]

# After `.kodik/KIND` and the profile's, in the order of looking.
_IN_PROJECT: dict[SourceKind, tuple[str, ...]] = {
    "rules": (
        *(".claude/rules", ".cursor/rules", ".cursorrules"),
        *(".github/copilot-instructions.md", ".github/instructions", ".veai/rules"),
    ),
    "skills": (
        ".agents/skills",
        ".claude/skills",
        ".cursor/skills",
        ".github/skills",
        ".veai/skills",
    ),
    "commands": (".claude/commands", ".cursor/commands"),
    "agents": (".claude/agents",),
}
_IN_HOME: dict[SourceKind, tuple[str, ...]] = {
    "rules": (".claude/rules", ".veai/rules"),
    "skills": (".agents/skills", ".claude/skills", ".veai/skills"),
    "commands": (".claude/commands",),
    "agents": (".claude/agents",),
}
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
    # As in the tables above, which tells the dialect of its files. Empty for kodik's own.
    name: str = ""


def project_places(sources: Sources, kind: SourceKind, folder: Path) -> list[SearchPath]:
    """Return the places that exist in `folder`, which is the workspace's root or a package."""
    others = {name: f"{folder}/{name}" for name in _IN_PROJECT[kind]}
    return _existing(sources, "project", f"{folder}/.kodik/{kind}", others)


def global_places(sources: Sources, kind: SourceKind) -> list[SearchPath]:
    others = {name: in_home(name) for name in _IN_HOME[kind]}
    return _existing(sources, "global", str(sources.profile.root / kind), others)


def places(sources: Sources, kind: SourceKind, project: bool, cwd: Path | None) -> list[SearchPath]:
    """Return the places of the packages around `cwd`, then the root's, then the global ones."""
    root = sources.workspace.root
    folders = (*packages_around(sources, cwd or root), root) if project else ()
    own = (place for folder in folders for place in project_places(sources, kind, folder))
    return [*own, *global_places(sources, kind)]


def packages_around(sources: Sources, folder: Path) -> list[Path]:
    """Return `folder` and those above it, the nearest first, short of the workspace's root."""
    root = sources.workspace.root
    return [each for each in (folder, *folder.parents) if root in each.parents]


def every_package(sources: Sources) -> list[Path]:
    """Return the folders below the root that may hold rules or skills. It walks the whole tree."""
    marks = [f"/{name}" for kind in ("rules", "skills") for name in _IN_PROJECT[kind]]
    marks += ("/.kodik/rules", "/.kodik/skills")
    names = (name for name in list_files(sources.workspace) if "/." in name)
    found = {name.partition(mark)[0] for name in names for mark in marks if mark in name}
    return [sources.workspace.root / name for name in sorted(found)]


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


def _existing(sources: Sources, scope: Scope, own: str, others: dict[str, str]) -> list[SearchPath]:
    names = (name for name in others if sources.other_agents or name == _SHARED)
    paths = {"": own} | {name: others[name] for name in names}
    return [
        SearchPath(Path(path), scope, name) for name, path in paths.items() if os.path.lexists(path)
    ]


@value
class Skill:
    """Holds a skill, or a command, which is a template that only the user invokes."""

    name: str
    description: str
    scope: Scope
    path: Path
    document: Document
    # The whole file, which is what the user trusts.
    text: str
    for_user: bool
    for_model: bool
    # Whether its body takes numbered arguments, mentions and inline commands.
    is_template: bool

    @property
    def body(self) -> str:
        return self.document.body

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
    return _load(sources, places(sources, "skills", project, cwd))


def package_skills(sources: Sources, folder: Path) -> dict[str, Skill]:
    return _load(sources, project_places(sources, "skills", folder))


def slash_name(name: str) -> str:
    """Return the name as one word, to be typed after a slash."""
    return "-".join(valid_unicode(name).lower().split())[:_NAME_WIDTH]


def describe(document: Document) -> str:
    """Return the front matter's description or, as Claude Code does, the first line."""
    text = document.text("description") or document.body.partition("\n")[0].lstrip("# ")
    return one_line(valid_unicode(text), _DESCRIPTION_WIDTH)


def _load(sources: Sources, found: Iterable[SearchPath]) -> dict[str, Skill]:
    skills: dict[str, Skill] = {}
    for place in found:
        for path in _skill_files(sources, place.path, place.scope, 0):
            with sources.skipping(path):
                if text := sources.read(path, place.scope):
                    skill = _skill(path, place, text)
                    if (first := skills.setdefault(skill.name, skill)).path != path:
                        sources.replaced[path] = first.path
    return skills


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


def _skill(path: Path, place: SearchPath, text: str) -> Skill:
    document, is_claudes = parse(text), place.name == ".claude/skills"
    if not (is_claudes or document.text("description")):
        raise UsageError("its front matter has no description")
    return Skill(
        slash_name(document.text("name") or path.parent.name),
        describe(document),
        place.scope,
        path,
        document,
        text,
        for_user=document.flag("user-invocable", True),
        for_model=not document.flag("disable-model-invocation", False),
        is_template=is_claudes,
    )
