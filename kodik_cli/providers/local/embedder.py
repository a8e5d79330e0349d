"""Sentence embeddings computed in this process."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.events import Emit
from kodik_cli.profile.paths import Profile
from kodik_cli.providers.local.sources import EMBEDDING, WEIGHTS
from kodik_cli.providers.local.store import is_here, pull, require_extra
from kodik_cli.text import one_line, valid_unicode

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Encoding

_MAX_TOKENS = 256


class LocalEmbedder:
    def __init__(
        self,
        name: str,
        profile: Profile,
        cancel: CancelToken,
        emit: Emit,
        *,
        download: bool = False,
    ) -> None:
        self.name = "local/minilm" if name == "local" else name
        require_extra()
        if self.name != "local/multilingual" and not find_spec("onnxruntime"):
            raise UsageError(
                f"{self.name} needs onnxruntime, which has no build for this Python or machine. "
                "Use local/multilingual, Python 3.11 to 3.14, or an embedding endpoint."
            )
        if not download and not is_here(self.name, profile):
            raise UsageError(f"{self.name} is not downloaded. `kodik index build` downloads it.")
        file = pull(self.name, profile, cancel, emit, kind=EMBEDDING)
        try:
            self._tokenizer = _load_tokenizer(file)
            self._encode = _load_weights(file) if file.suffix == WEIGHTS else _load_onnx(file)
        # Neither library has a base class of its own for errors.
        except Exception as error:
            raise ProviderError(f"{name} failed to load: {one_line(str(error), 200)}") from None

    def embed(self, texts: Sequence[str], cancel: CancelToken) -> list[list[float]]:
        from tokenizers import Truncation

        # One text at a time: on a CPU, a batch only adds padding to compute.
        vectors, limit = [], Truncation(_MAX_TOKENS)
        for text in texts:
            cancel.check()
            tokens = self._tokenizer.encode(valid_unicode(text), padding=None, truncation=limit)
            try:
                vectors.append(self._encode(tokens))
            except Exception as error:
                why = one_line(repr(error), 200)
                raise ProviderError(f"{self.name} does not work as a text encoder: {why}") from None
        return vectors


def _load_tokenizer(file: Path) -> "CompiledTokenizer":
    from tokenizers import Tokenizer

    # Published repositories keep the network in an onnx/ folder, below the tokenizer.
    for folder in file.parents[:2]:
        if (folder / "tokenizer.json").is_file():
            return Tokenizer.from_file(folder / "tokenizer.json").compile()
    raise FileNotFoundError(f"there is no tokenizer.json beside {file}.")


def _load_weights(file: Path) -> "Callable[[Encoding], list[float]]":
    # More threads gain little on one short text, and they spin while other programs need the CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kodik_cli.providers.local.roberta import Roberta

    network = Roberta(file)
    return lambda tokens: network.encode(tokens.ids).tolist()


def _load_onnx(file: Path) -> "Callable[[Encoding], list[float]]":
    # Without this, the runtime reports on its use to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def encode(tokens: "Encoding") -> Any:
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {one.name: np.array([known[one.name]], np.int64) for one in session.get_inputs()}
        # Most encoders give a vector for each token; some have pooled them already.
        return np.atleast_2d(session.run(None, inputs)[0][0]).mean(axis=0).tolist()

    return encode
