"""`kodik session watch`."""

import pytest

from tests.support.chat import CTRL_D, ENTER, open_chat, say
from tests.support.cli import KODIK
from tests.support.model_server import call, stall
from tests.support.terminal import Terminal, says

QUESTION = {"question": "Which?", "options": ["Left", "Right"]}
WHICH = call("ask_questions", questions=[QUESTION])


def test_a_pipe_gets_the_rows_once_with_those_that_wait_first(cli, server):
    assert cli("session", "watch", "--json").json == []
    server.script(WHICH, "Hello.\x1b[2J")
    cli("ask", "choose", code=5)
    cli("ask", "greet")
    rows = cli("session", "watch", "--json").json
    assert [(row["title"], row["state"]) for row in rows] == [
        ("choose", "question"),
        ("greet", "done"),
    ]
    assert rows[0]["question"]["options"] == ["Left", "Right"]
    assert "\tdone\tgreet\tHello.\\x1b[2J" in cli("session", "watch").out


@pytest.mark.slow
@pytest.mark.parametrize("columns", [40, 120])
def test_keys_approve_answer_open_and_stop(kodik, server, root, columns):
    made, refused = (call("shell", command=f"touch {name}", unsandboxed=True) for name in "ab")
    server.script(WHICH, made, refused, stall("Going right"))
    kodik("ask", "--detach", "my task")
    with Terminal(KODIK, "session", "watch", columns=columns, rows=24) as board:
        board.wait_for(says("1 waiting for you", "▸ question my task", "2. Right", "a answer"))
        say(board, "a2", says("Answered: Right", "▸ approval my task", "touch a", "y approve"))
        assert server.requests[-1].last == "Right"
        board.type("y")
        board.wait_for("touch b")
        board.type("n")
        board.wait_for(says("▸ running my task", "Going right"))
        assert (root / "a").exists() and not (root / "b").exists()
        say(board, "", says("› Right", "Enter queues"))
        board.type(CTRL_D)
        board.wait_for("s stop")
        board.type("s")
        board.wait_for(says("▸ stopped my task"))
        board.type("q")
        assert board.exit_code() == 0


@pytest.mark.slow
def test_a_chats_question_is_answered_in_the_view_or_in_another_chat(server, root):
    server.script(call("ask_questions", questions=[QUESTION] * 2), "Both done.")
    with open_chat() as chat, Terminal(KODIK, "session", "watch") as board:
        say(chat, "go", "2. Right")
        board.wait_for("a answer")
        board.type("aneither" + ENTER)
        chat.wait_for(lambda text: text.count("2. Right") == 2)
        assert "Answered elsewhere: neither" in chat.text
        say(board, "", "A number, or your own")
        say(board, "1", "Both done.")
        assert "A: neither\nQ: Which?\nA: Left" in server.requests[-1].last


@pytest.mark.slow
def test_a_batch_has_one_row_and_is_opened_and_stopped(kodik, root):
    (root.parent / "tasks").write_text("true\nfalse\nsleep 600")
    kodik("batch", "run", "../tasks", "--name", "night", "--detach", "--", "sh", "-c", "{}")
    with Terminal(KODIK, "session", "watch", columns=120) as board:
        board.wait_for(says("running batch night 1 running, 1 unchanged, 1 failed", "0 idle"))
        assert "▸ running    batch night" in board.text
        say(board, "", says("sleep-600 running", "Press Enter"))
        say(board, "", "s stop")
        board.type("s")
        board.wait_for(says("0 running · 1 idle", "failed batch night 1 pending"))
