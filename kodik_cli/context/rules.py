"""Instructions: AGENTS.md files, and rules that apply always, by file or on request."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kodik_cli.context.skills import SearchPath, files_in, global_places, is_readme, project_places
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.project import in_home

if TYPE_CHECKING:
    from kodik_cli.workspace.globs import Globs

# "described": the model gets the description, and reads the rule if it fits.
When = Literal["always", "globs", "described", "mentioned"]

_SUFFIXES = (".md", ".mdc", ".markdown", ".txt")
_SCOPE_KEYS = ("globs", "filepattern", "paths", "applyto")
_EVERYTHING = {"*", "**", "**/*"}
_DESCRIPTION_WIDTH = 400

AGENTS_BYTES = 32 * 1024
OWN_NAMES = ("AGENTS.override.md", "AGENTS.md")
# Of other agents. The first that exists stands in where there is no AGENTS.md.
OTHER_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md")
_IN_HOME = (".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md")
# One person's notes, which are read beside the folder's file.
_PERSONAL = "CLAUDE.local.md"
_ALTERNATIVES = r"(?<!\\)@?\(([^()|/]*(?:\|[^()|/]*)+)\)"
# A route's parameter, as in `[slug]`, `[...path]` and `[[id]]`. `[a-z]` is none.
_PARAMETER = r"(?<![^/])\[\[?(?:\.\.\.)?[^\W\d]\w[\w=-]*\]\]?"


@value
class Rule:
    path: Path
    scope: Scope
    when: When
    globs: tuple[str, ...]
    text: str
    description: str
    # Where its globs start: the workspace's root, or the package that holds it.
    folder: Path

    @property
    def is_for_all(self) -> bool:
        return not _EVERYTHING.isdisjoint(self.globs)

    def matches(self, sources: Sources, paths: Sequence[Path]) -> bool:
        inside = (path for path in paths if path.is_relative_to(self.folder))
        names = [str(path.relative_to(self.folder)) for path in inside]
        return bool(names) and any(map(self.selection(sources).covers, names))

    def reach(self, sources: Sources) -> str:
        """Say in words when it applies."""
        words = {"described": "on request", "mentioned": "when mentioned"}
        text = ", ".join(self.globs) or words.get(self.when, self.when)
        is_package = self.folder != sources.workspace.root
        return f"{text} in {sources.show(self.folder)}" if is_package else text

    def selection(self, sources: Sources) -> "Globs":
        """Compile the globs, and warn of a broken one. A turn that touches no file skips this."""
        globs = _compiled(self.globs)
        for problem in globs.problems:
            sources.warn(f"{sources.show(self.path)}: {problem}", self.path)
        return globs


def load_rules(sources: Sources, *, project: bool) -> list[Rule]:
    """Return the global rules first, so that the project's have the last word."""
    root = sources.workspace.root
    rules = [r for place in global_places(sources, "rules") for r in _load(sources, place, root)]
    return rules + package_rules(sources, root) if project else rules


def package_rules(sources: Sources, folder: Path) -> list[Rule]:
    found = project_places(sources, "rules", folder)
    return [rule for place in found for rule in _load(sources, place, folder)]


def _load(sources: Sources, place: SearchPath, folder: Path) -> Iterator[Rule]:
    for path in files_in(sources, place, _SUFFIXES):
        if place.name and is_readme(path):
            continue
        with sources.skipping(path):
            document = parse(sources.read(path, place.scope))
            if not document.body:
                if document.fields:
                    sources.note_empty(path)
                continue
            when, globs = _scope(document, place)
            about = one_line(valid_unicode(document.text("description")), _DESCRIPTION_WIDTH)
            rule = Rule(path, place.scope, when, globs, document.body, about, folder)
            yield rule
            if "@" in rule.text and when in ("always", "globs"):
                from kodik_cli.context.imports import imported_by

                for other, text in imported_by(sources, path, place.scope, rule.text):
                    yield replace(rule, path=other, text=text)


def _scope(document: Document, place: SearchPath) -> tuple[When, tuple[str, ...]]:
    keys = [key for key in _SCOPE_KEYS if key in document.fields]
    globs = tuple(glob for key in keys for glob in document.items(key, nested=True) if glob)
    if document.flag("alwaysapply", False):
        return "always", ()
    # Copilot needs no open file to apply these.
    if globs and keys == ["applyto"] and _EVERYTHING.issuperset(globs):
        return "always", ()
    if globs:
        return "globs", globs
    # Cursor and Copilot leave a rule out unless its front matter says otherwise.
    waits = place.name == ".github/instructions" or (
        place.name == ".cursor/rules" and bool(document.fields)
    )
    if document.flag("alwaysapply", not waits):
        return "always", ()
    return "described" if document.text("description") else "mentioned", ()


@value
class AgentsFile:
    path: Path
    scope: Scope
    text: str
    # Where it applies. That of an imported file is its importer's.
    folder: Path
    # False for an imported file, and for personal notes.
    is_main: bool = True


def agents_chain(sources: Sources, folder: Path | None) -> list[AgentsFile]:
    """Return the files that apply in `folder`, the nearest last. None gives the global ones."""
    files = list(_files_in(sources, sources.profile.root, "global"))
    if folder is not None:
        top = sources.workspace.outermost
        for each in (*reversed(folder.parents), folder):
            if each.is_relative_to(top) and each != sources.profile.root:
                files += _files_in(sources, each, "project")
    by_text: dict[str, AgentsFile] = {}
    for file in files:
        first = by_text.setdefault(file.text, file)
        if first.path != file.path:
            sources.replaced[file.path] = first.path
    return list(by_text.values())


def every_agents_file(sources: Sources) -> list[AgentsFile]:
    """Return those of the whole workspace. It walks the tree, so a turn never calls it."""
    known = (*OWN_NAMES, *OTHER_NAMES, _PERSONAL)
    names = (name for name in list_files(sources.workspace) if os.path.basename(name) in known)
    folders = {(sources.workspace.root / name).parent for name in names}
    folders = {folder.parent if folder.name == ".claude" else folder for folder in folders}
    chains = ((folder, agents_chain(sources, folder)) for folder in sorted(folders))
    return [file for folder, chain in chains for file in chain if file.folder == folder]


def fair_shares(chain: Sequence[AgentsFile], limit: int) -> list[int]:
    """Return the bytes for each file. Short ones stay whole, so that a long one crowds none out."""
    sizes = [len(file.text.encode()) for file in chain]
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        sizes[index] = min(sizes[index], limit // (len(sizes) - served))
        limit -= sizes[index]
    return sizes


def _files_in(sources: Sources, folder: Path, scope: Scope) -> Iterator[AgentsFile]:
    choices, personal = [f"{folder}/{name}" for name in OWN_NAMES], []
    if sources.other_agents and scope == "global":
        choices += map(in_home, _IN_HOME)
    elif sources.other_agents and folder.name != ".claude":
        choices += (f"{folder}/{name}" for name in OTHER_NAMES)
        personal.append(f"{folder}/{_PERSONAL}")
    for group in (choices, personal):
        if found := _first_with_text(sources, group, scope):
            path, text = found
            yield AgentsFile(path, scope, text, folder, is_main=group is choices)
            if "@" in text:
                from kodik_cli.context.imports import imported_by

                for other, content in imported_by(sources, path, scope, text):
                    yield AgentsFile(other, scope, content, folder, is_main=False)


def _first_with_text(sources: Sources, names: list[str], scope: Scope) -> tuple[Path, str] | None:
    paths = [Path(name) for name in names if os.path.lexists(name)]
    for position, path in enumerate(paths, 1):
        with sources.skipping(path):
            if text := sources.read(path, scope).strip():
                sources.replaced.update(dict.fromkeys(paths[position:], path))
                return path, text
    return None


@lru_cache(maxsize=1024)
def _compiled(written: tuple[str, ...]) -> "Globs":
    """Compile globs as people write them for Cursor, Copilot and Claude Code."""
    from kodik_cli.workspace.globs import Globs

    # Spaces and semicolons part globs too, where what follows can only be another.
    globs = [each for text in written for each in re.split(r"(?<![,|])[; ]+(?=!?\*)|;", text)]
    selection = Globs(reading for glob in globs if glob for reading in _readings(glob))
    for glob in globs:
        plain = re.sub(r"\\.", "", glob)
        if plain.count("{") > plain.count("}"):
            selection.problems.append(f"The glob {glob} is broken: its {{ is never closed.")
        elif re.search(r"[!+?]\(", plain) or "|" in re.sub(_ALTERNATIVES, "", plain):
            selection.problems.append(f"The glob {glob} is broken: write choices as {{a,b}}.")
    return selection


def _readings(glob: str) -> Iterator[str]:
    glob = re.sub(_ALTERNATIVES, lambda found: "{" + found[1].replace("|", ",") + "}", glob)
    glob = re.sub(r" *, *(?=[^{]*\})", ",", glob)
    # `{py}` is a list of one, but the braces of `{{name}}`, a template's, are plain characters.
    glob = re.sub(r"(?<![\\{])\{([^{},]+)\}(?!\})", r"\1", glob)
    # `src/**.go` is meant as `src/**/*.go`.
    glob = re.sub(r"(?<![^/!])\*\*(?=[^/*])", "**/*", glob)
    glob = re.sub(f"{_PARAMETER}(?=/)", _literal, glob)
    literal = re.sub(rf"{_PARAMETER}(?=\.|$)", _literal, glob)
    yield literal
    # In a file's name, such as `[abc].txt`, it may as well be a class of characters.
    if literal != glob and not re.search(r"\[[^\]]*[-.]", glob):
        yield glob


def _literal(parameter: re.Match[str]) -> str:
    return re.sub(r"[\[\]]", r"\\\g<0>", parameter[0])
