"""What a call gave back, as text and pictures."""

import base64

from mcp import types

from kodik_cli.codec import dumps


def content_of(result: types.CallToolResult) -> tuple[str, list[bytes]]:
    """Return the text, and what the server calls images. Nothing has checked their bytes."""
    texts, images = [], []
    for block in result.content:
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
    # A server that gives both is meant to say the same in each.
    if result.structured_content is not None and not texts and not images:
        texts.append(dumps(result.structured_content))
    return "\n".join(texts), images


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        return b""
