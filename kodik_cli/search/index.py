"""A workspace's index: the files that it covers, and their chunks and words in a SQLite file."""

import hashlib
import os
import re
import sqlite3
import time
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.file_locks import open_plain_file
from kodik_cli.encoding import decode_text
from kodik_cli.errors import NotFoundError, StorageError, UsageError, sqlite_cure
from kodik_cli.events import Emit, Notice, Progress
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.disk import journal_mode
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.stamps import is_fresh
from kodik_cli.text import byte_size, valid_unicode
from kodik_cli.withholding.withholder import Withholder
from kodik_cli.workspace.listing import walk
from kodik_cli.workspace.root import Workspace, is_secret_file

MAX_FILES = 150_000
MAX_BYTES = 2_000_000_000
MAX_FILE_BYTES = 1_000_000
_MINIFIED_LINE_LENGTH = 1000
# Every search looks at every file's status. These need not be looked at.
_NEVER_TEXT = (
    *(".png", ".jpg", ".jpeg", ".gif", ".ico", ".webp", ".woff", ".woff2", ".ttf"),
    *(".pyc", ".jar", ".gz", ".zip"),
)


# A file's size and its status time, which every write moves and no program can set back.
# It is a plain tuple because every search makes one for every file.
Stamp = tuple[int, int]

MAX_LINES = 80
_FEWEST_LINES = 12
_USUAL_LINES = 40
_DEFINITION = re.compile(
    # A function in C; a definition by keyword; a constant.
    r"^(?:\w+ \**){1,5}(\w+)\("
    r"|^[ \t]*(?:(?:export|default|public|private|protected|static|abstract|final|async|pub) )*"
    r"(?:def|class|function|func|fn|fun|struct|enum|trait|interface|impl|type|module) "
    r"(?:\([^()\n]*\) )?(\w+)"
    r"|^(?:export )?(?:const |#define )?([A-Z][A-Z_\d]+) ",
    re.MULTILINE,
)

# For each kind: the paths that are of it, and the query words that ask for it.
_KINDS = {
    "generated": (
        r"(^|/)(vendor|third_party|node_modules|locales?)/|[.-]lock(\.json|\.yaml)?$|\.(svg|map|po)$",
        r"lock\w*|vendor\w*|translat\w+|locale\w*|перевод\w*",
    ),
    "test": (
        r"(^|/)(tests?|__tests__|spec|testdata|fixtures)/|(^|/)test_[^/]*$|[._](tests?|spec)\.\w+$",
        r"test\w*|specs?|fixtures?|тест\w*",
    ),
    "prose": (
        r"(^|/)(docs?|documentation)/|\.(md|mdx|rst|adoc)$",
        r"docs?|documentation|guide|manual|readme|tutorial|changelog|документаци\w+",
    ),
}
_UNASKED_WEIGHT = 0.6

_WORD = re.compile(r"[^\W_]+")
_PART_BOUNDARY = re.compile(
    r"(?<=[a-zа-яё\d])(?=[A-ZА-ЯЁ])|(?<=[A-ZА-ЯЁ])(?=[A-ZА-ЯЁ][a-zа-яё]{2})|(?<=[^\W\d]{2})(?=\d)"
)
_LONGEST_WORD = 64
_MAX_QUERY_WORDS = 32
_SHORTEST_STEM = 3
_STOP_WORDS = frozenset(
    _WORD.findall(
        """a an and are as at be by can do does for from has have how i in into is it its of on or
        that the their there this to was we what when where whether which who why whose with
        а в где для зачем и из или к как какой когда ли на не о по почему при с у что это"""
    )
)

FORMAT = 2
# A condition on `files`. `Index.select` supplies its parameters.
IN_SCOPE = "(files.path = :scope OR files.path >= :first AND files.path < :beyond)"
_WORD_COLUMNS = "rowid, path, names, body"

_COMMIT_SECONDS = 2.0
_QUIET_SECONDS = 0.5


T = TypeVar("T")


class Source(NamedTuple):
    digest: str
    # Empty for a file that is not text, is minified or may hold secrets.
    lines: list[str]


def read_source(workspace: Workspace, path: bytes) -> Source:
    if is_secret_file(os.fsdecode(path)):
        return Source("", [])
    try:
        with open(workspace.root / os.fsdecode(path), "rb", opener=open_plain_file) as file:
            data = file.read(MAX_FILE_BYTES) or b""
    except OSError:
        return Source("", [])
    decoded = decode_text(data)
    text = valid_unicode(decoded.text) if decoded else ""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    is_readable = 0 < len(text) <= _MINIFIED_LINE_LENGTH * len(lines)
    return Source(digest_of(data), lines if is_readable else [])


class Chunk(NamedTuple):
    start_line: int
    end_line: int
    text: str
    # What the chunk defines, after the definition that it lies within.
    names: str


def split_chunks(lines: list[str]) -> Iterator[Chunk]:
    start, outer = 0, ""
    while start < len(lines):
        end = _chunk_end(lines, start)
        text = "\n".join(lines[start:end])
        names = [outer] if text[:1].isspace() else []
        for definition in _DEFINITION.finditer(text):
            names.append("".join(definition.groups("")))
            outer = outer if definition[0][0].isspace() else names[-1]
        if text.strip():
            yield Chunk(start + 1, end, text, " ".join(names))
        start = end


def _chunk_end(lines: list[str], start: int) -> int:
    """End a chunk before the least indented paragraph in reach, the nearest to the usual size."""
    if len(lines) - start <= _USUAL_LINES:
        return len(lines)
    limit = min(start + MAX_LINES, len(lines))
    paragraphs = (
        (len(lines[end]) - len(lines[end].lstrip()), abs(end - start - _USUAL_LINES), end)
        for end in range(start + _FEWEST_LINES, limit)
        if not lines[end - 1].strip() and lines[end].strip()
    )
    return min(paragraphs, default=(0, 0, limit))[-1]


def kind_of(path: str) -> str:
    path = path.lower()
    return next((kind for kind, (paths, _) in _KINDS.items() if re.search(paths, path)), "code")


def kind_weights(words: list[str]) -> dict[str, float]:
    """Return what to multiply the score of each kind of file by, for a query."""
    return {"code": 1.0} | {
        kind: 1.0 if any(re.fullmatch(asking, word) for word in words) else _UNASKED_WEIGHT
        for kind, (_, asking) in _KINDS.items()
    }


def split_words(text: str) -> str:
    """Split text, so that `HttpProxy.max_size` gives "httpproxy http proxy max size"."""
    return " ".join(map(_forms, _WORD.findall(unicodedata.normalize("NFC", text))))


def query_words(query: str) -> list[str]:
    """Return a query's words in order, less those that every question has."""
    words = list(dict.fromkeys(split_words(query).split()))
    return ([word for word in words if word not in _STOP_WORDS] or words)[:_MAX_QUERY_WORDS]


def match_expression(words: list[str]) -> str:
    """Match any of the words in FTS5. They hold only letters and digits, so none is syntax."""
    # File names often run two words together, as in useragent.py.
    joined = [
        f'"{first}{second}"' for first, second in pairwise(words) if first + second not in words
    ]
    return " OR ".join([*map(_term, words), *joined])


def _term(word: str) -> str:
    """Spell a word for FTS5, which stems only English. A Russian one becomes a stem's prefix."""
    if re.fullmatch("[а-я]+", word):
        import snowballstemmer

        stem = snowballstemmer.stemmer("russian").stemWord(word)
        if len(stem) >= _SHORTEST_STEM:
            return f'"{stem}"*'
    return f'"{word}"'


@lru_cache(maxsize=1 << 16)
def _forms(word: str) -> str:
    word = word[:_LONGEST_WORD]
    parts = _PART_BOUNDARY.split(word)
    return " ".join([word, *parts] if len(parts) > 1 else parts).lower().replace("ё", "е")


class Changes(NamedTuple):
    indexed: int
    removed: int


def index_file(workspace: Workspace, profile: Profile) -> Path:
    return profile.cache / "index" / f"{digest_of(os.fsencode(workspace.root))[:32]}-{FORMAT}.db"


class Index:
    """Works on the part of the index that covers `scope`, a folder or a file of the workspace."""

    def __init__(self, database: sqlite3.Connection, access: "IndexAccess") -> None:
        self.database = database
        self.workspace, self._profile, self._scope, self.cancel, self.emit = access
        self._secrets = Withholder(self.workspace)
        path = os.fsencode(self.workspace.display(self._scope))
        # "0" is the byte after "/", and no name begins with a run of the last byte this long.
        first, beyond = (b"", b"\xff" * 256) if path == b"." else (path + b"/", path + b"0")
        self._bounds: dict[str, object] = {"scope": path, "first": first, "beyond": beyond}
        self.is_whole = path == b"."

    def select(self, sql: str, **parameters: object) -> sqlite3.Cursor:
        return self.database.execute(f"SELECT {sql}", self._bounds | parameters)

    def update(self) -> Changes:
        """Catch up with the files. What was done before an interruption is kept."""
        present = self._scan()
        known = self.select(f"path, size, changed FROM files WHERE {IN_SCOPE}")
        gone = []
        for path, size, changed in known:
            if path not in present:
                gone.append(path)
            elif present[path] == (size, changed):
                del present[path]
        work: dict[bytes, Stamp | None] = {**dict.fromkeys(gone), **present}
        indexed = 0
        started = committed = time.monotonic()
        for done, (path, stamp) in enumerate(work.items(), 1):
            self.cancel.check()
            if stamp:
                indexed += self._index_file(path, stamp)
            else:
                self._replace_chunks(path, [])
                self.database.execute("DELETE FROM files WHERE path = ?", [path])
            if time.monotonic() - committed > _COMMIT_SECONDS:
                self.database.commit()
                committed = time.monotonic()
            if time.monotonic() - started > _QUIET_SECONDS:
                self.emit(Progress("Indexing", done, len(work)))
        self.database.commit()
        return Changes(indexed, len(gone))

    def _scan(self) -> dict[bytes, Stamp]:
        """Return the files to index, by their paths from the root."""
        root = os.path.join(os.fsencode(self.workspace.root), b"")
        stamps, total = {}, 0
        for path in map(os.fsencode, self._visible_files()):
            try:
                status = os.lstat(root + path)
            except OSError:
                continue
            if 0 < status.st_size <= MAX_FILE_BYTES:
                stamps[path] = status.st_size, status.st_ctime_ns
                total += status.st_size
            if len(stamps) > MAX_FILES or total > MAX_BYTES:
                raise UsageError(
                    f"{self._scope} is too large to index: the limits are {MAX_FILES:,} files and "
                    f"{byte_size(MAX_BYTES)}. Give the path of a folder within it."
                )
        return stamps

    def _visible_files(self) -> Iterator[str]:
        """Links are left out: what one leads to is indexed, or withheld, under its own name."""
        display = self.workspace.display
        # kodik's own folders, with their keys and this index, may lie within the workspace.
        own = tuple(f"{display(each)}/".removeprefix("./") for each in self._profile.own_folders)
        if self._scope.is_file() and not display(self._scope).startswith(own):
            yield display(self._scope)
        for prefix, _, names, _ in walk(self.workspace, self._scope, self.cancel):
            if not prefix.startswith(own):
                yield from [prefix + name for name in names if not name.endswith(_NEVER_TEXT)]

    def _index_file(self, path: bytes, stamp: Stamp) -> bool:
        """Index a file, and tell whether its content was new."""
        size, changed = stamp
        now = time.time_ns()
        with suppress(OSError):
            if is_fresh(os.lstat(self.workspace.root / os.fsdecode(path)), now):
                # No file has this time, so the next search reads it again.
                changed = 0
        source = read_source(self.workspace, path)
        known = self.database.execute("SELECT digest FROM files WHERE path = ?", [path]).fetchone()
        # No RETURNING: it needs SQLite 3.35, and RHEL 9 has 3.34.
        self.database.execute(
            """INSERT INTO files (path, size, changed, digest, kind) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (path) DO UPDATE
            SET size = excluded.size, changed = excluded.changed, digest = excluded.digest""",
            [path, size, changed, source.digest, kind_of(os.fsdecode(path))],
        )
        if known == (source.digest,):
            return False
        # Before it is split into words, in which a secret is no longer recognised.
        self._replace_chunks(path, self._secrets.withhold("\n".join(source.lines)).split("\n"))
        return True

    def _replace_chunks(self, path: bytes, lines: list[str]) -> None:
        """Replace a file's chunks. One that has only moved keeps its row, and so its vector."""
        execute, path_words = self.database.execute, split_words(os.fsdecode(path))
        [(file,)] = execute("SELECT id FROM files WHERE path = ?", [path])
        old: dict[bytes, list[int]] = {}
        for row, digest in execute("SELECT id, digest FROM chunks WHERE file = ?", [file]):
            old.setdefault(digest, []).append(row)
        for start, end, text, names in split_chunks(lines):
            digest = hashlib.sha256(f"{names}\n{text}".encode()).digest()[:12]
            if old.get(digest):
                sql = "UPDATE chunks SET start_line = ?, end_line = ? WHERE id = ?"
                execute(sql, [start, end, old[digest].pop()])
                continue
            sql = "INSERT INTO chunks (file, start_line, end_line, digest) VALUES (?, ?, ?, ?)"
            row = execute(sql, [file, start, end, digest]).lastrowid
            words = [path_words, split_words(names), split_words(text)]
            execute(f"INSERT INTO words ({_WORD_COLUMNS}) VALUES (?, ?, ?, ?)", [row, *words])
            packed = zlib.compress("\n".join(words).encode(), 1)
            execute("INSERT INTO packed_words VALUES (?, ?)", [row, packed])
        for row in chain.from_iterable(old.values()):
            sql = f"INSERT INTO words (words, {_WORD_COLUMNS}) VALUES ('delete', ?, ?, ?, ?)"
            execute(sql, [row, *self.words_of(row)])
            execute("DELETE FROM chunks WHERE id = ?", [row])

    def words_of(self, chunk: int) -> list[str]:
        """Return the words of a chunk's path, of its names and of its body."""
        [(packed,)] = self.select("words FROM packed_words WHERE chunk = :id", id=chunk)
        return zlib.decompress(packed).decode().split("\n")


class IndexAccess(NamedTuple):
    """Opens the index. Long work takes it and lets it go several times."""

    workspace: Workspace
    profile: Profile
    scope: Path
    cancel: CancelToken
    emit: Emit

    @property
    def file(self) -> Path:
        return index_file(self.workspace, self.profile)

    def run(self, work: Callable[[Index], T]) -> T:
        """Do the work as the index's only user."""
        if not self.workspace.contains(scope := self.scope):
            raise UsageError(
                f"{scope} is outside the workspace, which is all that the index covers."
            )
        if not scope.exists():
            raise NotFoundError(f"There is no file or folder {self.workspace.display(scope)}.")
        self.profile.create()
        with locked(self.file.with_suffix(".lock"), self.cancel, emit=self.emit):
            with suppress(sqlite3.DatabaseError, zlib.error):
                return self._attempt(work)
            text = "The code index was damaged, so kodik is building it anew."
            self.emit(Notice(text, "warning"))
            for part in self.file.parent.glob(f"{self.file.name}*"):
                part.unlink()
            return self._attempt(work)

    def _attempt(self, work: Callable[[Index], T]) -> T:
        schema = Path(__file__).with_name("schema.sql").read_text()
        try:
            with closing(sqlite3.connect(self.file)) as database:
                database.executescript(
                    f"PRAGMA journal_mode={journal_mode(self.file.parent)};"
                    f"PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON; BEGIN; {schema} COMMIT;"
                )
                with self.cancel.on_cancel(database.interrupt):
                    return work(Index(database, self))
        except sqlite3.OperationalError as error:
            cure = f"{sqlite_cure(error)} The index is {self.file}."
            raise StorageError(f"The code index failed: {error}. {cure}") from None
        finally:
            self.cancel.check()
