"""What a chat looks like on a narrow and on a wide terminal."""

import json
import re
import subprocess

import pytest

from tests.support.chat import (
    CTRL_D,
    CTRL_U,
    DOWN,
    ENTER,
    ESCAPE,
    TAB,
    draft,
    open_chat,
    paste,
    say,
)
from tests.support.cli import KODIK
from tests.support.helpers import require, wait_until, write_files
from tests.support.model_server import call, keep_alive, stall, thought
from tests.support.terminal import Terminal, says

pytestmark = pytest.mark.slow

WORDS = [f"w{number:03}" for number in range(120)]
COUNTING = "seq 101 109; until test -f go; do sleep 0.02; done"

at_both_widths = pytest.mark.parametrize("columns", [40, 120])


def colour_of(terminal, word):
    row, line = next(each for each in enumerate(terminal.screen.display) if word in each[1])
    return terminal.screen.buffer[row][line.index(word)].fg


@at_both_widths
def test_a_turn_streams_shows_its_command_and_keeps_its_questions(server, root, cli, columns):
    questions = [{"question": "Which?", "options": ["Left", "Right"]}]
    server.script(
        call("ask_questions", questions=questions),
        ["I will count.", call("shell", command=COUNTING)],
        stall("It is **long**: " + " ".join(WORDS)),
    )
    with open_chat("-y", columns=columns) as chat:
        chat.wait_for(says("Code · scripted", "project", "0% of window"))
        say(chat, "go", "2. Right")
        say(chat, "2", "│ 109")
        chat.wait_for(lambda text: re.search(r"Run seq.* · \ds\n  │ 105", text))
        assert "→ Right" in chat.text and "I will count." in chat.text
        (root / "go").touch()
        chat.wait_for(says("It is long: " + " ".join(WORDS), "Writing"))
        server.release()
        chat.wait_for(lambda text: "@ files" in text and "of window" in text)
        assert re.findall(r"w\d{3}", chat.text) == WORDS and "1% of window" in chat.text
        assert (
            "  │ … 6 more lines (Ctrl-O)\n  │ 107\n  │ 108\n  │ 109" in chat.text
            and "Exit code" not in chat.text
        )
        session = cli("session", "list", "--json").json[0]["id"]
        assert session not in chat.text


@at_both_widths
def test_the_input_chooses_attaches_and_folds(server, root, columns):
    write_files(root, {"config.py": "", "my notes.txt": "", "b.txt": ""})
    server.respond = lambda request: f"answer {len(server.requests)}"
    with open_chat(columns=columns) as chat:
        say(chat, "see @conf", lambda text: draft(text).endswith("config.py"))
        chat.wait_for("of window")
        assert colour_of(chat, "config.py") == "cyan" and not server.requests
        cells = (cell for line in chat.screen.buffer.values() for cell in line.values())
        assert [cell.data for cell in cells if cell.reverse] == [" "]
        paste(chat, f"'{root}/my notes.txt'")
        paste(chat, "!rm x\r" * 30)
        chat.wait_for("30 lines]")
        say(chat, "", "answer 1")
        sent = server.requests[0].last
        assert sent.count("!rm x") == 30 and '"config.py"\n- file: "my notes.txt"' in sent
        say(chat, "/comapct", says("There is no command /comapct. Did you mean /compact?"))
        chat.wait_for(lambda text: draft(text) == "/comapct")
        say(chat, CTRL_U + "/etc/hosts or @b.txt?", "answer 2")
        say(chat, " /route fails", "answer 3")
        say(chat, "!echo $((6 * 7)); exit 3", "\n42\n")
        say(chat, "/attach my notes.txt", "attached: my notes.txt")
        say(chat, "why", "answer 4")
        assert "\n42\n[exit 3]" in server.requests[3].last and "notes" in server.requests[3].last
        say(chat, "and now", "answer 5")
        assert server.requests[4].last == "and now"


@at_both_widths
def test_sessions_plans_and_settings(server, root, cli, columns):
    server.script("Older.", call("generate_plan", title="Rename", steps=["Write a"]))
    cli("ask", "older work")
    cli("ask", "--mode", "plan", "plan it")
    server.script(call("shell", command="echo new > a", unsandboxed=True), "Carried out.", "Fresh.")
    with open_chat("-c", "--check", "test -f a", columns=columns) as chat:
        chat.wait_for(says("plan it · continued", "› plan it", "Write a", "Carry out this plan"))
        say(chat, "/perm" + ENTER, says("Asks before"))
        say(chat, "/permissions yes", says("Asks never"))
        say(chat, "/reasoning high", "Reasoning: high.")
        say(chat, "y", says("changed a · verified by `test -f a`", "Code · scripted"))
        assert server.requests[-1].body["reasoning_effort"] == "high"
        say(chat, "/diff", "+new")
        say(chat, "/status", says("Title plan it", "of 200,000 tokens", "Check test -f a"))
        say(chat, "/clear", "New session")
        say(chat, "afresh", "Fresh.")
        assert "plan it" not in server.requests[-1].text
        chat.wait_for("@ files")
        say(chat, "/resume", says("▸ plan it", "older work"))
        chat.type(DOWN + ENTER)
        chat.wait_for(says("older work · continued › older work Older."))
        chat.type(CTRL_D)
        assert chat.exit_code() == 0


@at_both_widths
def test_a_draft_outlasts_approvals_and_keys_make_new_lines(server, root, columns, monkeypatch):
    monkeypatch.setenv("EDITOR", "sed -i s/^/+/")
    first, second = (call("shell", command=f"touch {name}", unsandboxed=True) for name in "ab")
    server.script(stall(["Hm.", first]), second, "Made both.", "Queued one done.")
    with open_chat(columns=columns) as chat:
        say(chat, "go", "Hm.")
        chat.type("one\x1b[13;2utwo\x1b[27;2;13~three\\" + ENTER + "y")
        chat.wait_for(lambda text: draft(text) == "one\n  two\n  three\n  y")
        server.release()
        chat.wait_for(says("Waiting for your approval"))
        chat.wait_for(lambda _: chat.screen.title == "[needs approval] go · kodik")
        assert b"\x1b]9;kodik: needs your approval: go" in chat.raw and "[y]es" not in chat.text
        chat.type(TAB)
        chat.wait_for("[y]es")
        say(chat, "y", says("touch b", "Waiting for your approval", "› one two three y"))
        chat.type("\x07")
        chat.wait_for("› +one")
        chat.type("\x18\x05")
        chat.wait_for("› ++one")
        say(chat, "", says("queued: ++one", "[y]es"))
        say(chat, "y", "Queued one done.")
        assert server.requests[-1].last == "++one\n++two\n++three\n++y"
        assert (root / "a").exists() and (root / "b").exists()


@at_both_widths
def test_what_is_folded_is_counted_and_expands(server, root, columns):
    failing = call("shell", command="echo the cause; seq 101 160; exit 1")
    long = call("edit_file", path="long.txt", old_string="", new_string="some words\n" * 300)
    opening = {"index": 0, "function": {"name": long.name, "arguments": long.arguments[:3000]}}
    piece = json.dumps({"choices": [{"delta": {"tool_calls": [opening]}}]})
    server.script(
        [thought("Deep musing."), failing], "Failed.", keep_alive("", f"data: {piece}\n\n")
    )
    with open_chat("-y", columns=columns) as chat:
        say(chat, "go", "Failed.")
        assert "│ the cause" in chat.text and "│ … 52 more lines (Ctrl-O)\n  │ 156" in chat.text
        assert "Thought · 2 words" in chat.text and "musing" not in chat.text
        chat.type("\x0f")
        chat.wait_for(says("Deep musing.", "│ 129 │ 130", "expanded"))
        say(chat, "write", lambda text: re.search(r"Writing long.txt · \d+ lines", text))


@at_both_widths
def test_going_back_and_the_commands_of_a_session(server, root, cli, columns):
    server.pages["/v1/models"]["data"].append({"id": "bigger"})
    write = call("edit_file", path="a", old_string="", new_string="x")
    server.script("Hello.", write, "Wrote.")
    with open_chat("-y", columns=columns) as chat:
        say(chat, "greet", "Hello.")
        say(chat, "write", says("changed a", "@ files"))
        say(chat, "/undo", says("› write Code ·"))
        assert not (root / "a").exists()
        say(chat, CTRL_U + "/redo", says("The conversation has 2 messages."))
        assert (root / "a").exists()
        say(chat, "/copy", says("copy the last answer"))
        assert b"\x1b]52;c;V3JvdGUu" in chat.raw
        say(chat, "/rename Letters", lambda _: chat.screen.title == "Letters · kodik")
        say(chat, "/export out.md", "Exported")
        say(chat, "/export out.md", says("out.md exists"))
        assert "Wrote." in (root / "out.md").read_text()
        chat.wait_for(says("› /export out.md Code ·"))
        say(chat, CTRL_U + "/context", says("of 200,000 tokens", "tools about"))
        say(chat, "/mcp", "No MCP server")
        say(chat, "/model", says("▸ scripted in use bigger"))
        chat.type(DOWN + ENTER)
        chat.wait_for(says("The model is bigger.", "@ files"))
        chat.type(ESCAPE + ESCAPE)
        chat.wait_for(says("▸ 2. write", "1. greet"))
        say(chat, "", says("› write Code ·"))
        assert not (root / "a").exists()
        say(chat, CTRL_U + "/fork Other", "Other · continued")
        server.script(call("edit_file", path="AGENTS.md", old_string="", new_string="x"), "Made.")
        say(chat, "/init be brief", says("verified by `test -s AGENTS.md`"))
        server.script(call("generate_plan", title="Rename", steps=["Write b"]))
        say(chat, "/plan rename it", says("Write b", "Plan · bigger"))
    assert [each["title"] for each in cli("session", "list", "--json").json] == ["Other", "Letters"]


def test_ask_shows_a_running_check_too(server, root):
    server.script("Done.")
    with Terminal(KODIK, "ask", "go", "--check", COUNTING, columns=40) as terminal:
        terminal.wait_for(lambda text: re.search(r"Check before: seq.* · \ds\n  │ 105", text))
        (root / "go").touch()
        assert terminal.exit_code() == 0
    assert terminal.text.count("│ 109") == 1 and "│ 105" not in terminal.text


@pytest.mark.parametrize("command", ["chat", "ask go"])
def test_a_terminal_that_wraps_anew_on_a_resize_shows_nothing_twice(server, root, command):
    require("tmux")

    def tmux(*arguments):
        line = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *arguments]
        return subprocess.run(line, cwd=root, capture_output=True, text=True, check=True).stdout

    def screen():
        return tmux("capture-pane", "-p", "-J", "-S", "-")

    server.script(stall(" ".join(WORDS[:118])))
    tmux("new", "-d", "-x", "120", "-y", "24", f"seq 30; exec {KODIK} {command}")
    try:
        if command == "chat":
            wait_until(lambda: "@ files" in screen())
            tmux("send-keys", "go", "Enter")
        wait_until(lambda: WORDS[117] in screen())
        for columns in ("40", "120", "40"):
            tmux("resize-window", "-x", columns)
            frame = re.search(r"\S+ Writing", screen())
            wait_until(lambda frame=frame: not frame or frame[0] not in screen())
        wait_until(lambda: re.findall(r"w\d{3}|Writing", screen()) == [*WORDS[:118], "Writing"])
    finally:
        tmux("kill-server")
