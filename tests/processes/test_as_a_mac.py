"""A day's work through srt, in a kodik that has none of Linux's own calls or process files."""

import os
import sys

import pytest

from kodik_cli.commands import self_test
from kodik_cli.sandbox import srt
from tests.support.helpers import git, require, write_files
from tests.support.jobs import choose_backend, free_port, python
from tests.support.model_server import call

# Every Python that kodik starts loads this first.
AS_A_MAC = """
import builtins, io, os, select, socket, sys

if "kodik" in " ".join(sys.orig_argv) and "-c" not in sys.orig_argv[:3]:
    import ctypes, subprocess, sysconfig, urllib.request, uuid, zoneinfo

    sysconfig.get_config_vars()
    sys.platform = "darwin"
    linux = "O_PATH O_TMPFILE O_NOATIME pidfd_open sched_getaffinity memfd_create eventfd pipe2 "
    linux += "copy_file_range posix_fallocate posix_fadvise fdatasync splice unshare setns waitid "
    linux += "getxattr setxattr listxattr removexattr epoll SO_PEERCRED AF_NETLINK"
    for module in (os, select, socket):
        for name in linux.split():
            vars(module).pop(name, None)

    def without_proc(function):
        def call(path=".", *rest, **more):
            if f"{path}/".startswith("/proc/"):
                raise FileNotFoundError(2, "No such file or directory", path)
            return function(path, *rest, **more)

        return call

    builtins.open = io.open = without_proc(io.open)
    for name in ("stat", "lstat", "listdir", "readlink"):
        setattr(os, name, without_proc(getattr(os, name)))

    import shutil

    shutil._USE_CP_SENDFILE = False
    shutil._copyxattr = lambda *paths, **options: None
"""


@pytest.fixture
def mac(home, monkeypatch):
    choose_backend(monkeypatch, "srt")
    write_files(home, {"site/sitecustomize.py": AS_A_MAC})
    monkeypatch.setenv("PYTHONPATH", str(home / "site"))
    monkeypatch.setenv("KODIK_HOME", str(home / "Application Support/kodik"))


@pytest.mark.slow
def test_a_days_work(mac, kodik, server, root):
    write_files(root, {"a.txt": "one\n"})
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    port = free_port()
    serve = python(f"import http.server as h; h.test(h.SimpleHTTPRequestHandler, port={port})")
    fetch = f"{require('curl')} -s --noproxy '*' --retry 9 --retry-connrefused localhost:{port}"
    server.script(
        call("edit_file", path="a.txt", old_string="one", new_string="two"),
        call("shell", command='T=$(mktemp -d); cp a.txt "$T"; cat "$T/a.txt" > b.txt'),
        call("shell", command=f"{serve} &> /dev/null & {fetch}/b.txt"),
        "Done.",
    )
    assert kodik("ask", "--json", "go").json["changed_files"] == ["a.txt", "b.txt"]
    assert server.requests[-1].last.startswith("two\n")
    server.script(call("shell", command="echo three > a.txt"), "Done.")
    kodik("ask", "-c", "--isolate", "--check", "grep three a.txt", "again")
    assert (root / "a.txt").read_text() == "three\n"
    kodik("checkpoint", "restore", "1", "--yes")
    assert (root / "a.txt").read_text() == "one\n" and not (root / "b.txt").exists()


@pytest.mark.slow
def test_a_group_of_its_own_ends_with_the_turn(mac, kodik, root):
    os.mkfifo(root / "pipe")
    with open(root / "pipe", "rb", 0, opener=lambda path, _: os.open(path, os.O_NONBLOCK)) as pipe:
        command = '{"command": "exec > pipe; set -m; sleep 60 &"}'
        kodik("tools", "run", "shell", "--yes", "--no-sandbox", command)
        # While a writer is left, this gives None.
        assert pipe.read(1) == b""


@pytest.mark.slow
def test_apples_mktemp_is_led_to_the_sessions_folder(monkeypatch, begin, root):
    choose_backend(monkeypatch, "srt")
    monkeypatch.setattr(srt, "sys", type(sys)("sys"))
    srt.sys.platform = "darwin"
    made = begin().output("command -v mktemp; mktemp -dt one; mktemp; mktemp two.XXX; echo $TMPDIR")
    program, named, plain, given, folder = made.split()
    assert program != "/usr/bin/mktemp" and (root / given).exists()
    assert named.startswith(f"{folder}/one.") and plain.startswith(f"{folder}/tmp.")


@pytest.mark.slow
def test_the_self_test_finds_each_promise_kept(cli, monkeypatch):
    choose_backend(monkeypatch, "auto")
    checks = cli("doctor", "--self-test", "--json").json["checks"]
    assert [check["name"] for check in checks if check["status"] == "ok"][3:] == [
        *self_test.PROMISES
    ]


@pytest.mark.slow
def test_the_self_test_sees_a_sandbox_that_does_not_hold(cli, monkeypatch):
    choose_backend(monkeypatch, "auto")
    shell_call = self_test._shell_call
    monkeypatch.setattr(self_test, "_shell_call", lambda line: [*shell_call(line), "--no-sandbox"])
    monkeypatch.setattr(self_test, "PROMISES", dict([*self_test.PROMISES.items()][:2]))
    checks = cli("doctor", "--self-test", "--json", code=1).json["checks"]
    assert [check["status"] for check in checks[3:]] == ["broken", "broken"]
