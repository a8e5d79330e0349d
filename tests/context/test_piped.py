import os
import re
import sys

import pytest

from kodik_cli.cancel import Cancelled
from kodik_cli.context import capture
from kodik_cli.context.capture import compose
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.messages import Draft
from tests.support.helpers import write_files
from tests.support.images import PNG
from tests.support.model_server import call

LOG = "ошибка сборки в @a.py\n  строка вторая \n"


@pytest.fixture
def send(tmp_path, monkeypatch, workspace, profile, cancel):
    def send(data, window=200_000):
        (tmp_path / "input").write_bytes(data)
        with (tmp_path / "input").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            attachment = capture.read_piped(profile, cancel, ignore)
        draft = Draft("why?", str(workspace.root), (attachment,) if attachment else ())
        site = {"workspace": workspace, "profile": profile, "emit": ignore}
        return compose(draft, files=tmp_path / "files", window=window, **site)

    return send


@pytest.fixture
def writer(monkeypatch):
    """The open end of a pipe that is stdin."""
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@pytest.mark.parametrize(
    "data",
    [
        *(LOG.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1251")),
        *(LOG.replace("\n", ending).encode() for ending in ("\r\n", "\0", "\0\0\n")),
        ("10%\r90%\r\x1b[1;31m" + LOG.replace("\n", "\x1b[0m\n")).encode(),
    ],
)
def test_text_reads_the_same_however_it_comes(send, data):
    assert send(data).text == f"why?\n\n### Piped input\n```\n{LOG}```"


def test_blank_input_is_no_attachment(send):
    assert send(b"").attachments == send(b" \r\n").attachments == ()


@pytest.mark.parametrize(("window", "most"), [(200_000, 64 * 1024), (4000, 4000)])
def test_long_input_goes_as_its_ends_and_a_file(send, window, most):
    data = "".join(f"строка {number}\n" for number in range(20_000)).encode()
    text = send(data, window).text
    assert most - 100 < len(text.encode()) < most + 400
    assert "```\nстрока 0\n" in text and text.endswith("строка 19999\n```")
    with open(re.search(r"The whole is in (.+)", text)[1], "rb") as whole:
        assert whole.read() == data


def test_an_image_is_attached_and_other_binary_is_refused(send):
    composed = send(PNG)
    assert (composed.text, composed.images[0].media_type) == ("why?", "image/png")
    with pytest.raises(UsageError, match="cut off"):
        send(PNG[:30])
    with pytest.raises(UsageError, match="binary"):
        send(bytes(range(256)))


def test_input_past_the_limit_is_refused_before_it_ends(writer, monkeypatch, profile, cancel):
    monkeypatch.setattr(capture, "MAX_PIPED_BYTES", 10)
    writer.write(b"more than ten bytes")
    with pytest.raises(UsageError, match="is over"):
        capture.read_piped(profile, cancel, ignore)


def test_silence_is_explained_and_late_input_is_kept(writer, monkeypatch, profile, cancel):
    monkeypatch.setattr(capture, "SILENT_SECONDS", 0)

    def answer(notice):
        writer.write(notice.text.encode())
        writer.close()

    digest = capture.read_piped(profile, cancel, answer).digest
    assert "--no-stdin" in (profile.blobs / digest[:2] / digest[2:]).read_text()


def test_the_wait_can_be_cancelled(writer, monkeypatch, profile, cancel):
    monkeypatch.setattr(capture, "SILENT_SECONDS", 0)
    with pytest.raises(Cancelled):
        capture.read_piped(profile, cancel, lambda notice: cancel.cancel("stop"))


def test_ask_takes_piped_text_as_data_and_a_mention_as_a_grant(kodik, server, root, home):
    write_files(root, {"a.py": ""})
    write_files(home, {"notes.txt": "from outside"})
    server.script(call("read_file", path=str(home / "notes.txt")), "Done.")
    kodik("ask", "see", "@~/notes.txt", stdin=LOG)
    assert f'### Mentions\n- file: "{home}/notes.txt"\n\n### Piped input' in server.requests[0].text
    assert "from outside" in server.requests[1].last


def test_ask_sends_nothing_after_a_wrong_mention_or_binary_input(kodik, server):
    kodik("ask", "explain", "@nothing.py", code=3)
    kodik("ask", "explain", stdin=bytes(100), code=2)
    assert not server.requests
