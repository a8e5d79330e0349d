"""Telling a picture by its bytes, and scaling it so that a model can take it."""

import re
import warnings
import zlib
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

# What every vendor takes. Anthropic allows this side once a request has more than 20 images, and
# Groq allows 4 MB of base64. One rule for all lets a session change its model.
LONGEST_SIDE = 2000
SENT_BYTES = 3_000_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_JPEG_QUALITY = 85
_SHRINK = 0.75
_SMALLEST_SIDE = 64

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


class Picture(NamedTuple):
    data: bytes
    media_type: str
    # Why no model can be sent it, as a clause that starts with "it".
    problem: str | None = None
    # What was done to make it fit, as in "scaled from 9000×200 to 2000×44".
    change: str | None = None


def fit_image(data: bytes, media_type: str, size: int = SENT_BYTES) -> Picture:
    """Fit a picture within `LONGEST_SIDE` and `size` bytes. One that fits keeps its bytes."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            opened = Image.open(BytesIO(data), formats=_FORMATS)
            if max(opened.size) <= LONGEST_SIDE and len(data) <= size:
                return Picture(data, media_type)
            # The new file has no EXIF to say which way is up.
            picture = _in_plain_colours(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError:
        return Picture(data, media_type, "it has too many pixels to be scaled")
    except (OSError, ValueError, SyntaxError):
        return Picture(data, media_type, "it is cut off or damaged")
    before = picture.size
    # PNG keeps the text of a screenshot sharp, and is wasted on a photograph.
    data, kind = _shrink(picture, size, try_png=media_type != "image/jpeg")
    change = "scaled from {}×{} to {}×{}".format(*before, *picture.size)
    return Picture(data, f"image/{kind}", None, "compressed" if picture.size == before else change)


def _shrink(picture: "Image", size: int, *, try_png: bool) -> tuple[bytes, str]:
    """Scale `picture` in place until it fits."""
    side = min(LONGEST_SIDE, max(picture.size))
    while True:
        picture.thumbnail((side, side))
        if try_png and len(png := _saved(picture, "png")) <= size:
            return png, "png"
        jpeg = _saved(_on_white(picture), "jpeg")
        if len(jpeg) <= size or side <= _SMALLEST_SIDE:
            return jpeg, "jpeg"
        side, try_png = int(side * _SHRINK), False


def _in_plain_colours(picture: "Image") -> "Image":
    if picture.mode.startswith("I"):
        # A plain conversion would clip 16-bit grey to white.
        picture = picture.point(lambda level: level / 257).convert("L")
    if picture.has_transparency_data:
        return picture.convert("RGBA")
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def _on_white(picture: "Image") -> "Image":
    from PIL import Image

    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def _saved(picture: "Image", kind: str) -> bytes:
    picture.save(buffer := BytesIO(), kind, quality=_JPEG_QUALITY, icc_profile=None)
    return buffer.getvalue()


def sniff_image(data: bytes) -> Picture | None:
    """Return the image as it is, if it is one. `IMAGE_BYTES + 1` bytes are enough to judge by."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return Picture(data, f"image/{kind}", _problem(kind, data))
    return None


def as_picture(data: bytes) -> Picture | None:
    """Return the image as it can be sent, scaled if need be, or None if it is no image."""
    picture = sniff_image(data)
    if picture is None or picture.problem:
        return picture
    is_png = picture.media_type == "image/png"
    return fit_image(_without_damaged_metadata(data) if is_png else data, picture.media_type)


def _without_damaged_metadata(png: bytes) -> bytes:
    """Drop optional chunks with wrong checksums, which browsers skip and strict decoders refuse."""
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
