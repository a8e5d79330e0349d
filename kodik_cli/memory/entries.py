"""Memory entries as they are on disk. The files are the truth; the index is made from them."""

from collections.abc import Iterable
from pathlib import Path

from kodik_cli.codec import dumps
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.profile.blobs import digest_of
from kodik_cli.text import fold_text, one_line, valid_unicode
from kodik_cli.values import value

# Where Veai and the Kodik IDE keep theirs, which kodik reads and never writes.
FOREIGN_FOLDERS = (".veai/memory", ".kodik/memories")
INDEX_FILE = "MEMORY.md"
INDEX_LINES = 200
DESCRIPTION_WIDTH = 200
NAME_WIDTH = 80


@value
class MemoryEntry:
    name: str
    description: str
    scope: Scope
    path: Path
    document: Document

    @property
    def text(self) -> str:
        return self.document.body

    @property
    def updated(self) -> str:
        return self.document.text("updated") or self.document.text("lastupdated")

    @property
    def index_line(self) -> str:
        return f"- [{self.name}]({valid_unicode(self.path.name)}) — {self.description}"


def load_entries(sources: Sources, scope: Scope) -> list[MemoryEntry]:
    """Return kodik's own with other agents'. Of two with one name, the newer counts."""
    entries = own_entries(sources, scope)
    for entry in foreign_entries(sources) if scope == "project" and sources.other_agents else ():
        same = named(entries, entry.name)
        is_said = any(fold_text(each.text) == fold_text(entry.text) for each in entries)
        if not (is_said or dismissal_file(sources, entry).exists()):
            if same and same.updated and entry.updated > same.updated:
                entries[entries.index(same)] = entry
            elif not same:
                entries.append(entry)
    return entries


def foreign_entries(sources: Sources) -> list[MemoryEntry]:
    folders = (sources.workspace.root / name for name in FOREIGN_FOLDERS)
    return [entry for folder in folders for entry in own_entries(sources, "project", folder)]


def dismissal_file(sources: Sources, entry: MemoryEntry) -> Path:
    """Return what marks another agent's entry as forgotten here, until that agent changes it."""
    key = dumps([str(sources.project), entry.name, entry.text]).encode()
    return sources.profile.root / "memory-history" / "dismissed" / digest_of(key)


def own_entries(sources: Sources, scope: Scope, folder: Path | None = None) -> list[MemoryEntry]:
    """Of two files with one name, a worktree's own counts."""
    paths: dict[str, Path] = {}
    for each in [folder] if folder else sources.memory_folders(scope):
        paths = {path.name: path for path in sources.children(each, scope)} | paths
    entries = []
    for _, path in sorted(paths.items()):
        name = path.name.lower()
        if name.endswith(".md") and name != INDEX_FILE.lower():
            with sources.skipping(path):
                if text := sources.read(path, scope).strip():
                    entries.append(make_entry(path, scope, _document(sources, path, text)))
    return entries


def make_entry(path: Path, scope: Scope, document: Document) -> MemoryEntry:
    name = one_line(valid_unicode(document.text("name") or path.stem), NAME_WIDTH)
    description = valid_unicode(document.text("description") or first_line(document.body))
    return MemoryEntry(name, one_line(description, DESCRIPTION_WIDTH), scope, path, document)


def first_line(text: str) -> str:
    return one_line(text.lstrip("# \t\n").partition("\n")[0], DESCRIPTION_WIDTH)


def named(entries: Iterable[MemoryEntry], name: str) -> MemoryEntry | None:
    """By its name, or else by its file's."""
    wanted = fold_text(name)
    found = [e for e in entries if wanted in map(fold_text, (e.name, e.path.stem, e.path.name))]
    return min(found, key=lambda entry: fold_text(entry.name) != wanted, default=None)


def _document(sources: Sources, path: Path, text: str) -> Document:
    try:
        return parse(text)
    except UsageError as error:
        sources.warn(f"{sources.show(path)} is read as plain text: {error}.")
        return Document({}, text, {})
