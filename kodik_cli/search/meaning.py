"""A search as users get it: by the vectors that are there, while the rest are being made."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import ProviderError, StorageError, UsageError
from kodik_cli.events import Notice, Progress
from kodik_cli.ports import Embedder
from kodik_cli.profile.detached import last_line, start_kodik
from kodik_cli.profile.locks import is_locked, try_lock
from kodik_cli.search.index import Index, IndexAccess
from kodik_cli.search.names import Hit
from kodik_cli.search.query import count_chunks, count_missing, embed_query, search

HINT = "This search went by words alone. `kodik index enable` turns on search by meaning."
# The chunks of a few fresh edits are not worth a word.
_NOTABLE_SHARE = 0.1


class Status(NamedTuple):
    path: str
    in_use: bool
    bytes: int = 0
    files: int = 0
    chunks: int = 0
    vectors: int = 0
    embedding_model: str | None = None
    building: bool = False


def builder_lock(file: Path) -> Path:
    return file.with_suffix(".builder")


def builder_log(file: Path) -> Path:
    return file.with_suffix(".log")


def builder_error(file: Path) -> str | None:
    """Return what ended the last build in the background, if an error did."""
    said = last_line(builder_log(file))
    return said.removeprefix("error: ") if said.startswith("error: ") else None


def read_status(file: Path) -> Status:
    in_use, building = is_locked(file.with_suffix(".lock")), is_locked(builder_lock(file))
    empty = Status(str(file), in_use, building=building)
    if not file.exists():
        return empty
    try:
        with closing(sqlite3.connect(file)) as database:
            # A first build makes the file a moment before its tables.
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return empty
            counts = database.execute(
                """SELECT count(DISTINCT file), count(*), count(signs), (SELECT name FROM embedder)
                FROM chunks"""
            ).fetchone()
    except sqlite3.DatabaseError as error:
        raise StorageError(f"The code index failed: {error}. Run `kodik index build`.") from None
    return Status(str(file), in_use, file.stat().st_size, *counts)._replace(building=building)


def start_builder(access: IndexAccess) -> None:
    """Start a build in the background, unless one is at work already."""
    file = access.file
    if (lock := try_lock(builder_lock(file))) is None:
        return
    try:
        arguments = ["index", "build", "-q", "--path", str(access.scope)]
        start_kodik(access.profile, arguments, lock, builder_log(file), access.workspace.root)
    finally:
        os.close(lock)


def build_vectors(
    access: IndexAccess, embedder: Embedder, is_wanted: Callable[[], bool] = lambda: True
) -> None:
    """Embed the chunks that lack a vector. The index is free for searches while the model works."""
    probe = embed_query(embedder, "code", access.cancel)
    access.run(probe.adopt)
    done, total = 0, access.run(count_missing)
    while is_wanted() and (batch := access.run(probe.pending)):
        vectors = embedder.embed(list(batch.values()), access.cancel)
        if [len(vector) for vector in vectors] != [len(probe.vector)] * len(batch):
            raise ProviderError(f"{embedder.name} sent vectors of the wrong number or size.")
        access.run(partial(probe.store, batch, vectors))
        done += len(batch)
        if done < total:
            access.emit(Progress("Embedding", done, total, "chunks"))
    if done:
        access.emit(Progress("Embedding", done, done, "chunks"))


def find(
    access: IndexAccess, query: str, limit: int, connect: Callable[[], Embedder] | None
) -> list[Hit]:
    """Search, and have missing vectors made. `connect` gives the embedder, if one is set."""
    try:
        meaning = connect and embed_query(connect(), query, access.cancel)
    except (ProviderError, UsageError) as error:
        access.emit(Notice(f"Searching by words alone. {error}", "warning"))
        meaning = None

    def look(index: Index) -> tuple[list[Hit], float]:
        hits = search(index, query, limit, meaning)
        missing = count_missing(index) if meaning else 0
        return hits, missing and missing / count_chunks(index)

    hits, missing_share = access.run(look)
    if missing_share:
        if failure := builder_error(access.file):
            text = f"The last build of vectors failed, and starts again. {failure}"
            access.emit(Notice(text, "warning"))
        elif missing_share > _NOTABLE_SHARE:
            share = f"{missing_share:.0%} of the code"
            access.emit(Notice(f"Vectors are being made in the background; {share} has none yet."))
        start_builder(access)
    return hits
