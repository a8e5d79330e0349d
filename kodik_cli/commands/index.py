import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from kodik_cli.commands.base import LOCK, Command, argument, option, verb
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.ports import Embedder
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.locks import is_locked, locked
from kodik_cli.search import meaning
from kodik_cli.search.dependencies import package_path
from kodik_cli.search.index import Index, IndexAccess, index_file
from kodik_cli.search.names import Hit
from kodik_cli.search.query import MAX_HITS, embed_query
from kodik_cli.text import byte_size, counted, one_line

SCOPE = option("--path PATH", "Only this folder, file or installed package.")
MODEL = argument("MODEL", "The embedding model.", "local/multilingual")


class IndexCommand(Command):
    @verb("kodik index enable", "kodik index enable openai/text-embedding-3-small")
    def enable(self, model: str = MODEL) -> None:
        """Turn on search by meaning.

        This downloads the model, saves it as embedding_model, and starts to make this workspace's
        vectors in the background. `kodik config unset embedding_model` turns it off.
        """
        from kodik_cli.profile.config_edit import write_setting

        embed_query(self._connect(model, download=True), "code", self.cancel)
        path = write_setting(self.profile, None, "embedding_model", model)
        if (in_force := self._model_now()) != model:
            self.output.warn(f"A variable or the workspace's settings choose {in_force} here.")
        meaning.start_builder(self._access(None))
        self.output.done(
            {"embedding_model": model, "path": str(path)},
            f"Search by meaning is on, with {model}. Vectors are being made in the background; "
            "`kodik index status` shows how far they are.",
        )

    @verb("kodik index build", "KODIK_EMBEDDING_MODEL=local kodik index build --path src")
    def build(self, path: str | None = SCOPE, lock_fd: int | None = LOCK) -> None:
        """Bring the index up to date, and wait for its vectors.

        A search does this by itself, but leaves the vectors to the background. An interrupted build
        goes on from where it was.
        """
        access = self._access(path)
        changes = access.run(Index.update)
        if model := self.settings.embedding_model:
            # In the background, it has inherited the lock and downloads nothing.
            lock, in_background = meaning.builder_lock(access.file), lock_fd is not None
            if in_background:
                os.nice(10)
            elif is_locked(lock):
                self.output.note("Waiting for the vectors that are being made in the background.")
            with nullcontext() if in_background else locked(lock, self.cancel):
                embedder = self._connect(model, download=not in_background)
                meaning.build_vectors(access, embedder, lambda: self._model_now() == model)
                meaning.builder_log(access.file).write_bytes(b"")
        state = meaning.read_status(access.file)
        read = f"Read {counted(changes.indexed, 'changed file')} and dropped {changes.removed:,}."
        self.output.done(state._asdict() | changes._asdict(), f"{read} {_describe(state)}")

    @verb("kodik index status")
    def status(self) -> None:
        """Show what the index holds, and where it is."""
        state = meaning.read_status(index_file(self.workspace, self.profile))
        in_use = " Another kodik is using it now." if state.in_use else ""
        if state.building:
            in_use = " Vectors are being made."
        elif error := meaning.builder_error(Path(state.path)):
            self.output.warn(f"The last build of vectors failed. {error}")
        self.output.result(state._asdict(), f"{_describe(state)}{in_use}\n{state.path}")

    @verb(
        "kodik index search where are retries scheduled",
        "kodik index search --path src --json 'token refresh' | jq -r '.[].path'",
    )
    def search(
        self,
        words: list[str] = argument("QUERY", "A question, or some keywords."),
        path: str | None = SCOPE,
        limit: int = option("--limit N", "The most hits.", 10, min=1, max=MAX_HITS),
    ) -> None:
        """Find the code that is most relevant to a question."""
        query, model = " ".join(words), self.settings.embedding_model
        connect = partial(self._connect, model) if model else None
        hits = meaning.find(self._access(path), query, limit, connect)
        fields = ("path", "start_line", "end_line", "score")
        data = [{field: getattr(hit, field) for field in fields} | _role(hit) for hit in hits]
        rows = (
            (h.place, f"{h.score:.2f}", one_line(h.telling_lines(query, 1)[0][1])) for h in hits
        )
        self.output.table(data, ("place", "score", "line"), rows)
        if not hits and not self.output.json:
            self.output.note("Nothing matches." if model else f"Nothing matches. {meaning.HINT}")

    def _access(self, path: str | None) -> IndexAccess:
        if path and (source := self.workspace.denier(Path(path).absolute())):
            raise UsageError(f"{path} is not indexed: {source} denies it.")
        scope = Path(os.path.realpath(path)) if path else self.root
        if path and not scope.exists():
            scope = package_path(self.workspace, path) or scope
        return IndexAccess(self.workspace, self.profile, scope, self.cancel, self.output.emit)

    def _connect(self, model: str, *, download: bool = False) -> Embedder:
        from kodik_cli.providers.embeddings import connect_embedder

        settings, emit = self.settings, self.output.emit
        return connect_embedder(model, settings, self.profile, self.cancel, emit, download=download)

    def _model_now(self) -> str | None:
        """Return the embedding model's setting, which may have changed since the command began."""
        return load_settings(self.profile, self.root, ignore).embedding_model


def _role(hit: Hit) -> dict[str, str]:
    if hit.used_in is not None:
        return {"used_in": hit.used_in}
    return {"defines": hit.defines} if hit.defines else {}


def _describe(state: meaning.Status) -> str:
    if not state.chunks:
        return "The index is empty."
    made = f", {state.vectors:,} with vectors from {state.embedding_model}"
    return (
        f"The index has {counted(state.files, 'file')} in {counted(state.chunks, 'chunk')}"
        f"{made if state.vectors else ''}, and takes {byte_size(state.bytes)}."
    )
