"""What an editor sends with a message. None of it grants more than a mention would."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from kodik_cli.context.attachments import Collector
from kodik_cli.context.blocks import PASTED
from kodik_cli.context.excerpts import keep, plain_text
from kodik_cli.context.mention_syntax import quote
from kodik_cli.errors import UsageError
from kodik_cli.media.images import as_picture
from kodik_cli.messages import Attachment
from kodik_cli.text import one_line, valid_unicode

# Zed writes #L3:7, and others #L3-L7 or #L3-7.
_LINES = re.compile(r"L?([1-9]\d{0,8})(?:[-:]L?([1-9]\d{0,8}))?")


class _Place(NamedTuple):
    # None for what is no file on this machine, such as a new buffer or a web page.
    path: Path | None
    first: int | None = None
    last: int | None = None


class EditorCollector(Collector):
    """Each method returns the words that stand for the item in the message."""

    def add_link(self, uri: str) -> str:
        path, first, last = place = _locate(uri)
        if path is None:
            return uri
        if _exists(path):
            try:
                self._add_path(path, first, last)
            except UsageError as error:
                self._warn(f"{error} The file is mentioned without the range.")
                self._add_path(path)
        elif not self._is_denied("visible", path):
            self._warn(f"{self._target(path)} is not saved, so the model gets only its name.")
            self._add(Attachment("visible", self._target(path)))
        return self._words(uri, place)

    def add_text(self, uri: str, text: str) -> str:
        """A selection or a buffer goes as the editor has it, whatever the disk holds."""
        path, first, last = place = _locate(uri)
        if not (path and self._is_denied("file", path)):
            if path and _exists(path):
                self._add_path(path)
            target = self._target(path) if path else _name(uri)
            digest = keep(self._profile, valid_unicode(text).encode(), store=self._store)
            self._add(Attachment("editor", target, first, last, digest))
        return self._words(uri, place)

    def add_bytes(self, uri: str, data: bytes) -> str:
        path = (place := _locate(uri)).path
        if path and self._is_denied("file", path):
            return self._words(uri, place)
        if picture := as_picture(data):
            if picture.problem:
                raise UsageError(f"The image cannot be sent: {picture.problem}.")
            digest = keep(self._profile, picture.data, store=self._store)
            self._add(Attachment("image", PASTED, digest=digest, media_type=picture.media_type))
            return self._words(uri, place) if path else ""
        if path and _exists(path):
            return self.add_link(uri)
        if (text := plain_text(data)) is None:
            raise UsageError("An attachment is neither text nor an image. Save it and mention it.")
        return self.add_text(uri, text.decode())

    def _words(self, uri: str, place: _Place) -> str:
        if place.path is None:
            return f"[{_name(uri)}]"
        lines = f"#L{place.first}-L{place.last}" if place.first else ""
        return f"@{quote(self._workspace.display(place.path))}{lines}"


def _locate(uri: str) -> _Place:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return _Place(None)
    name = unquote(parts.path, errors="surrogateescape")
    is_local = parts.scheme in ("file", "") and parts.netloc in ("", "localhost")
    path = Path(name) if is_local and name.startswith("/") and "\0" not in name else None
    if lines := _LINES.fullmatch(parts.fragment):
        return _Place(path, int(lines[1]), int(lines[2] or lines[1]))
    return _Place(path)


def _exists(path: Path) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def _name(uri: str) -> str:
    return one_line(valid_unicode(uri.partition("#")[0]).replace("\0", ""), 120) or PASTED
