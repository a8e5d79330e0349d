"""PDF and DOCX files, read by the agent and attached by the user."""

import pytest

from kodik_cli.context.capture import capture, compose
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.profile.blobs import BlobStore
from tests.support.documents import docx, locked_pdf, paragraph, pdf
from tests.support.helpers import write_files
from tests.support.images import picture
from tests.support.tools import Toolbox


@pytest.fixture
def read(root, workspace, profile):
    def read(name, data, *ranges, **changes):
        write_files(root, {name: data})
        return Toolbox(workspace, profile, **changes)("read_file", path=name, ranges=list(ranges))

    return read


@pytest.fixture
def send(root, workspace, profile):
    def send(*words, **options):
        site = {"workspace": workspace, "profile": profile, "emit": send.notices.append}
        draft = capture(words, cwd=root, **site, **options)
        return compose(draft, files=None, window=200_000, **site).text

    send.notices = []
    return send


def test_a_pdf_comes_by_pages_whatever_its_name(read):
    data = pdf("one\nand more", "two", "", "four")
    assert read("terms", data, "1", "3-").content == (
        "[page 1]\none\nand more\n[page 3: empty]\n[page 4]\nfour\n[The document has 4 pages.]"
    )
    with pytest.raises(ToolError, match=r"Page 5 is past the end\. The document has 4 pages"):
        read("terms", data, "5")


def test_a_long_document_says_how_to_read_on(read):
    data = pdf(*["word " * 10 + "\n" + "word " * 10] * 50)
    shown = read("long.pdf", data, result_bytes=1000).content
    assert "[page 5]" in shown and shown.endswith('For the rest, read ranges ["6-50"].]')


def test_a_scanned_page_comes_as_an_image(read, profile):
    output = read("scan.pdf", picture("pdf", (60, 80)))
    [image] = output.images
    assert (image.name, image.media_type) == ("scan.pdf, page 1", "image/jpeg")
    assert BlobStore(profile.blobs).get(image.digest).startswith(b"\xff\xd8")


def test_a_docx_keeps_its_tables_and_is_cut_at_breaks_and_by_length(read):
    cells = "".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in ("max_size", "Цена"))
    body = f'<w:tbl><w:tr>{cells}</w:tr></w:tbl><w:p><w:r><w:br w:type="page"/></w:r></w:p>'
    shown = read("a.docx", docx(body + paragraph("word " * 1000))).content
    assert shown.startswith("[page 1]\n| max_size | Цена |\n| --- | --- |\n[page 2]\nword")
    assert shown.count("word") == 1000 and shown.endswith("[The document has 3 pages.]")


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.pdf", locked_pdf, "it needs a password"),
        ("a.pdf", lambda: pdf("one")[:60], "it is cut off or damaged"),
        ("a.docx", lambda: docx(paragraph("one"))[:90], "it is cut off or damaged"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(500), "it needs a password, or"),
        ("a.docx", lambda: docx(" " * (21 << 20)), "its text and markup unpack to over 20 MiB"),
    ],
)
def test_what_cannot_be_read_says_why(read, name, make, reason):
    with pytest.raises(ToolError, match=f"{name} cannot be read: {reason}"):
        read(name, make())


def test_a_mention_passes_the_path_and_a_range_passes_pages(send, root):
    write_files(root, {"a.pdf": pdf("one", "two", "three")})
    whole = send("@a.pdf")
    assert whole.endswith('read_file gives as text, by pages\n- "a.pdf"') and "three" not in whole
    assert send(attach=["a.pdf:2-9"]).endswith(
        "pages 2-3\n```\n[page 2]\ntwo\n[page 3]\nthree\n```"
    )
    with pytest.raises(UsageError, match="has 3 pages"):
        send("@a.pdf#page=4")
    assert send.notices == []


def test_the_user_is_told_of_a_locked_or_scanned_attachment(send, root):
    write_files(root, {"locked.pdf": locked_pdf(), "scan.pdf": picture("pdf", (60, 80))})
    assert '- file "locked.pdf": it needs a password' in send("@locked.pdf", "@scan.pdf")
    assert [notice.text for notice in send.notices] == [
        "locked.pdf cannot be read: it needs a password.",
        "scan.pdf starts with no text. Scanned pages need a model that sees images.",
    ]
