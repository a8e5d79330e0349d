import gzip
import socket
import threading
import zlib
from contextlib import contextmanager
from dataclasses import replace

import pytest

from kodik_cli.cancel import Cancelled
from kodik_cli.errors import ToolError
from kodik_cli.ports import Effects
from kodik_cli.tools import web
from kodik_cli.tools.web import hides_private_host, parse_address
from tests.support.jobs import Turn
from tests.support.local_servers import dead_address
from tests.support.model_server import ModelServer, verbatim
from tests.support.network import SITE, resolve_only, self_signed


def page(body, kind="text/html", status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return verbatim(body, status, {"content-type": kind} | named)


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    return resolve_only(monkeypatch, SITE, "localhost")


@pytest.fixture
def tools(root, profile):
    return Turn(root, profile, sandboxed=False).tools


@pytest.fixture
def site():
    with ModelServer(key=None) as site:
        yield site


@pytest.fixture
def fetch(tools, site):
    def fetch(reply, fragment=""):
        site.pages["/v1/page"] = reply
        return tools("web_fetch", url=f"{site.url}/page{fragment}").content

    return fetch


def test_html_comes_out_as_markdown_without_the_chrome(fetch, site):
    content = fetch(
        page(
            "<head><title>Guide</title><style>p{}</style></head><nav>Menu</nav><main>"
            '<h2>Set-up</h2><p>Call <code>read_file</code>, see <a href="../api">the API</a>.</p>'
            '<img src="data:image/png;base64,AAAA" alt="A chart"><script>track()</script>'
            "<pre>if a &lt; b:\n    pass</pre></main><footer>Legal</footer>"
        )
    )
    link = f"[the API](http://127.0.0.1:{site.port}/api)"
    assert content.partition("\n")[2] == (
        f"````\n# Guide\n\n## Set-up\n\nCall `read_file`, see {link}.\n\n[image: A chart]\n\n"
        "```\nif a < b:\n    pass\n```\n````"
    )


@pytest.mark.parametrize(
    "reply",
    [
        page("<p>Привет, мир</p>".encode("koi8-r"), "text/html; charset=KOI8-R"),
        page('<meta charset="windows-1251"><p>Привет, мир</p>'.encode("cp1251")),
        page('<meta charset="koi8-r"><p>Привет, мир</p>', "text/html; charset=utf-8"),
        page("Привет, мир".encode("utf-16"), "text/plain; charset=iso-8859-1"),
        page("Привет, мир", "text/plain; charset=no-such-thing"),
        page("Привет, мир".encode("cp1251"), "text/plain"),
        page('{"said": "Привет, мир"}', "application/json"),
        page(gzip.compress("Привет, мир".encode()), content_encoding="gzip"),
        page(zlib.compress("Привет, мир".encode()), content_encoding="deflate"),
        page("<div>" * 1200 + "Привет, мир"),
        page("<html><head><title>Unclosed</title><body>Привет, мир"),
    ],
)
def test_text_is_read_however_it_is_served(fetch, reply):
    assert "Привет, мир" in fetch(reply)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (page("<h1>No such page</h1>", status=404), r"status 404\.\n```\n# No such page"),
        (page(b"%PDF-1.7", "application/pdf"), "application/pdf, not text"),
        (page(b"\0\1\2\3\0\0\xff", "application/octet-stream"), "not text"),
        (page(b"junk", content_encoding="gzip"), "damaged"),
        (page(b"junk", content_encoding="br"), "cannot unpack"),
        (page("", status=302, location="/v1/page"), "redirects more than"),
        (page("", status=302, location="file:///notes.txt"), "https://"),
        (page("", status=302, location=f"http://{SITE}/"), "only from localhost"),
    ],
)
def test_what_cannot_be_read_is_explained(fetch, reply, words):
    with pytest.raises(ToolError, match=words):
        fetch(reply)


def test_a_long_page_comes_in_parts_that_lose_nothing(fetch, tools):
    tools.context = replace(tools.context, result_bytes=2000)
    lines = [f"строка {number}" for number in range(400)]
    reply = page("\n".join(lines), "text/plain")
    parts = [fetch(reply, f"#part={number}") for number in range(1, 6)]
    assert "#part=2" in parts[0] and "Next" not in parts[-1]
    assert all(len(part.encode()) <= 2000 for part in parts)
    assert [line for part in parts for line in part.splitlines() if "строка" in line] == lines
    with pytest.raises(ToolError, match="1 to 5"):
        fetch(reply, "#part=6")


def test_the_size_is_capped_after_unpacking(site, tools):
    packed = gzip.compress(b"a" * 4 * web.MAX_BYTES, 1)
    site.pages["/v1/page"] = page(packed, "text/plain", content_encoding="gzip")
    time = web.Allowance(tools.context.cancel)
    got = web.download(parse_address(f"{site.url}/page"), tools.authorized.append, time)
    assert (len(got.body), got.is_cut) == (web.MAX_BYTES, True)


def test_each_redirect_passes_the_gate_before_it_is_followed(fetch, site, tools):
    site.pages["/moved"] = page("Here now.")
    assert "Here now." in fetch(page("", status=301, location="/moved#top"))
    assert tools.authorized == [Effects(url=f"http://127.0.0.1:{site.port}/moved")]

    def deny(effects):
        raise ToolError("denied")

    tools.context = replace(tools.context, authorize=deny)
    with pytest.raises(ToolError, match="denied"):
        fetch(page("", status=301, location="/moved"))
    assert site.visited.count("/moved") == 1


def test_a_name_is_looked_up_once_judged_and_verified(tools, lookups, monkeypatch, tmp_path):
    context, certificate = self_signed(tmp_path, f"DNS:{SITE}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with ModelServer(key=None, tls=context) as secure:
        secure.pages["/"] = page("Inside.")
        url = f"https://{SITE}:{secure.port}/"
        assert "Inside." in tools("web_fetch", url=url).content
        assert tools.authorized == [Effects(url=url, private_address=True)]
        assert lookups == [SITE, "127.0.0.1"]
        with pytest.raises(ToolError, match="certificate verify failed"):
            tools("web_fetch", url=f"https://localhost:{secure.port}/")


def test_a_dead_or_unknown_host(tools):
    with dead_address() as address, pytest.raises(ToolError, match="cannot be fetched"):
        tools("web_fetch", url=address)
    with pytest.raises(ToolError, match="cannot be found"):
        tools("web_fetch", url="absent.example.test")


@contextmanager
def silent_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def test_a_silent_server_runs_out_of_time_or_is_cancelled(tools, monkeypatch):
    with silent_address() as address:
        with monkeypatch.context() as patch, pytest.raises(ToolError, match=r"0\.1 s"):
            patch.setattr(web, "SECONDS", 0.1)
            tools("web_fetch", url=address)
        threading.Timer(0.05, tools.context.cancel.cancel, ["stop"]).start()
        with pytest.raises(Cancelled):
            tools("web_fetch", url=address)


# The rules below are tested on the checks alone, which make no connection.
@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("https://169.254.1.1/", "link-local"),
        ("http://[fe80::1]/", "link-local"),
        ("https://[::ffff:169.254.1.1]/", "link-local"),
        ("https://0xa9fe0101/", "link-local"),
        ("http://example.test/", "Try https://example.test/"),
        ("http://10.0.0.1/", "only from localhost"),
        ("ftp://example.test/", "https://"),
        ("https://example.test:99999/", "https://"),
        ("https://me:secret@example.test/", "password"),
        ("https://[oops/", "not a valid address"),
        ("https://example.test/\udcff\n", "not a valid address"),
        ("", "https://"),
    ],
)
def test_addresses_that_are_refused(address, words):
    with pytest.raises(ToolError, match=words):
        parse_address(address)


def test_any_address_of_a_name_can_make_it_private_or_refused():
    url = parse_address(SITE)
    assert not hides_private_host(url, ["93.184.215.14", "2606:4700::1"])
    for private in ("10.0.0.1", "127.0.0.1", "fd12::1"):
        assert hides_private_host(url, ["93.184.215.14", private])
    with pytest.raises(ToolError, match="link-local"):
        hides_private_host(url, ["93.184.215.14", "169.254.1.1"])
    with pytest.raises(ToolError, match="resolves to another"):
        hides_private_host(parse_address("http://app.localhost/"), ["93.184.215.14"])
