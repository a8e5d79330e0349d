import json

import pytest

from tests.support.helpers import write_files
from tests.support.model_server import call

PLAN = call(
    "generate_plan", title="Add it", steps=["Edit a.py", "Test"], risks=["None"], mermaid="graph TD"
)
QUESTION = call("ask_questions", questions=[{"question": "Which one?", "options": ["A", "B"]}])
FIX = call("edit_file", path="a.py", old_string="1 / 0", new_string="1 / 1")
TEST = call("shell", command="grep -q '1 / 1' *.py")


@pytest.fixture(autouse=True)
def project(root):
    write_files(root, {"a.py": "x = 1 / 0\n"})


def tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize("mode", ["plan", "ask", "educator"])
def test_a_read_only_mode_changes_nothing_even_with_yes(cli, server, root, mode, monkeypatch):
    monkeypatch.setenv("KODIK_LINT_COMMAND", "touch linted")
    before = tree(root)
    attempts = [
        FIX,
        call("edit_files", edits=[{"path": "b", "old_string": "", "new_string": "x"}]),
        call("edit_notebook", path="n.ipynb", action="insert", cell=1, source="x"),
        call("shell", command="touch c"),
        call("sub_agent", agent="implement", goal="touch c"),
        call("read_lints"),
    ]
    server.script(attempts, PLAN if mode == "plan" else "I cannot.")
    cli("ask", "-y", "--mode", mode, "change it")
    assert tree(root) == before
    assert not {"edit_file", "shell"} & set(server.requests[0].tools)
    results = [message.text for message in server.requests[1].messages if message.role == "tool"]
    assert [mode.title() in result for result in results] == [True] * len(attempts)


def test_a_plan_is_the_answer_and_code_mode_then_has_it(cli, server):
    server.script("I would edit a.py.", [PLAN, call("glob", pattern="*")], "Done.")
    out = cli("ask", "--mode", "plan", "add it").out
    assert out.startswith("# Add it\n\n## Steps\n\n1. Edit a.py\n2. Test\n")
    assert "```mermaid\ngraph TD\n```" in out
    assert "generate_plan" in server.requests[1].last
    saved = cli("session", "status", "last", "--json").json["last_result"]
    assert saved["plan"]["steps"] == ["Edit a.py", "Test"]
    assert cli("ask", "-c", "--mode", "act", "go", "--json").json["mode"] == "code"
    assert "edit_file" in server.requests[-1].tools
    assert "Edit a.py" in json.dumps(server.requests[-1].body)


def test_plan_mode_without_a_plan_fails_after_one_reminder(cli, server):
    server.script("Shall I?", "Shall I, really?")
    assert cli("ask", "--mode", "plan", "add it", code=1).out == ""


def test_once_there_is_a_plan_prose_is_an_answer(cli, server):
    server.script(PLAN, "Because tests catch it.")
    cli("ask", "--mode", "plan", "add it")
    result = cli("ask", "-c", "why step 2?", "--json").json
    assert (result["answer"], result["plan"]["title"]) == ("Because tests catch it.", "Add it")


@pytest.mark.parametrize(
    ("message", "prose"),
    [("drop step 2", "Dropped."), ("can you drop it?", "Sure."), ("and b.py?", "1. a\n2. b")],
)
def test_a_plan_that_a_follow_up_changes_is_saved_again(cli, server, message, prose):
    server.script(PLAN, prose, call("generate_plan", title="Revised", steps=["Edit b.py"]))
    cli("ask", "--mode", "plan", "add it")
    assert cli("ask", "-c", message, "--json").json["plan"]["title"] == "Revised"
    server.script("You are welcome.", "You are welcome.")
    assert "warning" not in cli("ask", "-c", "thanks").err


def test_the_latest_plan_is_printed_and_survives_compaction(cli, server):
    revised = call("generate_plan", title="Revised", steps=["Edit b.py"])
    server.script(PLAN, revised, "Because. " * 300, "Yes.", "A summary.", "Still.")
    cli("ask", "--mode", "plan", "add it")
    printed = cli("ask", "-c", "use b.py").out
    cli("ask", "-c", "why?")
    cli("ask", "-c", "sure?")
    assert cli("ask", "-c", "/compact", "--json").json["compacted"]
    assert (
        cli("session", "plan", "last").out == printed == "# Revised\n\n## Steps\n\n1. Edit b.py\n"
    )
    assert cli("session", "plan", "last", "--json").json["plan"]["steps"] == ["Edit b.py"]
    assert cli("ask", "-c", "still?").out == "Still.\n"
    assert "1. Edit b.py" in server.requests[-1].text
    assert "> 1. Edit b.py" in cli("session", "read", "last").out


def test_a_session_without_a_plan_says_so(cli, server):
    server.script("Hello.")
    cli("ask", "hi")
    assert "has no plan" in cli("session", "plan", "last", code=3).err


def test_a_session_keeps_its_mode(cli, server):
    server.script("One.", "Two.")
    cli("ask", "--mode", "ask", "hello")
    assert cli("ask", "-c", "again", "--json").json["mode"] == "ask"


@pytest.mark.parametrize(("citation", "reads_first"), [("a.py#L1", False), ("a.py#L9-L12", True)])
def test_an_unfounded_citation_is_sent_back(cli, server, citation, reads_first):
    read = call("read_file", path="a.py")
    server.script(*[read] * reads_first, f"See {citation}.", read, "See a.py#L1-L1.")
    assert cli("ask", "--mode", "ask", "where?", "@a.py").out == "See a.py#L1-L1.\n"


@pytest.mark.parametrize("other", ["data.py", "my-a.py", "a.pyi", "a.py.orig", "a.py/b.py"])
def test_a_file_of_a_like_name_founds_no_citation(cli, server, root, other):
    (root / "lib" / other).parent.mkdir(parents=True)
    (root / "lib" / other).write_text("x = 1\n")
    server.script(call("read_file", path=f"lib/{other}"), "See a.py#L1.", "I do not know.")
    assert cli("ask", "--mode", "ask", "where?").out == "I do not know.\n"


@pytest.mark.parametrize("listing", [call("glob", pattern="*.py"), call("read_file", path=".")])
def test_a_listing_founds_no_citation(cli, server, listing):
    server.script(listing, "See a.py#L1.", "I do not know.")
    assert cli("ask", "--mode", "ask", "where?").out == "I do not know.\n"


def test_an_answer_about_an_unread_file_is_marked_as_such(cli, server):
    server.respond = lambda request: "It divides."
    assert "without reading a.py" in cli("ask", "--mode", "ask", "what?", "@a.py").err
    assert "without reading" not in cli("ask", "--mode", "ask", "what?", "@a.py#L1").err


def test_a_question_with_nobody_there_is_exit_5_and_code_mode_asks_once(cli, server, root):
    server.script(["First:", QUESTION, FIX], QUESTION, "Took A.")
    assert cli("ask", "do it", code=5).out == "First:\n\n1. Which one?\n   - A\n   - B\n"
    assert (root / "a.py").read_text() == "x = 1 / 0\n"
    assert cli("ask", "-c", "A").out == "Took A.\n"
    assert "may ask once" in server.requests[-1].last


def test_code_mode_may_not_ask_after_it_has_begun(cli, server):
    server.script(FIX, QUESTION, "Done.", "Done.")
    assert cli("ask", "do it").out == "Done.\n"


def test_no_input_withholds_questions(cli, server):
    server.script(QUESTION, "I assumed A.")
    assert cli("ask", "--no-input", "--mode", "educator", "teach").out == "I assumed A.\n"
    assert not {"ask_questions", "check_understanding"} & set(server.requests[0].tools)
    assert "state your assumptions" in server.requests[0].system


def test_educator_gives_the_lesson_with_its_check(cli, server):
    def check(count):
        return call("check_understanding", questions=[{"question": "Why?"}] * count)

    server.script(["A lesson.", check(4)], check(1), "Not quite; look again.")
    result = cli("ask", "--mode", "educator", "teach", "--json", code=5).json
    assert result["answer"] == "A lesson."
    assert result["questions"] == [{"question": "Why?", "options": []}]
    cli("ask", "-c", "no idea")
    assert "shows what to explain next" in server.requests[-1].text


def test_a_failing_check_is_handed_back_until_it_passes(cli, server):
    server.script("Done.", FIX, "Done now.")
    result = cli("ask", "fix", "--check", "cat a.py; grep -q '1 / 1' a.py", "--json").json
    assert "x = 1 / 0" in server.requests[1].last
    assert (result["verified"], result["answer"]) == (True, "Done now.")


def test_a_check_that_keeps_failing_is_exit_8(cli, server):
    server.script(FIX, TEST, *["Done."] * 4)
    result = cli("ask", "-y", "fix", "--check", "false", "--json", code=8).json
    assert (result["status"], result["verified"]) == ("unverified", False)


def test_a_check_needs_a_mode_that_runs_commands(cli, server):
    assert "--check" in cli("ask", "--mode", "ask", "--check", "true", "hi", code=2).err


@pytest.fixture
def schema(root):
    shape = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
    write_files(root, {"s.json": json.dumps(shape).encode("utf-8-sig")})
    return ("--schema", "s.json")


def test_an_answer_is_retried_until_it_fits_the_schema(cli, server, schema):
    server.script("Seven.", '{"n": "7"}', 'Here:\n```json\n{"n": 7}\n```')
    assert cli("ask", "count", *schema).out == '{"n":7}\n'
    assert "$.n: '7' is not of type 'integer'" in server.requests[2].last
    server.script('{"n": 8}')
    assert cli("ask", "count", *schema, "--json").json["data"] == {"n": 8}


def test_an_answer_that_never_fits_is_exit_1(cli, server, schema):
    server.script(*['{"n": NaN}'] * 3)
    assert cli("ask", "count", *schema, code=1).out == ""


@pytest.mark.parametrize("text", ["{", "[]", '{"type": "colour"}', '{"$ref": "other.json"}'])
def test_a_bad_schema_is_refused_before_any_request(cli, server, root, text):
    write_files(root, {"s.json": text})
    assert "--schema" in cli("ask", "count", "--schema", "s.json", code=2).err
    assert not server.requests
