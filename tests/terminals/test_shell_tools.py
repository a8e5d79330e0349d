"""`shell` and `command_status`, with no sandbox in the way."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from kodik_cli.errors import ToolError
from kodik_cli.jobs import job as capture
from kodik_cli.jobs import jobs as overflow
from kodik_cli.messages import ToolData
from kodik_cli.terminals import store as recording
from kodik_cli.terminals.store import list_terminals, read_terminal
from kodik_cli.tools.context import RESULT_BYTES, RESULT_LINES
from tests.support.helpers import wait_until
from tests.support.jobs import terminal_id

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def turn(begin):
    return begin(sandboxed=False)


def saved_file(result):
    return Path(re.search(r" is in (.*)\]", result.content)[1])


def test_both_streams_come_in_order_with_the_exit_code(turn, root):
    command = "pwd; echo two >&2; echo three; exit 3"
    result = turn.tools("shell", command=command)
    assert result.content == f"{root}\ntwo\nthree\nExit code 3."
    assert not result.ok and result.data == ToolData(command=command, exit_code=3)


def test_a_signal_gives_the_code_that_a_shell_would(turn):
    assert turn.run("kill -9 $$").exit_code == 137


def test_nothing_can_wait_for_a_person(begin, monkeypatch):
    monkeypatch.setenv("GIT_PAGER", "less")
    monkeypatch.setenv("GIT_EDITOR", "vim")
    turn = begin(sandboxed=False)
    assert turn.output("cat; echo $GIT_PAGER $GIT_EDITOR $GIT_TERMINAL_PROMPT") == "cat true 0\n"
    assert turn.run("read password < /dev/tty").exit_code != 0


def test_provider_keys_reach_neither_commands_nor_their_output(begin, root, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("ORDINARY", "kept")
    (root / "notes").write_text("sk-0123456789abcdef")
    turn = begin(sandboxed=False, hidden_variables=frozenset({"SOME_API_KEY"}))
    assert (
        turn.output("echo ${SOME_API_KEY-unset} $ORDINARY; cat notes") == "unset kept\n[redacted]"
    )


@pytest.mark.parametrize(
    ("command", "error"),
    [(" ", "empty"), ("echo \0", "NUL"), ("echo " + "a" * 200_000, "128 KiB")],
    ids=["empty", "nul", "huge"],
)
def test_a_command_that_cannot_run_is_explained(turn, command, error):
    with pytest.raises(ToolError, match=error):
        turn.tools("shell", command=command)


def test_any_bytes_come_back_as_text(turn):
    output = turn.output(r"printf '\033[31mred\033[0m\r\n\317\360\350\342\345\362\n\0a\377\n'")
    assert output == "red\nПривет\naя\n"


@pytest.mark.parametrize("size", [RESULT_BYTES, 2000])
@pytest.mark.parametrize("command", ["seq 50000", "seq 50000 | tr '\\n' ' '"])
def test_a_long_result_keeps_its_end_and_names_the_whole(turn, command, size):
    turn.tools.context = replace(turn.tools.context, result_bytes=size)
    result = turn.tools("shell", command=command)
    assert len(result.content.encode()) <= size and result.content.count("\n") < RESULT_LINES
    assert result.content.split()[-5:] == ["49999", "50000", "Exit", "code", "0."]
    assert saved_file(result).read_text().split() == [str(n) for n in range(1, 50001)]


def test_a_flood_is_bounded_and_keeps_both_ends(turn):
    result = turn.tools("shell", command="echo first; yes 0123456789 | head -c 20000000; echo last")
    saved = saved_file(result).read_text()
    assert len(saved) < capture.HEAD_BYTES + capture.TAIL_BYTES + 100
    assert saved.startswith("first\n") and saved.endswith("last\n")
    assert "[17.9 MB of output were not kept]" in saved
    assert "All but its middle" in result.content


def test_only_the_newest_long_outputs_are_kept(turn, monkeypatch):
    monkeypatch.setattr(overflow, "KEPT_FILES", 2)
    results = [turn.tools("shell", command="seq 3000") for _ in range(4)]
    assert len(list(turn.files.iterdir())) == 2 and saved_file(results[-1]).exists()


def test_a_slow_command_goes_on_as_a_terminal(turn, root, profile):
    command = f"echo early; {WAIT_FOR_GO}; echo late; exit 2"
    started = turn.tools("shell", command=command, block_until_ms=0)
    name = terminal_id(started)
    assert started.ok and started.data.exit_code is None and list_terminals(profile) == [name]
    wait_until(lambda: read_terminal(profile, name, 200, 1000).text == "early")
    waiting = turn.tools("command_status", terminal_id=name, wait_ms=1)
    assert "Still running" in waiting.content
    (root / "go").touch()
    ended = turn.tools("command_status", terminal_id=name, wait_ms=10**30)
    assert ended.content == "late\nExit code 2." and ended.data.command == command
    turn.jobs.close()
    assert read_terminal(profile, name, 200, 1000).text == "early\nlate"


def test_a_character_split_between_two_looks_arrives_whole():
    buffer = capture.Capture()
    pieces = []
    for byte in "да \x1b[31m€😀".encode():
        buffer.write(bytes([byte]))
        pieces.append(buffer.take(final=False)[0])
    assert "".join(pieces) == "да €😀"


def test_only_the_newest_of_the_agents_terminals_are_kept(begin, profile, monkeypatch):
    monkeypatch.setattr(recording, "KEPT_AGENT_BUFFERS", 2)
    for _ in range(4):
        turn = begin(sandboxed=False)
        name = terminal_id(turn.tools("shell", command="sleep 600", block_until_ms=0))
        turn.jobs.close()
    assert len(list_terminals(profile)) == 2 and name in list_terminals(profile)


def test_an_unknown_terminal_id_names_the_running_ones(turn):
    name = terminal_id(turn.tools("shell", command="sleep 600", block_until_ms=0))
    with pytest.raises(ToolError, match=f"Running now: {name}"):
        turn.tools("command_status", terminal_id="1")
