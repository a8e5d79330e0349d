import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import LockOption, argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.ports import Embedder
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.locks import is_locked, locked
from kodik_cli.search.dependencies import package_path
from kodik_cli.search.index import Index, IndexAccess, index_file
from kodik_cli.search.meaning import (
    HINT,
    Status,
    build_vectors,
    builder_error,
    builder_lock,
    builder_log,
    find,
    read_status,
    start_builder,
)
from kodik_cli.search.names import Hit
from kodik_cli.search.query import MAX_HITS, embed_query
from kodik_cli.text import byte_size, counted, one_line

verbs = Verbs()

Scope = Annotated[str | None, option("--path PATH", "Only this folder, file or installed package.")]


@verbs.add("enable", "kodik index enable", "kodik index enable openai/text-embedding-3-small")
def enable(
    invocation: Invocation,
    model: Annotated[str, argument("MODEL", "The embedding model.")] = "local/multilingual",
) -> None:
    """Turn on search by meaning.

    This downloads the model, saves it as embedding_model, and starts to make this workspace's
    vectors in the background. `kodik config unset embedding_model` turns it off.
    """
    from kodik_cli.profile.config_edit import write_setting

    embed_query(_connect(invocation, model, download=True), "code", invocation.cancel)
    path = write_setting(invocation.profile, None, "embedding_model", model)
    in_force = _model_now(invocation)
    if in_force != model:
        invocation.output.warn(f"A variable or the workspace's settings choose {in_force} here.")
    start_builder(_access(invocation, None))
    invocation.output.done(
        {"embedding_model": model, "path": str(path)},
        f"Search by meaning is on, with {model}. Vectors are being made in the background; "
        "`kodik index status` shows how far they are.",
    )


@verbs.add("build", "kodik index build", "KODIK_EMBEDDING_MODEL=local kodik index build --path src")
def build(invocation: Invocation, path: Scope = None, lock_fd: LockOption = None) -> None:
    """Bring the index up to date, and wait for its vectors.

    A search does this by itself, but leaves the vectors to the background. An interrupted build
    goes on from where it was.
    """
    access = _access(invocation, path)
    changes = access.run(Index.update)
    if model := invocation.settings.embedding_model:
        _build_vectors(invocation, access, model, in_background=lock_fd is not None)
    state = _status(invocation)
    invocation.output.done(
        state._asdict() | changes._asdict(),
        f"Read {counted(changes.indexed, 'changed file')} and dropped {changes.removed:,}. "
        f"{_describe(state)}",
    )


@verbs.add("status", "kodik index status")
def status(invocation: Invocation) -> None:
    """Show what the index holds, and where it is."""
    state = _status(invocation)
    in_use = " Another kodik is using it now." if state.in_use else ""
    if state.building:
        in_use = " Vectors are being made."
    elif error := builder_error(Path(state.path)):
        invocation.output.warn(f"The last build of vectors failed. {error}")
    invocation.output.result(state._asdict(), f"{_describe(state)}{in_use}\n{state.path}")


@verbs.add(
    "search",
    "kodik index search where are retries scheduled",
    "kodik index search --path src --json 'token refresh' | jq -r '.[].path'",
)
def search_(
    invocation: Invocation,
    words: Annotated[list[str], argument("QUERY", "A question, or some keywords.")],
    path: Scope = None,
    limit: Annotated[int, option("--limit N", "The most hits.", min=1, max=MAX_HITS)] = 10,
) -> None:
    """Find the code that is most relevant to a question."""
    query, model = " ".join(words), invocation.settings.embedding_model
    connect = partial(_connect, invocation, model) if model else None
    hits = find(_access(invocation, path), query, limit, connect)
    fields = ("path", "start_line", "end_line", "score")
    data = [{field: getattr(hit, field) for field in fields} | _role(hit) for hit in hits]
    rows = (
        [hit.place, f"{hit.score:.2f}", one_line(hit.telling_lines(query, 1)[0][1])] for hit in hits
    )
    invocation.output.table(data, ("place", "score", "line"), rows)
    if not hits and not invocation.output.json:
        invocation.output.note("Nothing matches." if model else f"Nothing matches. {HINT}")


def _role(hit: Hit) -> dict[str, str]:
    if hit.used_in is not None:
        return {"used_in": hit.used_in}
    return {"defines": hit.defines} if hit.defines else {}


def _build_vectors(
    invocation: Invocation, access: IndexAccess, model: str, *, in_background: bool
) -> None:
    """Compute the missing vectors. In the background, inherit the lock and download nothing."""
    lock = builder_lock(access.file)
    if in_background:
        os.nice(10)
    elif is_locked(lock):
        invocation.output.note("Waiting for the vectors that are being made in the background.")
    with nullcontext() if in_background else locked(lock, invocation.cancel):
        embedder = _connect(invocation, model, download=not in_background)
        build_vectors(access, embedder, lambda: _model_now(invocation) == model)
        builder_log(access.file).write_bytes(b"")


def _access(invocation: Invocation, path: str | None) -> IndexAccess:
    workspace = invocation.workspace
    if path and (source := workspace.denier(Path(path).absolute())):
        raise UsageError(f"{path} is not indexed: {source} denies it.")
    scope = Path(os.path.realpath(path)) if path else workspace.root
    if path and not scope.exists():
        scope = package_path(workspace, path) or scope
    emit = invocation.output.emit
    return IndexAccess(workspace, invocation.profile, scope, invocation.cancel, emit)


def _connect(invocation: Invocation, model: str, *, download: bool = False) -> Embedder:
    from kodik_cli.providers.embeddings import connect_embedder

    settings, emit = invocation.settings, invocation.output.emit
    return connect_embedder(
        model, settings, invocation.profile, invocation.cancel, emit, download=download
    )


def _model_now(invocation: Invocation) -> str | None:
    """Return the embedding model's setting, which may have changed since the command began."""
    return load_settings(invocation.profile, invocation.workspace.root, ignore).embedding_model


def _status(invocation: Invocation) -> Status:
    return read_status(index_file(invocation.workspace, invocation.profile))


def _describe(state: Status) -> str:
    if not state.chunks:
        return "The index is empty."
    made = f", {state.vectors:,} with vectors from {state.embedding_model}"
    return (
        f"The index has {counted(state.files, 'file')} in {counted(state.chunks, 'chunk')}"
        f"{made if state.vectors else ''}, and takes {byte_size(state.bytes)}."
    )
