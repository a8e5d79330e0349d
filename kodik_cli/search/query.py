"""Answering a question from the index: by words first, and by meaning where there are vectors.

Vectors need no numpy: sign bits pick the candidates, and whole vectors rank them.
"""

import heapq
import math
import operator
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.ports import Embedder
from kodik_cli.search.dependencies import in_dependencies
from kodik_cli.search.index import (
    IN_SCOPE,
    Index,
    kind_of,
    kind_weights,
    match_expression,
    query_words,
    read_source,
    split_words,
)
from kodik_cli.search.names import QUERY_CHARACTERS, Hit, Name, look_up, names_in
from kodik_cli.text import head

_BATCH = 32
# What fits the smallest usual encoders.
_TEXT_BYTES = 1200
_CANDIDATES = 200
_CHUNKS_IN_SCOPE = f"chunks JOIN files ON files.id = chunks.file WHERE {IN_SCOPE}"

MAX_HITS = 200

# BM25's weights for a word in the path, in a defined name and in the body.
_COLUMN_WEIGHTS = "3, 4, 1"
_MEANING_SHARE = 0.5
_MAX_BASES = 6


class Meaning(NamedTuple):
    # The embedder's name, and the length of its vectors.
    maker: tuple[str, int]
    vector: list[float]

    def is_of(self, index: Index) -> bool:
        return bool(index.select("* FROM embedder").fetchone() == self.maker)

    def adopt(self, index: Index) -> None:
        """Discard the vectors of any other model."""
        if not self.is_of(index):
            with index.database as database:
                database.execute("UPDATE chunks SET signs = NULL WHERE signs IS NOT NULL")
                database.execute("DELETE FROM vectors")
                database.execute("DELETE FROM embedder")
                database.execute("INSERT INTO embedder VALUES (?, ?)", self.maker)

    def pending(self, index: Index) -> dict[int, str]:
        """Return the next chunks to embed, or none once another model has taken the index over."""
        rows = index.select(f"chunks.id FROM {_CHUNKS_IN_SCOPE} AND signs IS NULL LIMIT {_BATCH}")
        return {chunk: _text_of(index, chunk) for (chunk,) in rows} if self.is_of(index) else {}

    def store(self, texts: dict[int, str], vectors: list[list[float]], index: Index) -> None:
        """Store the vectors, unless a search has since given a chunk's id to another."""
        with index.database as database:
            for (chunk, text), vector in zip(texts.items(), vectors, strict=True):
                row = index.select("signs FROM chunks WHERE id = :id", id=chunk).fetchone()
                if self.is_of(index) and row == (None,) and _text_of(index, chunk) == text:
                    sql = "UPDATE chunks SET signs = ? WHERE id = ?"
                    database.execute(sql, [_signs(vector), chunk])
                    database.execute("INSERT INTO vectors VALUES (?, ?)", [chunk, _pack(vector)])


def embed_query(embedder: Embedder, query: str, cancel: CancelToken) -> Meaning:
    [vector] = embedder.embed([head(query, _TEXT_BYTES)], cancel)
    return Meaning((embedder.name, len(vector)), vector)


def count_chunks(index: Index, condition: str = "1") -> int:
    return int(index.select(f"count(*) FROM {_CHUNKS_IN_SCOPE} AND {condition}").fetchone()[0])


def count_missing(index: Index) -> int:
    return count_chunks(index, "signs IS NULL")


def similarities(index: Index, meaning: Meaning, also: Iterable[int]) -> dict[int, float]:
    """Return the query's cosine to the nearest chunks, and to those in `also` with a vector."""
    meaning.adopt(index)
    wanted = int.from_bytes(_signs(meaning.vector))
    rows = index.select(f"chunks.id, signs FROM {_CHUNKS_IN_SCOPE} AND signs IS NOT NULL")
    distances = (((int.from_bytes(signs) ^ wanted).bit_count(), chunk) for chunk, signs in rows)
    nearest = {chunk for _, chunk in heapq.nsmallest(_CANDIDATES, distances)}
    return {
        chunk: _cosine(meaning.vector, array("b", packed))
        for chunk in nearest.union(also)
        for (packed,) in index.select("vector FROM vectors WHERE chunk = :id", id=chunk)
    }


def _text_of(index: Index, chunk: int) -> str:
    return head("\n".join(index.words_of(chunk)), _TEXT_BYTES)


def _columns(index: Index, chunk: int, names: str) -> Any:
    """Return columns of a chunk and of its file."""
    sql = f"SELECT {names} FROM chunks JOIN files ON files.id = chunks.file WHERE chunks.id = ?"
    return index.database.execute(sql, [chunk]).fetchone()


def _signs(vector: Sequence[float]) -> bytes:
    bits = "".join("1" if number > 0 else "0" for number in vector)
    return int(bits, 2).to_bytes((len(vector) + 7) // 8)


def _pack(vector: Sequence[float]) -> bytes:
    """Pack a byte a number. The scale is lost, which a cosine does not mind."""
    scale = 127 / (max(map(abs, vector)) or 1)
    return array("b", [round(number * scale) for number in vector]).tobytes()


def _cosine(first: Sequence[float], second: Sequence[float]) -> float:
    product: float = sum(map(operator.mul, first, second))
    return product / (math.hypot(*first) * math.hypot(*second) or 1)


def search(index: Index, query: str, limit: int, meaning: Meaning | None = None) -> list[Hit]:
    """Bring the index up to date, and return the best chunks."""
    words = query_words(query[:QUERY_CHARACTERS])
    if not words:
        raise UsageError("The query has no words. To find punctuation, search with rg.")
    index.update()
    weights = kind_weights(words)
    scores = _by_words(index, match_expression(words), weights)
    if meaning and (cosines := similarities(index, meaning, scores)):
        # Each model has a range of cosines of its own.
        low, high = min(cosines.values()), max(cosines.values())
        # A chunk that has no vector yet keeps the score of its words.
        for chunk, cosine in sorted(cosines.items()):
            share = _MEANING_SHARE * weights[_columns(index, chunk, "kind")[0]]
            by_meaning = share * (cosine - low) / (high - low or 1)
            scores[chunk] = (1 - _MEANING_SHARE) * scores.get(chunk, 0) + by_meaning
    named, wants_uses = names_in(query[:QUERY_CHARACTERS])
    first = [hit for name in named for hit in _about(index, name, weights, wants_uses=wants_uses)]
    others = (hit for hit in _current_hits(index, scores) if not any(map(hit.repeats, first)))
    # Some package may define a name by chance, so the project's own best hits go before that.
    guesses = [hit for hit in first if hit.score < 1]
    sure = [hit for hit in first if hit.score == 1]
    return list(islice(chain(sure, islice(others, 2), guesses, others), limit))


def _files_with(index: Index, name: Name, weights: dict[str, float]) -> list[str]:
    """Return the files that have a name's words, starting with those likely to define it."""
    if not (words := split_words(name.own)):
        return []
    owner = split_words(" ".join(name.owners[-1:]))
    matches = [f'"{words}" AND "{owner}"'] * bool(owner) + [f'names: "{words}"', f'"{words}"']
    chunks = chain.from_iterable(_by_words(index, match, weights) for match in matches)
    paths = (os.fsdecode(_columns(index, chunk, "path")[0]) for chunk in chunks)
    return sorted(dict.fromkeys(paths), key=lambda path: -weights[kind_of(path)])


def _inherited(index: Index, name: Name, weights: dict[str, float]) -> list[Hit]:
    """Find the method in the nearest of its class's bases that has it."""

    def definitions(wanted: Name) -> list[Hit]:
        files = _files_with(index, wanted, weights)
        hits = look_up(wanted, files, index.workspace, index.cancel, wants_uses=False)
        return list(filter(wanted.is_defined_by, hits))

    classes = list(name.owners[-1:])
    for owner in islice(classes, _MAX_BASES):
        for found in definitions(Name(owner, (), True))[:1]:
            for base in re.findall(r"\b[A-Z]\w*", found.lines[0].partition(owner)[2]):
                if hits := definitions(name._replace(owners=(base,))):
                    return hits
                classes.append(base)
    return []


def _about(index: Index, name: Name, weights: dict[str, float], *, wants_uses: bool) -> list[Hit]:
    """Find a name's definitions, which by words alone lose to any passage with two uses."""
    ranked = _files_with(index, name, weights)
    hits = look_up(name, ranked, index.workspace, index.cancel, wants_uses=wants_uses)
    # A test's own helper is seldom what a plain word asks for.
    best = max(weights.values())
    hits = [hit for hit in hits if name.is_code or wants_uses or weights[kind_of(hit.path)] == best]
    if any(map(name.is_defined_by, hits)):
        return hits
    found = _inherited(index, name, weights)
    if not found and index.is_whole and split_words(name.own):
        found = in_dependencies(name, ranked, index.workspace, index.cancel, index.emit)
    return found + [hit for hit in hits if not (found and hit.defines)]


def _by_words(index: Index, match: str, weights: dict[str, float]) -> dict[int, float]:
    weight = " ".join(f"WHEN '{kind}' THEN {weight}" for kind, weight in weights.items())
    rows = index.select(
        f"""chunks.id, -bm25(words, {_COLUMN_WEIGHTS}) * CASE kind {weight} END AS score
        FROM words CROSS JOIN chunks ON chunks.id = words.rowid
        CROSS JOIN files ON files.id = chunks.file
        WHERE words MATCH :match AND {IN_SCOPE} ORDER BY score DESC LIMIT {MAX_HITS}""",
        match=match,
    ).fetchall()
    return {chunk: score / rows[0][1] for chunk, score in rows}


def _current_hits(index: Index, scores: dict[int, float]) -> Iterator[Hit]:
    """Yield the hits best first, less those in a file that has changed since the update."""
    read = cache(partial(read_source, index.workspace))
    for chunk in sorted(scores, key=scores.__getitem__, reverse=True):
        columns = _columns(index, chunk, "path, files.digest, start_line, end_line")
        path, digest, start, end = columns
        source = read(path)
        if source.digest == digest:
            lines = source.lines[start - 1 : end]
            yield Hit(os.fsdecode(path), start, end, round(scores[chunk], 4), lines)
