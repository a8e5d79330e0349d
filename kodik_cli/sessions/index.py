"""The full-text index of messages. It changes in the same transaction as the records do."""

import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, repeat
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.sessions.transcript import TranscriptEntry, searchable_text
from kodik_cli.text import valid_unicode

# Left for `re` to compile on first use: most messages need only the first.
WORD = r"[^\W_]+"
_HUMP = "(?<=[a-zа-я0-9])(?=[A-ZА-Я])|(?<=[A-ZА-Я])(?=[A-ZА-Я][a-zа-я])"
_UNSPACED_LETTER = "[\u3040-\u30ff\u3400-\u9fff]"
_MERGE_PAGES = 500
_MAX_PAGES_TO_REBUILD = 2000
# FTS5's list of its levels is this row, and takes two bytes a level or more.
_STRUCTURE_ROW = 10
_MAX_STRUCTURE_BYTES = 3000


def normalize(text: str) -> str:
    """What messages and queries alike go through before SQLite's tokenizer."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", valid_unicode(text)).replace("ё", "е").replace("Ё", "Е")
    # Chinese and Japanese put no spaces between words, so each letter counts as one.
    return re.sub(_UNSPACED_LETTER, r" \g<0> ", text) if max(text) >= "\u3040" else text


def split_humps(word: str) -> str:
    """`parseHTTPHeader` as `parse HTTP Header`."""
    return word if word[1:] == word[1:].lower() else re.sub(_HUMP, " ", word)


def project_token(root: Path) -> str:
    """A word in every message of one workspace, so that the index itself filters by project."""
    # The digit keeps the stemmer off it.
    return digest_of(os.fsencode(root))[:20] + "0"


def add_entries(
    database: Database, root: Path, entries: Iterable[tuple[int, TranscriptEntry]]
) -> None:
    """Each entry comes with the key that a match will return."""
    for key, entry in entries:
        text = normalize(searchable_text(entry))
        words = dict.fromkeys(re.findall(WORD, text))
        parts = [split for word in words if (split := split_humps(word)) != word]
        database.query(
            "INSERT INTO message_index (rowid, number, words) VALUES (?, ?, ?)",
            (key, entry.number, " ".join([text, project_token(root), *parts])),
        )


def drop_removed_words(database: Database, cancel: CancelToken) -> None:
    """Removing a row only marks its words as gone. This erases them.

    A rebuild shuts writers out until it ends, so where it can, this merges the segments in steps.
    """
    [(pages, structure_bytes)] = database.query(
        "SELECT count(*), (SELECT length(block) FROM message_index_data WHERE id = ?)"
        " FROM message_index_data",
        [_STRUCTURE_ROW],
    )
    # A small index may have all its segments on one level, and a merge then keeps the marks.
    # Each full merge adds a level, and at 2,000 of them SQLite 3.40 calls the index corrupt.
    if pages <= _MAX_PAGES_TO_REBUILD or structure_bytes > _MAX_STRUCTURE_BYTES:
        database.query("INSERT INTO message_index (message_index) VALUES ('rebuild')")
        return
    merge = "INSERT INTO message_index (message_index, rank) VALUES ('merge', ?)"
    # A negative size starts a merge of everything, and a positive one goes on with it.
    for size in chain([-_MERGE_PAGES], repeat(_MERGE_PAGES)):
        with database.transaction() as connection:
            before = connection.total_changes
            connection.execute(merge, [size])
            if connection.total_changes - before <= 1:
                return
        # Running sessions commit in these gaps.
        cancel.sleep(0.01)
