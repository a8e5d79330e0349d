"""Machines unlike this one, simulated: Ubuntu 24.04, macOS, Windows, and no namespaces."""

import os
import socket
import sys
from pathlib import Path
from unicodedata import normalize

import pytest

from kodik_cli import __main__
from kodik_cli.editing.file_locks import extended_attributes
from kodik_cli.sandbox import choice as diagnosis
from kodik_cli.sandbox import choice as sandbox
from kodik_cli.sandbox import landlock
from kodik_cli.workspace.root import in_stored_case
from tests.support.helpers import write_files
from tests.support.jobs import choose_backend, python


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "apparmor_parser -r"),
        ({"user/max_user_namespaces": "0\n"}, "sysctl user.max_user_namespaces="),
        ({}, "container"),
    ],
)
def test_doctor_says_why_bubblewrap_fails(monkeypatch, tmp_path, settings, hint):
    choose_backend(monkeypatch, "landlock")
    refusal = "bwrap: setting up uid map: Permission denied"
    write_files(tmp_path, settings | {"bwrap": f"#!/bin/sh\necho '{refusal}' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(diagnosis, "_KERNEL_SETTINGS", tmp_path)
    monkeypatch.setattr(diagnosis, "system_program", lambda name: str(tmp_path / name))
    holds, text = sandbox.describe()
    assert holds and refusal in text and hint in text


def test_landlock_with_no_namespace_closes_sockets_and_says_so(monkeypatch, begin):
    choose_backend(monkeypatch, "landlock")
    monkeypatch.setattr(landlock.OwnNetwork, "make", lambda on_refused: None)
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        finished = begin(hosts=("localhost",)).run(python(code))
    assert finished.exit_code != 0 and "unsandboxed=true" in finished.output
    assert sandbox.NO_OWN_NETWORK in sandbox.describe()[1]


def test_windows_is_pointed_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert __main__._run(["--help"]) == 1
    assert "wsl --install" in capsys.readouterr().err


def test_extended_attributes_are_seen(tmp_path):
    write_files(tmp_path, {"plain": "", "tagged": ""})
    os.setxattr(tmp_path / "tagged", "user.tag", b"red")
    assert [extended_attributes(tmp_path / name) for name in ("plain", "tagged", "none")] == [
        [],
        ["user.tag"],
        [],
    ]


def test_a_file_has_one_spelling_only_where_case_is_ignored(root, monkeypatch):
    write_files(root, {"src/readme.md": ""})
    typed = root / "SRC/ReadMe.md"
    assert in_stored_case(typed, root) == typed
    lstat = os.lstat
    with monkeypatch.context() as disk:
        disk.setattr(
            os, "lstat", lambda path: lstat(root / str(Path(path).relative_to(root)).lower())
        )
        found = [in_stored_case(path, root) for path in (typed, root / "Src/New.md")]
    assert found == [root / "src/readme.md", root / "src/New.md"]


def test_a_file_has_one_spelling_where_the_form_of_accents_is_ignored(root, monkeypatch):
    write_files(root, {"cafe\u0301.md": ""})
    lstat = os.lstat
    with monkeypatch.context() as disk:
        disk.setattr(os, "lstat", lambda path: lstat(normalize("NFD", str(path))))
        found = in_stored_case(root / "caf\u00e9.md", root)
    assert found.name == "cafe\u0301.md"
