"""The srt back end, with the real program, which KODIK_SRT or a system folder gives."""

import os
import socket

import pytest

from kodik_cli.sandbox import choice as sandbox
from kodik_cli.sandbox.srt import Srt
from tests.support.helpers import git, require, write_files
from tests.support.jobs import choose_backend


def test_it_holds_what_the_others_hold(monkeypatch, begin, root, home):
    require("curl")
    monkeypatch.setenv("a.b", "odd")
    choose_backend(monkeypatch, "srt")
    write_files(home, {".ssh/id": "classified", ".npmrc": "fund=false\n_auth=classified\n"})
    git(root, "init", "-q")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"localhost:{server.getsockname()[1]}"
        turn = begin(hosts=("localhost:1",))
        finished = turn.run(
            f"echo 'a!' > made; touch ~/outside .git/x; cat ~/.ssh/id ~/.npmrc; curl -s {address}; "
            "cat $npm_config_userconfig; mktemp && printenv a.b; mkdir $PIP_CACHE_DIR && exit 7"
        )
    assert finished.exit_code == 7 and (root / "made").read_text() == "a!\n"
    assert not (home / "outside").exists() and not (root / ".git/x").exists()
    assert "classified" not in finished.output
    assert "fund=false" in finished.output and "odd" in finished.output
    assert address in turn.notices[0].text
    assert sorted(os.listdir(root)) == [".git", ".kodik", "made"]


@pytest.mark.parametrize(
    ("script", "fault"),
    [('shift 3; exec "$@"', "outside the workspace was written"), (":", "did not run")],
)
def test_one_that_fails_the_probe_is_not_used(monkeypatch, tmp_path, script, fault):
    # It is a shim, as pnpm installs one.
    write_files(tmp_path, {"srt": f"#!/bin/sh\n{script}"})
    (tmp_path / "srt").chmod(0o755)
    monkeypatch.setenv("KODIK_SRT", str(tmp_path / "srt"))
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "srt")
    monkeypatch.setattr(sandbox, "_working", sandbox._working.__wrapped__)
    holds, text = sandbox.describe()
    assert not Srt.works() and not holds and fault in text
