"""Answering a question from the index: words first, and meaning where there are vectors."""

import json
import os
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

from kodik_cli.errors import UsageError
from kodik_cli.search.files import read_source
from kodik_cli.search.index import (
    IN_SCOPE,
    Index,
    kind_of,
    kind_weights,
    match_expression,
    query_words,
    split_words,
)
from kodik_cli.search.vectors import Meaning, similarities

_KEYWORDS = (
    "def|class|function\\*?|func|fn|fun|struct|union|enum|trait|interface|type|module|record|"
    "object|macro_rules!|# *define"
)
_NOT_A_TYPE = "return|await|yield|throw|raise|new|else|if|elif|while|for|assert|case|with|not|go"
_MAX_IDENTIFIERS = 3

MAX_HITS = 200

# BM25's weights for a word in the path, in a defined name and in the body.
_COLUMN_WEIGHTS = "3, 4, 1"
_MEANING_SHARE = 0.5
_QUERY_CHARACTERS = 2000
_LINE_CHARACTERS = 200
_MAX_DEFINITIONS = 3


def identifiers(query: str) -> list[str]:
    """A query of one name, as `Pool.acquire()` is, or else the words that only code would have."""
    if alone := re.fullmatch(
        rf"\s*`?(?:(?:{_KEYWORDS}) +)?(?:\w+(?:\.|::))*(\w+)(?:\(\))?`?\s*", query
    ):
        return [alone[1]]
    words = dict.fromkeys(re.findall(r"\w+", query))
    return [word for word in words if re.search(r"_|[a-z][A-Z]", word)][:_MAX_IDENTIFIERS]


def definition_pattern(names: list[str]) -> re.Pattern[str]:
    """For one line. A declaration that ends in a semicolon is no definition."""
    name = f"(?:{'|'.join(map(re.escape, names))})"
    forms = (
        rf"\s*(?:[\w()]+ )*(?:{_KEYWORDS}) +(?:\([^()]*\) |self\.)?{name}\b"
        r"(?! +[*\w]+[;,)\[]|;| \*)",
        rf"(?:(?:export|pub|static|const|let|var|val) )*{name} *(?::[^=]+)?=(?!=)",
        rf"\s*(?:export )?(?:const|let) {name} *= *(?:async )?(?:function|\(.*=>)",
        # A type and then the name, as in C and Java.
        rf"\s*(?!(?:{_NOT_A_TYPE})\b)\w[\w<>\[\],:*& ]*[ *&:]{name}\([^;]*(?:[{{,(]|\{{.*\}})\s*$",
        rf"(?:\w[\w<>\[\](),:*& ]*[ *&:])?{name}\([^;'\"]*(?:\w[ *]+\w+|void)\)\s*$",
        rf"\s*{name}\([^()]*\)(?:: [^;=]+)? \{{\s*$",
        rf"\}} *{name};",
    )
    return re.compile("|".join(forms))


class Hit(NamedTuple):
    path: str
    start_line: int
    end_line: int
    # From 0 to 1, and comparable only among the hits of one search.
    score: float
    lines: list[str]

    @property
    def place(self) -> str:
        return f"{self.path}#L{self.start_line}-L{self.end_line}"

    def telling_lines(self, query: str, count: int) -> list[tuple[int, str]]:
        """The lines that share the most with the query, in order and with their numbers."""
        # The first letters of a word stand in for its stem.
        stems = {word[:5] for word in query_words(query[:_QUERY_CHARACTERS])}

        def shared(line: tuple[int, str]) -> int:
            return len(stems.intersection(word[:5] for word in split_words(line[1]).split()))

        numbered = [line for line in enumerate(self.lines, self.start_line) if line[1].strip()]
        return sorted(sorted(numbered, key=shared, reverse=True)[:count])


def search(index: Index, query: str, limit: int, meaning: Meaning | None = None) -> list[Hit]:
    """Bring the index up to date, and return the best chunks."""
    words = query_words(query[:_QUERY_CHARACTERS])
    if not words:
        raise UsageError("The query has no words. To find punctuation, search with rg.")
    index.update()
    weights = kind_weights(words)
    scores = _by_words(index, match_expression(words), weights)
    if meaning and (cosines := similarities(index, meaning, scores)):
        scores = _fused(index, scores, cosines, weights)
    first = _definitions(index, identifiers(query[:_QUERY_CHARACTERS]), weights)
    places = {hit.place for hit in first}
    others = (hit for hit in _current_hits(index, scores) if hit.place not in places)
    return list(islice(chain(first, others), limit))


def _definitions(index: Index, names: list[str], weights: dict[str, float]) -> list[Hit]:
    """By words alone, a definition loses to any passage that uses the name twice."""
    phrases = [f'"{words}"' for words in map(split_words, names) if words]
    if not phrases:
        return []
    pattern, best = definition_pattern(names), max(weights.values())
    hits = (
        hit._replace(score=1.0)
        for hit in _current_hits(index, _by_words(index, " OR ".join(phrases), weights))
        if weights[kind_of(hit.path)] == best
        and any(pattern.match(line[:_LINE_CHARACTERS]) for line in hit.lines)
    )
    return list(islice(hits, _MAX_DEFINITIONS))


def _by_words(index: Index, match: str, weights: dict[str, float]) -> dict[int, float]:
    weight = " ".join(f"WHEN '{kind}' THEN {weight}" for kind, weight in weights.items())
    rows = index.database.execute(
        f"""SELECT chunks.id, -bm25(words, {_COLUMN_WEIGHTS}) * CASE kind {weight} END AS score
        FROM words CROSS JOIN chunks ON chunks.id = words.rowid
        CROSS JOIN files ON files.id = chunks.file
        WHERE words MATCH :match AND {IN_SCOPE} ORDER BY score DESC LIMIT {MAX_HITS}""",
        {"match": match, **index.bounds},
    ).fetchall()
    return {chunk: score / rows[0][1] for chunk, score in rows}


def _fused(
    index: Index, scores: dict[int, float], cosines: dict[int, float], weights: dict[str, float]
) -> dict[int, float]:
    kinds = index.database.execute(
        """SELECT chunks.id, kind FROM chunks JOIN files ON files.id = chunks.file
        WHERE chunks.id IN (SELECT value FROM json_each(?))""",
        [json.dumps(list(cosines))],
    )
    # Each model has a range of cosines of its own.
    low, high = min(cosines.values()), max(cosines.values())
    # A chunk that has no vector yet keeps the score of its words.
    return scores | {
        chunk: (1 - _MEANING_SHARE) * scores.get(chunk, 0)
        + _MEANING_SHARE * weights[kind] * (cosines[chunk] - low) / (high - low or 1)
        for chunk, kind in kinds
    }


def _current_hits(index: Index, scores: dict[int, float]) -> Iterator[Hit]:
    """Best first, less the chunks of a file that has changed since the update."""
    read = cache(partial(read_source, index.workspace))
    for chunk in sorted(scores, key=scores.__getitem__, reverse=True):
        [(path, digest, start, end)] = index.database.execute(
            """SELECT path, files.digest, start_line, end_line
            FROM chunks JOIN files ON files.id = chunks.file WHERE chunks.id = ?""",
            [chunk],
        )
        source = read(path)
        if source.digest == digest:
            lines = source.lines[start - 1 : end]
            yield Hit(os.fsdecode(path), start, end, round(scores[chunk], 4), lines)
