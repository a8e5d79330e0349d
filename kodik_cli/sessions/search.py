"""Ranked full-text search. What a user types is words to find, and never query syntax."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kodik_cli.codec import dumps
from kodik_cli.errors import UsageError
from kodik_cli.profile.database import Database
from kodik_cli.sessions.index import WORD, add_entries, normalize, project_token, split_humps
from kodik_cli.sessions.log import parse_record
from kodik_cli.sessions.markdown import Position, cursor_at
from kodik_cli.sessions.store import in_project
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry, entry_of, searchable_text

# Ranking is what a search spends its time on, and a common word matches most messages.
MAX_RANKED = 2000
_MAX_WORDS = 64
_SHORTEST_PREFIX = 3
_SNIPPET_WIDTH = 150
_SNIPPET_LEAD = 40


class Hit(NamedTuple):
    session_id: str
    title: str
    message: int
    role: str
    snippet: str
    # Reads on from this message.
    cursor: str


class Found(NamedTuple):
    hits: list[Hit]
    # Of those ranked, which are at most `MAX_RANKED`.
    matches: int
    newest_only: bool
    # By session, where each has only its best hit.
    folded: Mapping[str, int] = {}


def search_profile(database: Database, query: str, root: Path | None, limit: int) -> Found:
    """Search every session, or those of the project at `root`."""
    with database.transaction(write=False):
        keys, newest_only = _ranked(database, query, root)
        hits = [_stored_hit(database, key, query) for key in keys[:limit]]
    return Found(hits, len(keys), newest_only)


def search_sessions(database: Database, query: str, root: Path | None, limit: int) -> Found:
    """As `search_profile`, with one hit for each session."""
    with database.transaction(write=False):
        keys, newest_only = _ranked(database, query, root)
        sql = "SELECT session_id, value FROM json_each(?) JOIN records ON records.id = value"
        rows = database.query(f"{sql} ORDER BY key", [dumps(keys)])
        best: dict[str, int] = {}
        for session_id, key in rows:
            best.setdefault(session_id, key)
        hits = [_stored_hit(database, key, query) for key in list(best.values())[:limit]]
    return Found(hits, len(best), newest_only, Counter(row[0] for row in rows))


def search_transcript(transcript: Transcript, query: str, limit: int) -> Found:
    """Search one session or snapshot, in an index made for the purpose."""
    with closing(Database.in_memory()) as scratch, scratch.transaction():
        add_entries(scratch, Path(), enumerate(transcript.entries))
        keys, newest_only = _ranked(scratch, query, None)
    source = transcript.id, transcript.title, transcript.version
    hits = [_hit(*source, transcript.entries[key], query) for key in keys[:limit]]
    return Found(hits, len(keys), newest_only)


def _ranked(database: Database, query: str, root: Path | None) -> tuple[list[int], bool]:
    terms = _terms(query)
    if not terms:
        return [], False
    if root:
        scope, values = in_project(root)
        paths = database.query(f"SELECT DISTINCT workspace FROM sessions WHERE {scope}", values)
        workspaces = {root, *(Path(os.fsdecode(path)) for [path] in paths)}
        terms.append(f"({' OR '.join(map(project_token, workspaces))})")
    rows = database.query(
        "SELECT rowid, bm25(message_index) FROM message_index WHERE message_index MATCH ?"
        " ORDER BY rowid DESC LIMIT ?",
        (" AND ".join(terms), MAX_RANKED + 1),
    )
    best = sorted(rows[:MAX_RANKED], key=lambda row: row[1])
    return [row[0] for row in best], len(rows) > MAX_RANKED


def _terms(query: str) -> list[str]:
    """An FTS5 expression for each run of characters between spaces."""
    if not query.strip():
        raise UsageError("Give some words to search for.")
    runs = [re.findall(WORD, normalize(run)) for run in query.split()]
    if sum(map(len, runs)) > _MAX_WORDS:
        raise UsageError(f"A search takes {_MAX_WORDS} words at most.")
    return [f"({' OR '.join(_spellings(words))})" for words in runs if words]


def _spellings(words: Sequence[str]) -> list[str]:
    phrase = " ".join(words)
    if re.fullmatch(f"[а-я]{{{_SHORTEST_PREFIX},}}", phrase.lower()):
        return [f'"{prefix}"*' for prefix in _russian_prefixes(phrase.lower())]
    return [f'"{form}"' for form in dict.fromkeys([phrase, " ".join(map(split_humps, words))])]


def _russian_prefixes(word: str) -> list[str]:
    """SQLite stems only English, so the forms of a Russian word are found by how they start."""
    from snowballstemmer import stemmer

    stem = word[: max(len(stemmer("russian").stemWord(word)), _SHORTEST_PREFIX)]
    # The stemmer does not know the vowel that comes and goes, as in ошибка and ошибок.
    if with_vowel := re.fullmatch("(.{3,})[ое]к", stem):
        return [stem, f"{with_vowel[1]}к"]
    if re.fullmatch(".{2,}[^аеиоуыэюя]к", stem):
        return [stem, f"{stem[:-1]}ок", f"{stem[:-1]}ек"]
    return [stem]


def _stored_hit(database: Database, record_id: int, query: str) -> Hit:
    [row] = database.query(
        "SELECT records.*, title, version, number FROM records"
        " JOIN sessions ON sessions.id = session_id"
        " JOIN message_index ON message_index.rowid = records.id WHERE records.id = ?",
        [record_id],
    )
    entry = entry_of(parse_record(row), row["number"])
    assert entry is not None
    return _hit(row["session_id"], row["title"], row["version"], entry, query)


def _hit(source_id: str, title: str, version: int, entry: TranscriptEntry, query: str) -> Hit:
    cursor = cursor_at(source_id, version, Position(entry.number - 1))
    snippet = _snippet(" ".join(searchable_text(entry).split()), query)
    return Hit(source_id, title, entry.number, entry.role, snippet, cursor)


def _snippet(text: str, query: str) -> str:
    """The stretch of the text that has the most words of the query."""
    words = [part for word in re.findall(WORD, query) for part in split_humps(word).split()]
    places = [_places(text, word) for word in words]

    def words_after(start: int) -> int:
        end = start + _SNIPPET_WIDTH - _SNIPPET_LEAD
        return sum(any(start <= place < end for place in found) for found in places)

    first = max(sorted(place for found in places for place in found), key=words_after, default=0)
    start = 0
    if first > _SNIPPET_LEAD and len(text) > _SNIPPET_WIDTH:
        start = text.find(" ", first - _SNIPPET_LEAD, first) + 1 or first - _SNIPPET_LEAD
    end = start + _SNIPPET_WIDTH
    return ("…" if start > 0 else "") + text[start:end].rstrip() + ("…" if end < len(text) else "")


def _places(text: str, word: str, most: int = 20) -> list[int]:
    """Where the word is. The text may have another form of it, so its ending may be dropped."""
    for length in range(len(word), min(len(word), _SHORTEST_PREFIX) - 1, -1):
        pattern = re.sub("[её]", "[её]", word[:length].lower())
        if places := [match.start() for match in re.finditer(pattern, text, re.IGNORECASE)]:
            return places[:most]
    return []
