from pathlib import Path

import pytest

from kodik_cli.media.images import IMAGE_BYTES, sniff_image
from kodik_cli.workspace.root import is_secret_file

WHOLE_IMAGES = {
    "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(21) + b"IEND\xaeB`\x82",
    "jpeg": b"\xff\xd8\xff\xe0" + bytes(16) + b"\xff\xda\0\0\xff\xd9",
    "gif": b"GIF89a\1\0\1\0" + bytes(20) + b"\x44\1\0;",
    "webp": b"RIFF\x14\0\0\0WEBPVP8 " + bytes(12),
}


@pytest.mark.parametrize(("kind", "data"), WHOLE_IMAGES.items(), ids=list(WHOLE_IMAGES))
def test_an_image_is_told_by_its_bytes_and_must_be_whole(kind, data):
    assert sniff_image(data) == (data, f"image/{kind}", None, None)
    assert "cut off" in sniff_image(data[:-2]).problem


def test_an_image_that_no_model_takes_says_why():
    assert "BMP" in sniff_image(b"BM" + bytes(50)).problem
    assert "20 MiB" in sniff_image(WHOLE_IMAGES["png"] + bytes(IMAGE_BYTES)).problem


@pytest.mark.parametrize("data", [b"", b"BMW makes cars", b"GIF89a is a format"])
def test_text_is_no_image(data):
    assert sniff_image(data) is None


@pytest.mark.parametrize("path", [".env", "a/.env.local", "tls.KEY", "/h/.ssh/work", "id_rsa"])
def test_secret_files(path):
    assert is_secret_file(Path(path))


@pytest.mark.parametrize("path", [".env.example", "id_rsa.pub", "secrets.py", "env", ".env/a.py"])
def test_files_that_only_look_secret(path):
    assert not is_secret_file(Path(path))
