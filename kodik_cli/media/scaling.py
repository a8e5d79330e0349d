"""Making a picture small enough for a provider. Pillow is loaded only when there is a picture."""

import warnings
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


class Picture(NamedTuple):
    data: bytes
    media_type: str
    # Why no model can be sent it, as a clause that starts with "it".
    problem: str | None = None
    # What was done to make it fit, as in "scaled from 9000×200 to 2000×44".
    change: str | None = None


def fit_image(data: bytes, media_type: str, size: int = SENT_BYTES) -> Picture:
    """Within `LONGEST_SIDE` and `size` bytes. A picture that fits already keeps its bytes."""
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
    """Scales `picture` in place until it fits."""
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
