"""Smaller copies of a request's images, for a gateway that answers 413 and states no limit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kodik_cli.messages import AssistantMessage, Image, Message

# Below this an image is no longer worth sending, and is hardly what the gateway objects to.
_LEAST_BYTES = 20_000
_DIVISOR = 3


class Shrinker:
    """The copies live in memory. The session keeps the originals, for a server that takes them."""

    def __init__(self, read_blob: Callable[[str], bytes]) -> None:
        self._read_blob = read_blob
        self._copies: dict[Image, Image] = {}
        self._data: dict[str, bytes] = {}

    def shrink(self, images: Sequence[Image]) -> list[Image]:
        """Cuts the largest to a third, and the others to that size. Returns those that it cut."""
        sizes = {image: len(self.read(self._copies.get(image, image))) for image in images}
        from kodik_cli.media.images import fit_image

        limit = max(sizes.values(), default=0) // _DIVISOR
        shrunk = []
        for image in (image for image, size in sizes.items() if _LEAST_BYTES <= limit < size):
            picture = fit_image(self._read_blob(image.digest), image.media_type, limit)
            if len(picture.data) <= limit:
                copy = Image(f"{image.digest}-{limit}", picture.media_type, image.name)
                self._data[copy.digest], self._copies[image] = picture.data, copy
                shrunk.append(image)
        return shrunk

    def apply(self, message: Message) -> Message:
        if not self._copies or isinstance(message, AssistantMessage) or not message.images:
            return message
        return replace(message, images=tuple(self._copies.get(one, one) for one in message.images))

    def read(self, image: Image) -> bytes:
        return self._data.get(image.digest) or self._read_blob(image.digest)
