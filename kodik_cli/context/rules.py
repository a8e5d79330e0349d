"""Instructions: AGENTS.md files, and rules that apply always, by file or on request."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kodik_cli.context.skills import SearchPath, files_in, is_readme, places_in
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.project import in_home

if TYPE_CHECKING:
    from kodik_cli.workspace.globs import Globs

# "described": the model gets the description, and reads the rule if it fits.
When = Literal["always", "globs", "described", "mentioned"]

_SUFFIXES = (".md", ".mdc", ".markdown", ".txt")
_SCOPE_KEYS = ("globs", "filepattern", "paths", "applyto")
_EVERYTHING = {"*", "**", "**/*"}
_DESCRIPTION_WIDTH = 400
_DEEPEST_IMPORT = 5
_MAX_IMPORTS = 100

OWN_NAMES = ("AGENTS.override.md", "AGENTS.md")
# Of other agents. The first that exists stands in where there is no AGENTS.md.
OTHER_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md")
_IN_HOME = (".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md")
# One person's notes, which are read beside the folder's file.
PERSONAL_NAME = "CLAUDE.local.md"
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


def rules_in(sources: Sources, folder: Path | None) -> list[Rule]:
    """Return the rules of the workspace's root or a package. None gives the global ones."""
    rules: list[Rule] = []
    for place in places_in(sources, "rules", folder):
        for path in files_in(sources, place, _SUFFIXES):
            if not (place.name and is_readme(path)):
                with sources.skipping(path):
                    rules += _load(sources, place, path, folder or sources.workspace.root)
    return rules


def _load(sources: Sources, place: SearchPath, path: Path, folder: Path) -> list[Rule]:
    document = parse(sources.read(path, place.scope))
    if not document.body:
        if document.fields:
            sources.note_empty(path)
        return []
    when, globs = _scope(document, place)
    about = one_line(valid_unicode(document.text("description")), _DESCRIPTION_WIDTH)
    texts = [(path, document.body)]
    if when in ("always", "globs"):
        texts += _imported(sources, path, place.scope, document.body)
    return [Rule(file, place.scope, when, globs, text, about, folder) for file, text in texts]


def _imported(sources: Sources, path: Path, scope: Scope, text: str) -> list[tuple[Path, str]]:
    """Return the files that `@name` brings in, as far as a link could, and then theirs."""
    if "@" not in text:
        return []
    from kodik_cli.context.mention_syntax import at_paths, looks_like_path

    found: list[tuple[Path, str]] = []
    top, seen = sources.top_for(path), {os.path.realpath(path)}
    # It grows as it is gone through.
    waiting = [(path, text, 0)]
    for importer, body, depth in waiting:
        # Claude Code starts at the importing file, and Cursor at the root.
        bases = [importer.parent, Path(os.path.realpath(importer)).parent]
        bases += [sources.workspace.root] if scope == "project" else []
        for (name, *_), target, is_alone in at_paths(body, bases, os.path.isfile):
            lead = f"Skipped @{name} in {sources.show(importer)}"
            if target is None:
                # What names no file stays text, as `@types/node` and `@alice` must.
                if is_alone and looks_like_path(name) and not name.endswith("/"):
                    sources.warn(f"{lead}: there is no such file.", importer)
                continue
            real = os.path.realpath(target)
            if real in seen:
                continue
            seen.add(real)
            if scope == "project" and (place := sources.why_closed(target, top)):
                sources.warn(f"{lead}: it names {place}.", importer)
            elif depth == _DEEPEST_IMPORT or len(found) == _MAX_IMPORTS:
                limit = f"imports go {_DEEPEST_IMPORT} deep, to {_MAX_IMPORTS} files"
                sources.warn(f"{lead}: {limit}.", importer)
                break
            else:
                with sources.skipping(target):
                    if content := sources.read(target, scope).strip():
                        found.append((Path(real), content))
                        waiting.append((Path(real), content, depth + 1))
    return found


def _scope(document: Document, place: SearchPath) -> tuple[When, tuple[str, ...]]:
    keys = [key for key in _SCOPE_KEYS if key in document.fields]
    globs = tuple(glob for key in keys for glob in document.items(key, nested=True) if glob)
    # Copilot needs no open file to apply these.
    is_everywhere = globs and keys == ["applyto"] and _EVERYTHING.issuperset(globs)
    if document.flag("alwaysapply", False) or is_everywhere:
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
    for each in sources.workspace.project.folders(folder) if folder else ():
        if each != sources.profile.root:
            files += _files_in(sources, each, "project")
    by_text: dict[str, AgentsFile] = {}
    for file in files:
        first = by_text.setdefault(file.text, file)
        if first.path != file.path:
            sources.replaced[file.path] = first.path
    return list(by_text.values())


def _files_in(sources: Sources, folder: Path, scope: Scope) -> Iterator[AgentsFile]:
    choices, personal = [f"{folder}/{name}" for name in OWN_NAMES], []
    if sources.other_agents and scope == "global":
        choices += map(in_home, _IN_HOME)
    elif sources.other_agents and folder.name != ".claude":
        choices += (f"{folder}/{name}" for name in OTHER_NAMES)
        personal.append(f"{folder}/{PERSONAL_NAME}")
    for group in (choices, personal):
        paths = [Path(name) for name in group if os.path.lexists(name)]
        for position, path in enumerate(paths, 1):
            with sources.skipping(path):
                if text := sources.read(path, scope).strip():
                    sources.replaced.update(dict.fromkeys(paths[position:], path))
                    yield AgentsFile(path, scope, text, folder, is_main=group is choices)
                    for other, content in _imported(sources, path, scope, text):
                        yield AgentsFile(other, scope, content, folder, is_main=False)
                    break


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
