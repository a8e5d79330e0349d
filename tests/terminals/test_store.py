import os
import subprocess
import tempfile
import unicodedata
from contextlib import closing

import pytest

from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import ignore
from kodik_cli.terminals.store import (
    KEPT_BYTES,
    Recording,
    find_buffer,
    list_terminals,
    read_terminal,
    remove_buffer,
)
from tests.support.helpers import require, wait_until


def record(profile, name, *chunks):
    with closing(Recording(profile, name, ignore)) as recording:
        for chunk in chunks:
            recording.write(chunk)


def read(profile, name, lines=200, size=32 * 1024):
    return read_terminal(profile, name, lines, size)


@pytest.mark.parametrize("name", ["npm run dev", "../../up", "..", "100%2F", "сборка й", "*"])
def test_any_name_comes_back_and_stays_in_the_folder(profile, name):
    record(profile, name, b"text\n")
    assert list_terminals(profile) == [name]
    assert read(profile, unicodedata.normalize("NFD", name)) == ("text", False)
    remove_buffer(find_buffer(profile, name))
    assert os.listdir(profile.terminals) == []


@pytest.mark.parametrize("name", ["", "  ", "a\x1b[31m", "bad\udcff", "я" * 200])
def test_a_name_that_could_not_be_mentioned_is_refused(profile, name):
    with pytest.raises(UsageError):
        record(profile, name)


def test_missing_and_empty_differ(profile):
    record(profile, "quiet", b"\x1b[0m\r\n")
    assert read(profile, "quiet") == ("", False) and read(profile, "other") is None


def test_the_limits_apply_to_the_cleaned_text(profile):
    record(profile, "build", b"one\ntwo\n", b"50%\r" * 1000, b"three\n")
    assert read(profile, "build", lines=3, size=13) == ("one\ntwo\nthree", False)
    assert read(profile, "build", lines=2) == ("two\nthree", True)
    assert read(profile, "build", size=5) == ("three", True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_every_encoding_reads_the_same(profile, encoding):
    data = "Ошибка сборки\r\nline 2\r\n".encode(encoding)
    record(profile, "build", data[:7], data[7:])
    assert read(profile, "build").text == "Ошибка сборки\nline 2"


def test_a_buffer_is_bounded_private_and_keeps_the_end(profile):
    record(profile, "flood", *[b"0123456789\n" * 6000] * 50, b"last\n")
    status = find_buffer(profile, "flood").path.stat()
    assert status.st_size <= 2 * KEPT_BYTES and status.st_mode & 0o077 == 0
    assert read(profile, "flood", lines=2) == ("0123456789\nlast", True)


def test_a_live_terminal_can_be_read_but_not_taken_over(profile):
    record(profile, "dev", b"an earlier run\n")
    with closing(Recording(profile, "dev", ignore)) as recording:
        recording.write(b"listening")
        with pytest.raises(ConflictError):
            record(profile, "dev")
        with pytest.raises(ConflictError):
            remove_buffer(find_buffer(profile, "dev"))
        assert read(profile, "dev").text == "listening"


def test_a_failing_disk_is_one_warning(profile):
    notices = []
    with closing(Recording(profile, "dev", notices.append)) as recording:
        path = find_buffer(profile, "dev").path
        path.unlink()
        path.mkdir()
        recording.write(b"one")
        recording.write(b"two")
    assert [notice.level for notice in notices] == ["warning"]


@pytest.fixture
def tmux(monkeypatch):
    program = require("tmux")

    def tmux(*arguments):
        subprocess.run([program, "-u", "-f", os.devnull, *arguments], check=True)

    # A socket's path has to be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMUX_TMPDIR", folder)
        monkeypatch.setenv("SHELL", "/bin/sh")
        tmux("new-session", "-d", "-x", "20", "-n", "npm run dev", "seq 500; exec cat")
        yield tmux
        tmux("kill-server")


def test_tmux_panes_go_by_window_name_and_title(profile, tmux):
    long_line = "ошибка " * 9 + "end"
    tmux("new-window", "-n", "second", f"printf '\\033[31m{long_line}\\n'; exec cat")
    tmux("select-pane", "-T", "сервер")
    assert sorted(list_terminals(profile)) == ["npm run dev", "second", "сервер"]
    wait_until(lambda: read(profile, "сервер") == (long_line, False))
    last = "\n".join(map(str, range(301, 501)))
    wait_until(lambda: read(profile, "npm run dev") == (last, True))
    record(profile, "second", b"recorded")
    assert read(profile, "second").text == "recorded" and len(list_terminals(profile)) == 3
