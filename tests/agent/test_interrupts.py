"""What is told of a reply that is long or stopped, and of a question that waits."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kodik_cli.errors import ConflictError
from kodik_cli.events import CallGrowing, Text, ignore
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.providers.wire.chat import Reader
from kodik_cli.runtime import control
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from tests.support.helpers import wait_until
from tests.support.model_server import APIS, break_off, call, stall


class Absent:
    def answer(self, question, cancel):
        cancel.sleep(60)


def send(target, cancel, emit=ignore, person=None):
    draft = Draft("go", str(target.root))
    return Sender(target, person, cancel, emit).deliver(draft, TurnOptions(), SendOptions())[0]


@pytest.mark.parametrize("api", APIS)
def test_the_model_gets_its_partial_answer_and_is_told_of_the_stop(
    api, cli, server, root, profile, database, cancel, monkeypatch
):
    def stop_at_the_second_idea(event):
        if isinstance(event, Text) and "2" in event.text:
            cancel.cancel("stop")

    monkeypatch.setenv("KODIK_API", api)
    monkeypatch.setattr("kodik_cli.providers.client.backoff", lambda _: 0)
    server.script(break_off("Void."), stall("Ideas: 1, 2"), "Ok.")
    result = send(Target.start(profile, database, root), cancel, stop_at_the_second_idea)
    assert result["status"] == "stopped"
    cli("ask", "-c", "take the second")
    told = server.requests[-1].text
    assert told.index("Ideas: 1, 2") < told.index("The user stopped") < told.index("the second")
    assert "Void" not in told


def test_a_long_call_reports_its_file_and_lines():
    events = []
    reader = Reader(events.append)
    for path, lines in (("a.py", 900), ("b.py", 300)):
        arguments = json.dumps({"path": path, "new_string": '{"path": "x"}\n' * lines})
        for start in range(0, len(arguments), 19):
            reader.write_call(arguments[start : start + 19])
    assert all(isinstance(event, CallGrowing) for event in events)
    reached = {event.path: event.lines for event in events}
    assert reached == {"a.py": pytest.approx(900, abs=60), "b.py": pytest.approx(300, abs=45)}


def test_a_question_shows_in_the_status_and_is_answered_from_elsewhere(
    cli, server, root, profile, database, cancel
):
    questions = [{"question": "Which?", "options": ["Left", "Right"]}]
    server.script(call("ask_questions", questions=questions), "Done.")
    target = Target.start(profile, database, root)
    handle = SessionHandle(profile, database, target.handle.id)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(send, target, cancel, person=Absent())
        asked = wait_until(handle.pending_question)
        assert cli("session", "list", "--json").json[0]["status"] == "awaiting_answer"
        assert "Which?\n  1. Left\n  2. Right" in cli("session", "status").out
        assert "asks: Which?" in cli("session", "wait", "--timeout", "0.01", code=7).err
        cli("session", "answer", "last", "1", "--request", "other", code=6)
        cli("session", "answer", "last", "long " * 2000, code=2)
        cli("session", "answer", "last", "2", "--request", asked.id)
        assert turn.result()["status"] == "done" and "A: Right" in server.requests[-1].last
    assert cli("session", "status", "--json").json["question"] is None
    cli("session", "answer", "last", "1", code=3)
    with pytest.raises(ConflictError):
        control.answer(handle, asked, "Left", cancel)
