"""Telling a picture by its bytes, and whether a model can take it."""

import re
import zlib
from typing import NamedTuple

from kodik_cli.media.scaling import Picture, fit_image

IMAGE_BYTES = 20 * 1024 * 1024
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a.{0,7}[^ -~\s]",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
    "heic": rb"\0...ftyp(?:hei[cxms]|mif1)",
    "avif": rb"\0...ftypavi[fs]",
}


class ImageKind(NamedTuple):
    media_type: str
    # Why no model can be sent it, as a clause that starts with "it".
    problem: str | None = None


def sniff_image(data: bytes) -> ImageKind | None:
    """None: no image. Of a large file, `IMAGE_BYTES + 1` bytes are enough to judge by."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return ImageKind(f"image/{kind}", _problem(kind, data))
    return None


def as_picture(data: bytes) -> Picture | None:
    """The image as it can be sent, scaled if need be. None: no image."""
    kind = sniff_image(data)
    if kind is None:
        return None
    if kind.problem:
        return Picture(data, *kind)
    is_png = kind.media_type == "image/png"
    return fit_image(_without_damaged_metadata(data) if is_png else data, kind.media_type)


def _without_damaged_metadata(png: bytes) -> bytes:
    """Browsers skip an optional chunk whose checksum is wrong. Strict decoders refuse the file."""
    kept, start = [png[:8]], 8
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
        if chunk[4:8] == b"IEND":
            break
    return b"".join([*kept, png[start:]])


def _problem(kind: str, data: bytes) -> str | None:
    if kind not in ("png", "jpeg", "gif", "webp"):
        return f"it is {kind.upper()}, and models take only PNG, JPEG, GIF and WebP"
    if len(data) > IMAGE_BYTES:
        return f"it is larger than {IMAGE_BYTES >> 20} MiB"
    # A provider refuses a broken image, and with it every later request of the session.
    return None if _is_whole(kind, data) else "it is cut off or damaged"


def _is_whole(kind: str, data: bytes) -> bool:
    if kind == "png":
        return data[12:16] == b"IHDR" and b"IEND\xaeB`\x82" in data
    if kind == "jpeg":
        # The end marker must follow the start of a scan.
        return 0 < data.find(b"\xff\xda") < data.rfind(b"\xff\xd9")
    if kind == "gif":
        return data.rstrip(b"\0\r\n").endswith(b";")
    return len(data) >= 8 + int.from_bytes(data[4:8], "little")
