"""Allowed hosts, against loopback servers that the tests start. No other name is looked up."""

import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kodik_cli.errors import UsageError
from kodik_cli.sandbox.gateway import Gateway
from kodik_cli.sandbox.hosts import expand_hosts, is_listed, parse_host
from tests.support.helpers import require, write_files
from tests.support.jobs import choose_backend, python


class Echo(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.requestline, self.headers, body))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")

    do_GET = do_POST = do_CONNECT = answer


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve():
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Echo))
            server.seen, server.port = [], server.server_address[1]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.fixture
def proxy(monkeypatch):
    """Sends bytes to a proxy, for which every name leads to this machine."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))

    def send(hosts, request):
        gateway.allow(expand_hosts(hosts))
        with socket.create_connection(("127.0.0.1", gateway.port), 10) as client:
            client.sendall(request.encode())
            return client.makefile().read()

    send.refused = []
    gateway = Gateway(send.refused.append)
    yield send
    gateway.close()


@pytest.mark.parametrize(
    ("entry", "name", "port", "listed"),
    [
        ("example.com", "EXAMPLE.com.", 22, True),
        ("example.com", "a.example.com", 443, False),
        (" Example.com:443 ", "example.com", 443, True),
        ("example.com:443", "example.com", 80, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("*.0.0.1", "127.0.0.1", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("localhost:5432", "127.0.0.1", 5432, True),
        ("[::1]:5432", "localhost", 5432, True),
        ("::1", "[0:0::1]", 1, True),
        ("127.0.0.2", "127.0.0.1", 1, False),
    ],
)
def test_what_an_entry_covers(entry, name, port, listed):
    assert is_listed([parse_host(entry)], name, port) == listed


@pytest.mark.parametrize(
    "entry",
    ["", "*", "a.*.b", "https://a.b", "a.b/c", "a:0", "a:70000", "a:b", "u@a", "a,b"],
)
def test_what_is_no_host_is_refused(entry):
    with pytest.raises(UsageError, match="not a host"):
        parse_host(entry)


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_registries_are_the_users_own(home, root, monkeypatch, start, line_end):
    files = {
        ".npmrc": "registry=https://npm.test/a/\n; registry=https://old.test\n"
        "@a:registry = http://scope.test:81\nproxy=http://proxy.test\n",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:pw@pip.test/simple\n"
        "extra-index-url =\n  https://one.test\n  https://two.test\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "m"\n'
        '[source.m]\nregistry = "sparse+https://cargo.test/"\n',
        ".m2/settings.xml": "<mirror><mirrorOf>*</mirrorOf><url>https://mvn.test</url></mirror>",
    }
    write_files(home, {name: start + text.replace("\n", line_end) for name, text in files.items()})
    write_files(root, {".npmrc": "registry=https://project.test"})
    monkeypatch.chdir(root)
    monkeypatch.setenv("GOPROXY", "https://go.test,direct")
    secure = {f"{name}.test:443" for name in ("npm", "pip", "one", "two", "cargo", "mvn", "go")}
    found = {str(host) for host in expand_hosts(["registries"])}
    assert {host for host in found if ".test" in host} == secure | {"scope.test:81"}
    assert not found & {"pypi.org:443", "registry.npmjs.org:443", "index.crates.io:443"}


def test_registries_default_to_the_public_ones_and_their_file_hosts():
    found = {str(host) for host in expand_hosts(["registries"])}
    assert {"static.crates.io:443", "sum.golang.org:443", "repo.maven.apache.org:443"} <= found


def test_a_plain_request_goes_to_the_host_that_was_checked(proxy, serve):
    server = serve()
    request = (
        f"POST http://a.site.test:{server.port}/p?q HTTP/1.1\r\nHost: other.test\r\n"
        "Proxy-Authorization: x\r\nContent-Length: 4\r\n\r\nbody"
    )
    assert proxy(["*.site.test", f"127.0.0.1:{server.port}"], request).endswith("served")
    [(line, headers, body)] = server.seen
    assert (line, body) == ("POST /p?q HTTP/1.1", b"body")
    assert headers.get_all("Host") == [f"a.site.test:{server.port}"]
    assert "Proxy-Authorization" not in headers


def test_a_tunnel_carries_what_was_sent_with_its_request(proxy, serve):
    host = f"localhost:{serve().port}"
    answer = proxy([host], f"CONNECT {host} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    assert answer.startswith("HTTP/1.1 200 Connection") and answer.endswith("served")


@pytest.mark.parametrize("line", ["CONNECT {}", "GET http://{}/", "GET http://a.test@{}/"])
def test_an_unlisted_host_is_refused_and_named(proxy, serve, line):
    server = serve()
    host = f"b.test:{server.port}"
    answer = proxy(["a.test", "b.test:1", "localhost"], f"{line.format(host)} HTTP/1.1\r\n\r\n")
    assert answer.startswith("HTTP/1.1 403") and host in answer
    assert (proxy.refused, server.seen) == ([host], [])


def test_a_listed_name_may_not_lead_to_this_machine(proxy, serve):
    server = serve()
    answer = proxy(["a.test"], f"GET http://a.test:{server.port}/ HTTP/1.1\r\n\r\n")
    assert "a local address" in answer and server.seen == []


@pytest.mark.parametrize(
    "line", ["hello", "GET / HTTP/1.1", "CONNECT a:b HTTP/1.1", "GET http://\x1b/ HTTP/1.1"]
)
def test_a_malformed_request_gets_400(proxy, line):
    assert proxy(["a"], f"{line}\r\n\r\n").startswith("HTTP/1.1 400")


@pytest.mark.parametrize("line", ["CONNECT a.test:443 HTTP/1.1", "GET http://a.test/p HTTP/1.1"])
def test_the_users_own_proxy_is_gone_through(proxy, serve, monkeypatch, line):
    upstream = serve()
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40@127.0.0.1:{upstream.port}")
    assert proxy(["a.test"], f"{line}\r\n\r\n").endswith("served")
    [(seen, headers, _)] = upstream.seen
    assert (seen, headers["Proxy-Authorization"]) == (line, "Basic bWU6cEA=")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
class TestInTheSandbox:
    @pytest.fixture(autouse=True)
    def chosen(self, monkeypatch, backend):
        choose_backend(monkeypatch, backend)
        require("curl")

    def test_a_listed_port_is_reached_directly_and_by_proxy_and_no_other(self, begin, serve):
        listed, other = serve(), serve()
        turn = begin(hosts=(f"localhost:{listed.port}",))
        for way in ("", "--noproxy ''", "--noproxy '' --proxytunnel"):
            assert turn.output(f"curl -s {way} localhost:{listed.port}") == "served"
            refused = turn.run(f"curl -fsS {way} localhost:{other.port}")
            assert refused.exit_code != 0 and f"localhost:{other.port}" in refused.output
        assert other.seen == []
        assert any(f"localhost:{other.port}" in notice.text for notice in turn.notices)

    def test_localhost_with_no_port_opens_every_server(self, begin, serve):
        assert begin(hosts=("localhost",)).output(f"curl -s 127.0.0.1:{serve().port}") == "served"

    def test_with_no_list_a_lookup_fails_for_good_and_is_named(self, begin):
        turn = begin()
        finished = turn.run(python("import socket; socket.getaddrinfo('packages.invalid', 443)"))
        assert f"Errno {socket.EAI_NONAME}" in finished.output
        assert "packages.invalid" in finished.output and "packages.invalid" in turn.notices[0].text
        assert turn.output("echo ${https_proxy-none}") == "none\n"

    def test_a_command_reaches_its_own_server(self, begin):
        code = "import socket as s; a = s.create_server(('127.0.0.1', 0))"
        begin().output(python(f"{code}; s.create_connection(a.getsockname())"))
