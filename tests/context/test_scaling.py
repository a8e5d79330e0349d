"""Images are made to fit what providers take."""

from io import BytesIO

import pytest
from PIL import Image as Pillow

from kodik_cli.media.images import SENT_BYTES, as_picture
from kodik_cli.messages import Image
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.providers.fitting import Images
from tests.support.helpers import write_files
from tests.support.images import PNG, picture
from tests.support.tools import Toolbox


def opened(data):
    return Pillow.open(BytesIO(data))


@pytest.mark.parametrize(
    ("kind", "mode", "colour"),
    [
        ("png", "L", 128),
        ("png", "I;16", 128 * 257),
        ("png", "RGBA", (128, 128, 128, 128)),
        ("gif", "L", 128),
        ("jpeg", "CMYK", (127, 127, 127, 0)),
        ("webp", "RGB", (128, 128, 128)),
    ],
)
def test_a_long_image_keeps_its_shape_and_colour(kind, mode, colour):
    fitted = as_picture(picture(kind, (90, 9000), mode, colour=colour))
    image = opened(fitted.data)
    assert (image.size, image.get_format_mimetype()) == ((20, 2000), fitted.media_type)
    assert image.convert("L").getpixel((5, 5)) == pytest.approx(128, abs=3)


def test_an_image_that_fits_keeps_its_bytes():
    assert as_picture(PNG) == (PNG, "image/png", None, None)


def test_a_heavy_image_is_compressed_before_it_loses_pixels():
    fitted = as_picture(picture("png", (1100, 1000), "RGB", noisy=True))
    assert len(fitted.data) <= SENT_BYTES and opened(fitted.data).size == (1100, 1000)


def test_a_photograph_stays_upright():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    assert opened(as_picture(picture("jpeg", (4000, 100), exif=exif)).data).size == (50, 2000)


def test_what_cannot_be_decoded_is_not_sent():
    data = picture("png", (3000, 30), noisy=True)
    assert as_picture(data[:500] + data[-12:]).problem == "it is cut off or damaged"
    assert "too many pixels" in as_picture(picture("png", (14_000, 14_000), "1", colour=0)).problem


def test_read_file_says_that_it_scaled(root, workspace, profile):
    write_files(root, {"wide.png": picture("png", (4000, 20))})
    output = Toolbox(workspace, profile)("read_file", path="wide.png")
    assert "scaled from 4000×20 to 2000×10" in output.content
    assert opened(BlobStore(profile.blobs).get(output.images[0].digest)).size == (2000, 10)


def test_for_a_gateway_the_large_images_shrink_until_nothing_is_left_to_gain(profile):
    blobs, noise = BlobStore(profile.blobs), picture("png", (600, 600), noisy=True)
    large, small = (Image(blobs.put(data), "image/png", "a.png") for data in (noise, PNG))
    images = Images(blobs)
    assert images.shrink([large, small]) == [large]
    copy, same = map(images.shown, (large, small))
    assert same == small and len(images.read(copy)) <= len(noise) // 3
    assert opened(images.read(copy)).get_format_mimetype() == copy.media_type
    assert not all(images.shrink([large, small]) for _ in range(3))
