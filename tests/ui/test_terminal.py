"""`kodik ask` as a person sees it, on a real pseudo-terminal."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kodik_cli.ui.documents import Prose, make_console
from kodik_cli.ui.scrollback import split_finished
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import write_files
from tests.support.local_servers import local_servers
from tests.support.model_server import call, stall
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


def unconfined(command):
    return call("shell", command=command, unsandboxed=True)


def test_a_turn_shows_markdown_calls_diffs_and_a_closing_line(server, root):
    write_files(root, {"a.py": "old = 1\n"})
    edit = call("edit_file", path="a.py", old_string="old", new_string="new")
    server.script(edit, stall("It is **done** [red]now[/red] \x1b]0;title\x07"))
    with Terminal(KODIK, "ask", "rename it", "--without", "shell") as terminal:
        terminal.wait_for("It is done [red]now[/red] \\x1b]0;title\\x07")
        server.release()
        assert terminal.exit_code() == 0
    assert terminal.text.count("It is done") == 1 and "Writing" not in terminal.text
    assert "• Edit a.py" in terminal.text and "-old = 1\n  +new = 1" in terminal.text
    assert terminal.text.splitlines()[-1].startswith("session ")
    assert terminal.text.endswith("changed a.py")
    assert b"\x1b[32m+new = 1" in terminal.raw and terminal.screen.title == ""


def test_markdown_loses_no_text_and_is_not_padded(capsys):
    text = "# Title\n\nList<String>&#x202e;!\n\n<div>x</div>\n\n```\ncode\n```\n\n- item"
    make_console(sys.stdout).print(Prose(text))
    shown = "Title\n\nList<String>\\u202e!\n\n <div>x</div>\n\n code\n\n • item\n"
    assert capsys.readouterr().out == shown


def test_no_color_is_honoured(server, root):
    server.script(call("edit_file", path="a", old_string="", new_string="x\n"), "`Done`")
    with Terminal(KODIK, "ask", "go", env={"NO_COLOR": "1"}) as terminal:
        assert terminal.exit_code() == 0
    colours = {cell.fg for line in terminal.screen.buffer.values() for cell in line.values()}
    assert colours == {"default"}


def test_approvals_are_asked_at_the_terminal_even_when_stdin_is_a_pipe(server, root):
    counting = unconfined("echo x >> count")
    server.script(counting, counting, unconfined("touch \x1b[2Kno"), unconfined("touch told"))
    server.script(call("edit_file", path="../outside", old_string="", new_string="hi\n"), "Done.")
    with Terminal("sh", "-c", f"echo y | {KODIK} ask go") as terminal:
        exchanges = [
            ("echo x >> count", "a\n"),
            ("touch \\x1b[2Kno", "n\n"),
            ("touch told", "t\n"),
            ("instead?", "use make\n"),
            ("+hi", "y\n"),
        ]
        for shown, keys in exchanges:
            terminal.wait_for(lambda text, shown=shown: shown in text and text.endswith(">"))
            terminal.type(keys)
        assert terminal.exit_code() == 0
    assert sorted(path.name for path in root.iterdir()) == [".kodik", "count"]
    assert (root / "count").read_text() == "x\nx\n" and (root.parent / "outside").exists()
    assert "use make" in server.requests[4].last


def test_ctrl_c_at_a_prompt_stops_the_turn(server, root):
    server.script(unconfined("touch made"))
    with Terminal(KODIK, "ask", "go") as terminal:
        terminal.wait_for("[y]es")
        terminal.type("\x03")
        assert terminal.exit_code() == 130
    assert not (root / "made").exists() and not terminal.screen.cursor.hidden


@pytest.mark.parametrize("line", ["{} ask --no-input go", "{} ask go & wait $!"])
def test_no_input_and_background_jobs_never_prompt(server, root, line):
    server.script(unconfined("touch made"), "I could not.")
    with Terminal("bash", "--norc", "-mc", line.format(KODIK)) as terminal:
        assert terminal.exit_code() == 4


def test_questions_are_a_menu(server, root):
    questions = [{"question": "Which?", "options": ["Left", "Right"]}, {"question": "Why?"}]
    server.script(call("ask_questions", questions=questions), "Done.")
    with Terminal(KODIK, "ask", "go") as terminal:
        terminal.wait_for("your own answer >")
        terminal.type("2\n")
        terminal.wait_for("Your answer >")
        terminal.type("just so\n")
        assert terminal.exit_code() == 0
    assert server.requests[1].last == "Q: Which?\nA: Right\nQ: Why?\nA: just so"


def test_on_a_terminal_ask_goes_on_through_the_queue(cli, server, root):
    server.script(stall("First."), "Second.")
    with Terminal(KODIK, "ask", "go") as terminal:
        assert server.stalled.wait(TIMEOUT)
        cli("queue", "add", "and then")
        server.release()
        assert terminal.exit_code() == 0
    assert "› and then\n\nSecond." in terminal.text


def test_with_no_model_a_person_is_offered_the_embedded_one(cli, profile):
    pytest.importorskip("xllamacpp")
    with local_servers(profile), Terminal(KODIK, "ask", "hi") as terminal:
        terminal.wait_for("your own answer >")
        assert "local/tiny" in terminal.text
        terminal.type("3\n")
        assert terminal.exit_code() == 2
    assert cli("config", "get", "model").out == ""


@given(st.lists(st.sampled_from(["text", "", "```", "````", "```py", "  more", "- item"])))
def test_finished_blocks_lose_nothing(lines):
    assert "".join(split_finished("\n".join(lines))) == "\n".join(lines)


def test_a_block_is_not_finished_inside_a_fence_or_a_list_item():
    assert split_finished("a\n\n````\n```\n\nb") == ("a\n\n", "````\n```\n\nb")
    assert split_finished("- a\n\n  b\n\nc") == ("- a\n\n  b\n\n", "c")
