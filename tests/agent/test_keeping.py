"""What gets into memory without being typed there, and what kodik says of it."""

import pytest

from tests.support.helpers import write_files
from tests.support.model_server import call

SUMMARY = """## Goal
Ship it.
## Remember
- releases: Releases come only from the stable branch.
- **test db**: Something else than what is saved.
- owner: Call the owner on +7 916 123-45-67.
- key: password = hunter2hunter2
"""


@pytest.fixture(autouse=True)
def talkative(server):
    server.respond = lambda request: (
        SUMMARY if "Critical context" in request.system else "Ok. " * 200
    )


def remembered(cli):
    return {each["name"]: each["description"] for each in cli("memory", "list", "--json").json}


@pytest.mark.parametrize("command", ["/compact", "/newtask"])
def test_a_summary_saves_durable_facts_and_replaces_none(cli, server, command):
    cli("memory", "add", "test db", "Start it first.")
    cli("ask", "one")
    cli("ask", "-c", "two")
    run = cli("ask", "-c", command)
    assert "test db: Start it first." in server.requests[-1].text
    assert remembered(cli) == {
        "releases": "Releases come only from the stable branch.",
        "test db": "Start it first.",
    }
    assert "Saved project memory releases" in run.err and "a phone number" in run.err
    cli("ask", "-c", "three")
    assert "stable branch" in server.requests[-1].system
    assert "123-45-67" not in server.requests[-1].text


def test_compaction_within_a_turn_saves_them_too(cli, monkeypatch):
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "8000")
    cli("ask", "words " * 1200)
    assert "Summarising" in cli("ask", "-c", "more " * 1800).err
    assert "releases" in remembered(cli)


@pytest.mark.parametrize(
    ("earlier", "now"),
    [
        (["--no-memory"], []),
        (["--no-project-context"], []),
        (["and don't use memory"], []),
        ([], ["--no-memory"]),
        ([], ["--without", "memory"]),
    ],
)
def test_nothing_is_saved_from_a_session_that_went_without_memory(cli, server, earlier, now):
    cli("ask", "one", *earlier)
    cli("ask", "-c", "two")
    cli("ask", "-c", "/newtask", *now)
    assert "## Remember" not in server.requests[-1].text and not remembered(cli)


def test_newtask_works_on_a_short_session_and_takes_the_plan_along(cli, server):
    replies = iter([call("generate_plan", title="T", steps=["Go"]), "Short.", "Because."])
    server.respond = lambda request: next(replies)
    plan = cli("ask", "--mode", "plan", "hi").out
    new = cli("ask", "/newtask").out.strip()
    assert cli("session", "plan", new).out == plan
    assert cli("ask", "-s", new, "why?").out == "Because.\n"


def test_personal_data_is_refused_from_the_agent_and_a_person_is_warned(cli):
    text = "Pay with 4111 1111 1111 1111"
    arguments = f'{{"action": "save", "name": "card", "content": "{text}"}}'
    run = cli("tools", "run", "memory", arguments, code=1)
    assert "a card number" in run.out + run.err and not remembered(cli)
    assert "a card number" in cli("memory", "add", "card", text).err
    assert remembered(cli) == {"card": text}


def test_another_products_files_are_read_where_they_lie(cli, root):
    def veai(text, day):
        entry = f"---\nname: db\nlastUpdated: {day}\n---\n{text}\n"
        write_files(root, {".veai/memory/project_db.md": entry})

    def sent():
        return cli("ask", "--dry-run", "--json", "go").out

    skill = "---\ndescription: Ships it\n---\nShip."
    write_files(root, {".veai/rules/a.md": "Use tabs.", ".veai/skills/ship/SKILL.md": skill})
    veai("Port 1.", "2020-01-01")
    assert all(text in sent() for text in ("Port 1.", "Use tabs.", "Ships it"))
    cli("memory", "update", "db", "Port 2.")
    assert remembered(cli) == {"db": "Port 2."}
    veai("Port 3.", "2999-01-01")
    assert remembered(cli) == {"db": "Port 3."}
    cli("memory", "forget", "db")
    assert remembered(cli) == {} and "Port 3." in (root / ".veai/memory/project_db.md").read_text()
    cli("memory", "restore", "db")
    assert remembered(cli) == {"db": "Port 3."}


def test_consolidation_is_suggested_when_the_bank_has_grown(cli, root):
    write_files(root, {f".kodik/memory/{n}.md": f"Fact {n}.\n" for n in range(23)})
    suggested = ["consolidate" in cli("memory", "add", name, name).err for name in "abc"]
    assert suggested == [False, True, False]
