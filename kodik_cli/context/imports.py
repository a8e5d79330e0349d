"""`@file` in instructions brings that file in, as far as a link could."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.context.mention_syntax import Reading, looks_like_path, next_at_sign, readings
from kodik_cli.memory.sources import Scope, Sources
from kodik_cli.workspace.root import as_stored

_DEEPEST = 5
_MAX_FILES = 100


def imported_by(sources: Sources, path: Path, scope: Scope, text: str) -> list[tuple[Path, str]]:
    """Each file once, with its text: those that `text` names, then those that they name."""
    found: list[tuple[Path, str]] = []
    top, seen = sources.top_for(path), {os.path.realpath(path)}
    waiting = deque([(path, text, 0)])
    while waiting:
        importer, body, depth = waiting.popleft()
        for name, target in _imports(sources, importer, scope, body):
            real = os.path.realpath(target)
            if real in seen:
                continue
            seen.add(real)
            lead = f"Skipped @{name} in {sources.show(importer)}"
            if scope == "project" and (place := sources.why_closed(target, top)):
                sources.warn(f"{lead}: it names {place}.", importer)
            elif depth == _DEEPEST or len(found) == _MAX_FILES:
                limit = f"imports go {_DEEPEST} deep, to {_MAX_FILES} files"
                sources.warn(f"{lead}: {limit}.", importer)
                break
            else:
                with sources.skipping(target):
                    if content := sources.read(target, scope).strip():
                        found.append((Path(real), content))
                        waiting.append((Path(real), content, depth + 1))
    return found


def at_words(text: str) -> Iterator[tuple[list[Reading], bool]]:
    """The ways to read each `@word` outside Markdown code, and whether it is a line of its own."""
    position = 0
    while (at := next_at_sign(text, position)) is not None:
        position = at + 1
        if options := list(readings(text, position)):
            end = options[0].end
            starts_line = at == 0 or text[at - 1] == "\n"
            yield options, starts_line and not text[end : end + 2].partition("\n")[0].strip()


def _imports(
    sources: Sources, importer: Path, scope: Scope, text: str
) -> Iterator[tuple[str, Path]]:
    """What names no file stays text, as `@types/node` and `@alice` must."""
    # Claude Code starts at the importing file, and Cursor at the root.
    bases = [importer.parent, Path(os.path.realpath(importer)).parent]
    bases += [sources.workspace.root] if scope == "project" else []
    for options, is_alone in at_words(text):
        names = [option.name for option in options if option.name.isprintable()]
        paths = ((n, as_stored(base / os.path.expanduser(n))) for n in names for base in bases)
        if found := next((pair for pair in paths if os.path.isfile(pair[1])), None):
            yield found
        elif is_alone and names and looks_like_path(names[0]) and not names[0].endswith("/"):
            place = f"@{names[0]} in {sources.show(importer)}"
            sources.warn(f"Skipped {place}: there is no such file.", importer)
