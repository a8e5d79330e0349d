"""What a name such as `local/tiny` stands for: a file on this machine, or files on the hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import UsageError

CHAT, EMBEDDING, WEIGHTS = ".gguf", ".onnx", ".safetensors"


class HubModel(NamedTuple):
    repository: str
    # A part of the wanted file's name, when the repository has several.
    variant: str = ""
    revision: str = "main"


DEFAULT = HubModel("ibm-granite/granite-4.1-3b-GGUF")
# kodik converts this one itself, so it takes the very files that the converter was checked on.
TINY = HubModel("ibm-granite/granite-4.0-350m", revision="bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2")
MINILM = HubModel("Xenova/all-MiniLM-L6-v2")
# kodik runs this one's weights itself, so it too is pinned.
MULTILINGUAL = HubModel(
    "ibm-granite/granite-embedding-107m-multilingual",
    revision="d6cffd338414d6a1c1f5decfad5fec62eebc90d5",
)
ALIASES = {
    "local": DEFAULT,
    "local/tiny": TINY,
    "local/minilm": MINILM,
    "local/multilingual": MULTILINGUAL,
}

_HUB_NAME = r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:[:/]([\w./-]{1,100}))?"
_SHARD = r"-\d{5}-of-\d{5}(?=\.gguf$)"
# Best first: the usual balance of size and quality.
_PREFERRED = ("q4_k_m.gguf", "q4_0.gguf", "q8_0.gguf", "model_quantized.onnx", "model.onnx")
_TINY_FILES = (
    "config.json",
    "chat_template.jinja",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)


def parse_name(name: str) -> HubModel | Path:
    if name in ALIASES:
        return ALIASES[name]
    rest = name.removeprefix("local/")
    on_hub = re.fullmatch(_HUB_NAME, rest, re.ASCII)
    is_file = rest.endswith((CHAT, EMBEDDING))
    if is_file and os.path.isfile(path := os.path.expanduser(rest)):
        return Path(os.path.abspath(path))
    if on_hub and not on_hub[1].endswith((CHAT, EMBEDDING)):
        return HubModel(on_hub[1], on_hub[2] or "")
    if is_file:
        raise UsageError(f"There is no model file {os.path.abspath(os.path.expanduser(rest))}.")
    raise UsageError(
        f"{name} names no embedded model. "
        "Use local, local/tiny, local/OWNER/REPOSITORY or local/PATH.gguf."
    )


def name_of(model: HubModel) -> str:
    spelled = f"local/{model.repository}:{model.variant}".removesuffix(":")
    return next((alias for alias, known in ALIASES.items() if known == model), spelled)


def choose_files(model: HubModel, paths: Sequence[str], suffixes: tuple[str, ...]) -> list[str]:
    """The files to download, out of a repository's `paths`."""
    if model == TINY:
        return list(_TINY_FILES)
    if model == MULTILINGUAL:
        return ["config.json", "tokenizer.json", "model.safetensors"]
    # A large GGUF comes in shards. An mmproj file is a vision add-on, and no model by itself.
    wholes = {path: re.sub(_SHARD, "", path) for path in paths if "mmproj" not in path.lower()}
    offered = sorted({whole for whole in wholes.values() if whole.endswith(suffixes)})
    if not offered:
        raise UsageError(f"{model.repository} holds no {' or '.join(suffixes)} file.")
    chosen = _choose_variant(model, offered)
    if chosen.endswith(EMBEDDING):
        return ["tokenizer.json", *(path for path in paths if path.startswith(chosen))]
    return [path for path, whole in wholes.items() if whole == chosen]


def _choose_variant(model: HubModel, offered: list[str]) -> str:
    variant = re.sub(_SHARD, "", model.variant).lower()
    # At the start of a word, so that F16 does not match BF16.
    matching = [path for path in offered if re.search(f"(?<![a-z0-9]){variant}", path.lower())]
    for ending in ("", variant + CHAT, variant + EMBEDDING, *_PREFERRED):
        preferred = [path for path in matching if path.lower().endswith(ending)]
        if len(preferred) == 1:
            return preferred[0]
    raise UsageError(
        f"Name one file, as in local/{model.repository}:{(matching or offered)[0]}\n"
        f"The repository has {', '.join(offered[:12])}{' and more' if len(offered) > 12 else ''}."
    )
