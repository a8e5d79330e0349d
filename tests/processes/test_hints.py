"""The sandbox is blamed only for what it holds."""

import socket

import pytest

from kodik_cli.sandbox.backend import Layout
from kodik_cli.sandbox.bubblewrap import Bubblewrap
from kodik_cli.sandbox.hints import sandbox_hint
from kodik_cli.sandbox.landlock import Landlock
from kodik_cli.sandbox.srt import Srt
from tests.support.helpers import write_files
from tests.support.jobs import free_port


@pytest.fixture(params=[Bubblewrap, Landlock, Srt])
def backend(request):
    return request.param


@pytest.fixture
def hint(backend, root, home):
    write_files(home, {".ssh/id": ""})
    layout = Layout(root, hidden=(home / ".ssh",), readable=(), denied=())
    return lambda output, code=1: sandbox_hint(output, code, backend, layout, network=False)


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("/bin/sh: line 1: ./script: Permission denied", 126),
        ("PermissionError: [Errno 13] Permission denied: 'data/locked.txt'", 1),
        ("FAILED test_auth.py - assert 'Permission denied' in response", 1),
        ("git@host: Permission denied (publickey).", 128),
        ("src/io.c:12:    case EROFS: /* Read-only file system */", 0),
        ('    raise OSError("Network is unreachable")', 0),
        ("Could not connect to the mock", 1),
    ],
)
def test_other_failures_get_no_hint(hint, output, code):
    assert hint(output, code) == ""


def test_a_refused_connection_counts_only_if_a_server_is_outside(hint):
    assert hint(f"connect ECONNREFUSED 127.0.0.1:{free_port()}") == ""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        output = f'server at "localhost" (::1), port {port} failed: Connection refused'
        assert f"--allow-host localhost:{port}" in hint(output)


def test_a_package_managers_own_trouble_gets_its_cure(hint):
    assert "--allow-read" in hint("npm error code E401")
    assert "pnpm install" in hint(" ERR_PNPM_UNEXPECTED_STORE  Unexpected store location")


def test_the_hint_names_the_path(hint, backend, home):
    error = "Permission denied" if backend is Landlock else "Read-only file system"
    assert f"hides {home}/.ssh/id" in hint(f"cat: {home}/.ssh/id: Permission denied")
    assert f"{home}/new" in hint(f"touch: cannot touch '{home}/new': {error}", 0)


def test_an_approved_push_may_lack_the_users_keys(root):
    layout = Layout(root, hidden=(), readable=(), denied=(), git_verbs=("push",))
    refusal = "git@host: Permission denied (publickey)."
    assert "keys" in sandbox_hint(refusal, 128, Bubblewrap, layout, network=True)
