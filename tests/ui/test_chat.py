import os
import signal
import threading

import pytest

from kodik_cli.ui.chat.input import Choice, Menu
from tests.support.chat import (
    CTRL_D,
    CTRL_S,
    CTRL_U,
    CTRL_Z,
    ESCAPE,
    TAB,
    UP,
    draft,
    open_chat,
    paste,
    say,
)
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import write_files
from tests.support.model_server import call, stall
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


@pytest.fixture
def chat(server, root):
    server.respond = lambda request: f"re: {request.last.splitlines()[0]}"
    with open_chat() as terminal:
        yield terminal


def test_a_conversation_with_paste_history_and_menus(chat, server, root):
    skill = "---\nname: release\ndescription: Cut a release\n---\nTag it."
    write_files(root, {"my config.py": "", ".kodik/skills/release/SKILL.md": skill})
    say(chat, "\x1b[200~one\rtwo\x1b[201~", "re: one")
    assert server.requests[0].last == "one\ntwo"
    chat.type(UP)
    chat.wait_for(lambda text: draft(text) == "one\n  two")
    say(chat, "!", lambda text: text.count("re: one") == 2)
    chat.type("see @conf")
    chat.wait_for("my config.py")
    say(chat, TAB, "re: see @")
    assert '- file: "my config.py"' in server.requests[-1].last
    chat.type("/rel")
    chat.wait_for("Cut a release")
    chat.type("\x7f")
    chat.wait_for(lambda text: "/rewind" in text and "/restore" in text)
    chat.type(CTRL_U + CTRL_D)
    assert chat.exit_code() == 0
    assert "kodik chat -s" in chat.text


def test_messages_queue_visibly_and_escape_sends_them_now(chat, server):
    server.script(stall("Thinking"))
    say(chat, "first", "Thinking")
    say(chat, "second", "queued: second")
    say(chat, "thi", "queued: thi")
    chat.type("\x1b[1;3A")
    chat.wait_for(lambda text: draft(text) == "thi" and "queued: thi" not in text)
    say(chat, "rd", "queued: third")
    chat.type(ESCAPE)
    chat.wait_for("re: second")
    assert server.requests[-1].last == "second\n\nthird"


def test_queued_messages_run_when_the_turn_ends(chat, server):
    server.script(stall("Thinking"))
    say(chat, "first", "Thinking")
    say(chat, "second", "queued: second")
    server.release()
    chat.wait_for("re: second")


def test_ctrl_s_steers_with_the_line_or_with_the_queue(chat, server, cli):
    server.script(stall("Half"))
    say(chat, "first", "Half")
    say(chat, "second", "Ctrl-S steers · Esc")
    chat.type(f"{CTRL_S}third{CTRL_S}")
    chat.wait_for("steering: second\nsteering: third")
    server.release()
    chat.wait_for("› second\n\n› third\n\nre: ")
    assert len(cli("checkpoint", "list", "--json").json) == 1 and len(server.requests) == 2


def test_a_turn_of_another_process_is_shown_approved_and_stopped(chat, server, cli, root):
    say(chat, "first", "re: first")
    chat.wait_for("@ files")
    server.script(call("shell", command="touch made", unsandboxed=True), stall("Half"))
    cli("ask", "-c", "--detach", "from a shell")
    chat.wait_for(lambda text: "› from a shell" in text and "[y]es" in text)
    say(chat, "y", "Half")
    chat.type("\x03")
    chat.wait_for("Stopped.")
    assert (root / "made").exists()


def test_stopping_takes_two_escapes(chat, server, cli):
    server.script(stall("Thinking"))
    say(chat, "first", "Thinking")
    chat.type(ESCAPE)
    chat.wait_for("Press Esc again")
    chat.type(ESCAPE)
    chat.wait_for("Stopped.")
    say(chat, "again", "re: again")


def test_an_approval_takes_a_yes_and_a_message_replaces_the_turn(chat, server, root):
    server.script(*(call("shell", command=f"touch {n}", unsandboxed=True) for n in ("a", "b")))
    say(chat, "go", "[y]es")
    say(chat, "y", lambda text: "touch b" in text and "[y]es" in text)
    say(chat, "never mind", "re: never mind")
    assert (root / "a").exists() and not (root / "b").exists()
    assert "→ yes" in chat.text and "✗ Run touch b · not run" in chat.text
    told = server.requests[-1].text
    assert "did not run: it needed the user's approval" in told and "effects unknown" not in told
    assert chat.raw.count(b"\a") == 2


def test_a_refused_message_comes_back_and_a_draft_survives_a_restart(chat, server):
    say(chat, "/mode dance", lambda text: "no mode" in text and draft(text) == "/mode dance")
    chat.type(CTRL_U + "half a thought")
    chat.wait_for("› half a thought")
    chat.child.kill(9)
    with open_chat() as again:
        again.wait_for("› half a thought")
    assert not server.requests


def test_slash_commands_steer_the_session(chat, server, root):
    server.script(call("edit_file", path="a", old_string="", new_string="x"), "Wrote. " * 100)
    say(chat, "write", "changed a")
    say(chat, "/mode ask", "Ask mode.")
    say(
        chat,
        "/model other",
        lambda text: "not list other" in text and draft(text) == "/model other",
    )
    say(chat, "", "The model is other.")
    say(chat, "look", "re: look")
    assert server.requests[-1].model == "other" and "shell" not in server.requests[-1].tools
    say(chat, "/restore 1", lambda text: draft(text) == "write")
    assert not (root / "a").exists()


def test_a_refused_message_does_not_overwrite_a_new_draft(chat, server):
    listed, typed = server.pages["/v1/models"], threading.Event()
    server.pages["/v1/models"] = lambda: typed.wait(TIMEOUT) and listed
    paste(chat, "/model other")
    say(chat, "", "Enter queues")
    chat.type("a new draft")
    chat.wait_for("› a new draft")
    typed.set()
    chat.wait_for(lambda text: "not list" in text and "Working" not in text)
    chat.type("!")
    chat.wait_for(lambda text: draft(text) == "a new draft!")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_ends_the_chat_and_its_commands(chat, root, number):
    say(chat, "!echo $$ > pid; echo $((6 * 7)); exec sleep 600", "│ 42")
    chat.child.kill(number)
    assert chat.exit_code() == 143 and not chat.screen.cursor.hidden
    with pytest.raises(ProcessLookupError):
        os.kill(int((root / "pid").read_text()), 0)


def test_keys_count_while_the_chat_is_printing(chat, server, root):
    # More than the terminal buffers, so the chat is still printing when its start is on screen.
    write_files(root, {"long": "".join(f"{number:60}\n" for number in range(1200))})
    server.script(call("shell", command="mv long moved"), "Moved.", "Ok.")
    say(chat, "move it", "changed")
    say(chat, "/diff", lambda _: b"diff --git" in chat.raw)
    say(chat, "typed meanwhile", "\nOk.")
    assert server.requests[-1].last == "typed meanwhile"


def test_ctrl_z_gives_the_shell_its_terminal_until_fg(server, root):
    server.script("Back.")
    with Terminal("sh", "-i", env={"PS1": "$ "}) as shell:
        say(shell, f"{KODIK} chat", "\n\n›")
        shell.type(CTRL_Z)
        shell.wait_for("Stopped")
        say(shell, "echo $((6 * 7))", "42")
        say(shell, "fg", "fg\n")
        shell.wait_for(lambda text: "›" in text.rpartition("fg\n")[2])
        say(shell, "hello", "Back.")


def test_chat_needs_a_terminal(cli):
    assert "kodik ask" in cli("chat", code=2).err


def test_a_key_in_the_menu_outlasts_a_result_that_gets_shorter():
    is_found = threading.Event()

    def complete(command, typed):
        assert typed == "@a" or is_found.wait(TIMEOUT)
        return [Choice(name) for name in ("@a1", "@a2", "@ab") if name.startswith(typed)]

    menu = Menu(complete, lambda: None)
    menu.search("@a")
    assert menu.chosen(unless_typed=False).text == "@a1"
    menu.search("@ab")
    menu.move(2)
    is_found.set()
    assert menu.chosen(unless_typed=False).text == "@ab"


def test_an_export_holds_no_secret(chat, server, root):
    (root / ".env").write_text("DB_PASSWORD=correct-horse-7\n")
    server.script("It is correct-horse-7.")
    say(chat, "which password", "It is")
    for name in ("out.md", "out.json"):
        say(chat, f"/export {name}", f"Exported to {name}")
        text = (root / name).read_text()
        assert "It is [withheld:" in text and "correct-horse-7" not in text
