"""A prompt's blocks as a draft. Only what the user typed is searched for mentions.

The protocol does not mark that. Editors send a selection, a rule or a page as plain text too,
either inside a tag or in a block of its own ahead of the question.
"""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from acp import schema

from kodik_cli.context.attachments import EditorCollector
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit
from kodik_cli.messages import Draft
from kodik_cli.runtime.handle import Target
from kodik_cli.workspace.root import Workspace

_TAGGED = r"(?s)\s*<([\w-]+)(?: [^<>]*)?>(.*)</\1>\s*"
# As avante.nvim and CodeCompanion put one into the question's own block.
_SELECTION = (
    r"(?sm)(<(?:selected_code|attachment)\b.*</(?:selected_code|attachment)>|^````.*^````$)"
)
# avante.nvim repeats the history with each message, and sends the new message in the same form.
_ASKED, _ANSWERED = "previous_user_message", "previous_assistant_message"
# What could be taken for a mention or an address, or is more than a remark.
_MORE_THAN_WORDS = r"[@<\n]|\w\.\w|:\S"


def draft_of(blocks: Sequence[Any], cwd: Path, target: Target, emit: Emit) -> tuple[Draft, str]:
    """Return the draft, and the question in it."""
    collector = EditorCollector(
        cwd, Workspace(target.root), target.handle.profile, emit, store=True
    )
    parts = list(_parts(blocks, is_new=target.is_new))
    is_command = any(is_typed and part.startswith("/") for part, is_typed in parts)
    text, question, follows_text = "", "", False
    for part, is_typed in parts:
        is_text = isinstance(part, str)
        if is_typed:
            words = collector.add_mentions((), part, target.handle.id)
        elif not is_text:
            words = _collect(part, collector)
        elif is_command or re.search(_MORE_THAN_WORDS, part.strip()):
            collector.add_text("context", part)
            continue
        else:
            words = part
        text = _joined(text, words, "\n" if is_text and follows_text else " ")
        if is_typed or (question and not is_text):
            question = _joined(question, words, " ")
        follows_text = is_text
    if not (text.strip() or collector.attachments):
        raise UsageError("The message is empty.")
    return Draft(text.strip(), str(cwd), tuple(collector.attachments)), question.strip()


def _joined(text: str, words: str, gap: str) -> str:
    is_glued = text[-1:].strip() and words[:1].strip() and words[0] not in ".,;:!?)"
    return text + gap * bool(is_glued or (gap == "\n" and not text.endswith("\n"))) + words


def _parts(blocks: Sequence[Any], *, is_new: bool) -> Iterator[tuple[Any, bool]]:
    """Yield texts and other blocks, each with whether the user typed it."""
    parts = [b.text if isinstance(b, schema.TextContentBlock) else b for b in blocks]
    tags = [re.fullmatch(_TAGGED, part) if isinstance(part, str) else None for part in parts]
    names = [tag[1] if tag else "" for tag in tags]
    asked = [(at, tag[2]) for at, tag in enumerate(tags) if tag and tag[1] == _ASKED]
    plain = [at for at, part in enumerate(parts) if isinstance(part, str) and part.strip()]
    plain = [at for at in plain if not names[at] or len(parts) == 1]
    if asked and (not plain or names[plain[0]]):
        # The newest comes first, unless the answers come too.
        at, parts[at] = asked[-1 if _ANSWERED in names else 0]
        plain = [at]
    for at, part in enumerate(parts):
        if at in plain:
            # Typed text goes on after a link, and a mere image does not make two texts one.
            ahead = (n for n in range(at + 1, len(parts)) if blocks[n].type != "image")
            is_typed = next((n for n in ahead if not names[n]), None) not in plain
            for number, piece in enumerate(re.split(_SELECTION, part)):
                if piece:
                    yield piece, is_typed and number % 2 == 0
        elif names[at] != "system_context" and (is_new or names[at] not in (_ASKED, _ANSWERED)):
            yield part, False


def _collect(block: Any, collector: EditorCollector) -> str:
    """Attach the block and return its words."""
    match block:
        case schema.ResourceContentBlock(uri=uri):
            return collector.add_link(uri)
        case schema.ImageContentBlock(uri=uri, data=data):
            return collector.add_bytes(uri or "", _decoded(data))
        case schema.EmbeddedResourceContentBlock(resource=resource):
            if isinstance(resource, schema.TextResourceContents):
                return collector.add_text(resource.uri, resource.text)
            return collector.add_bytes(resource.uri, _decoded(resource.blob))
    raise UsageError(f"kodik takes no {block.type} in a message.")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UsageError("An attachment is not valid base64.") from None
