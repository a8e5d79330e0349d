"""What a server sends, as text and images."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mcp import types

from kodik_cli.codec import dumps, load_json

_MAX_COMPARED_VALUES = 1000


def content_of(blocks: Iterable[Any], structured: object = None) -> tuple[str, list[bytes]]:
    """Return the text, and what the server calls images. Nothing has checked their bytes."""
    texts, images = [], []
    for block in blocks:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        match part:
            case types.TextContent():
                texts.append(part.text)
            case types.TextResourceContents():
                texts.append(f"{part.uri}:\n{part.text}")
            case types.ResourceLink():
                texts.append(f"{part.name}: {part.uri}")
            case types.ImageContent():
                images.append(_decoded(part.data))
            case types.BlobResourceContents() if (part.mime_type or "").startswith("image/"):
                images.append(_decoded(part.blob))
            case _:
                texts.append(f"[Content of the type {part.mime_type or 'binary'} is left out.]")
    if structured is not None and not (texts and _repeats(structured, texts)):
        texts.append(dumps(structured))
    return "\n".join(texts), images


def _repeats(structured: object, texts: list[str]) -> bool:
    """Tell whether the texts hold every value already. Often they are only a summary."""
    with suppress(ValueError):
        if load_json(texts[0]) == structured:
            return True
    whole, values = "\n".join(texts), list(islice(_values(structured), _MAX_COMPARED_VALUES))
    return len(values) < _MAX_COMPARED_VALUES and all(
        str(each) in whole or dumps(each) in whole or json.dumps(each) in whole for each in values
    )


def _values(data: object) -> Iterator[object]:
    if isinstance(data, dict | list):
        for member in data.values() if isinstance(data, dict) else data:
            yield from _values(member)
    elif data is not None:
        yield data


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        return b""
