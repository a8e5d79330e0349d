"""Vectors for texts, from an OpenAI-compatible endpoint or an embedded model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.events import Emit
from kodik_cli.ports import Embedder
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.client import Client
from kodik_cli.providers.endpoints import is_embedded, locate, require_key

# Small enough for every provider's limit on the texts and the tokens of one request.
_BATCH = 32


def connect_embedder(
    name: str,
    settings: Settings,
    profile: Profile,
    cancel: CancelToken,
    emit: Emit,
    *,
    download: bool = False,
) -> Embedder:
    if is_embedded(name):
        from kodik_cli.providers.local.embedder import LocalEmbedder

        return LocalEmbedder(name, profile, cancel, emit, download=download)
    endpoint, model = locate(name, settings)
    if not model:
        raise UsageError(f"embedding_model needs a model's name too: {name.rstrip('/')}/NAME.")
    require_key(endpoint)
    client = Client(replace(endpoint, api="chat"), model)
    return HttpEmbedder(name, client, settings.stall_timeout, emit)


@dataclass
class HttpEmbedder:
    name: str
    client: Client
    timeout: float
    emit: Emit

    def embed(self, texts: Sequence[str], cancel: CancelToken) -> list[list[float]]:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return [vector for batch in batches for vector in self._embed_batch(batch, cancel)]

    def _embed_batch(self, texts: Sequence[str], cancel: CancelToken) -> list[list[float]]:
        # An empty text is refused, and the whole batch with it.
        body = {"model": self.client.model, "input": [text or " " for text in texts]}
        attempt = partial(self.client.fetch, "embeddings", cancel, body, self.timeout)
        with self.client.explaining(cancel):
            document = self.client.retrying(attempt, cancel, self.emit)
        try:
            rows = sorted(document["data"], key=lambda row: row.get("index", 0))
            vectors = [list(map(float, row["embedding"])) for row in rows]
        except (LookupError, TypeError, ValueError, AttributeError):
            vectors = []
        if len(vectors) != len(texts) or not all(vectors):
            raise ProviderError(f"{self.name} gave no vector for some text. Check embedding_model.")
        return vectors
