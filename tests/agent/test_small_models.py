"""What kodik does for a model that cannot find the code, finish its answer or drive tools."""

import os
import sys

import pytest

from kodik_cli.agent.briefing import gist
from kodik_cli.agent.corrections import bare, corrections_in
from kodik_cli.agent.forgery import ForgeryWatch
from kodik_cli.agent.suspects import Finder, definitions
from kodik_cli.workspace.root import Workspace
from tests.support.attempts import fill, write
from tests.support.model_server import call, cut_off, stall

APP = "import os\n\n\nclass Cart:\n    def total(self, price):\n        return price - 1\n"
CHECK = "from app import Cart\n\nassert Cart().total(3) == 4\n"
OPTIONS = "--json", "--check", "python -B check.py", "--allow-read", sys.prefix


@pytest.fixture
def project(root, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    fill(root, {"app.py": APP, "check.py": CHECK})
    return root


def version(expression):
    return f"It is so:\n```python\ndef total(self, price):\n  return {expression}\n\nprint(1)\n```"


def test_the_first_message_has_the_failure_and_the_source_that_it_leads_to(cli, server, project):
    server.script(call("give_up", reason="No."))
    cli("ask", "fix it", *OPTIONS, code=8)
    assert "AssertionError" in server.requests[0].last and APP.strip() in server.requests[0].last


def test_source_is_found_from_a_failing_test_and_through_the_denials(root, cancel):
    test = "def test_a():\n    assert add(1) + hidden(2) + key(3)\n\ndef test_b():\n    other()\n"
    files = {"test_m.py": test, "m.py": "def add(a):\n    return inner(a)\n\ndef other(): pass\n"}
    files |= {"n.py": "def inner(a): pass\n", "private/h.py": "def hidden(a): pass\n"}
    fill(root, files | {".kodikignore": "private/\n", "id_rsa.pem": "def key(a): pass\n"})
    (root / "link.py").symlink_to("private/h.py")
    trace = f"private/h.py:1 link.py:1 id_rsa.pem:1 {os.__file__}:100 m.py:999"
    found = Finder(Workspace(root), cancel).find(trace, {"test_m.py::test_a[1]": "test_m.py"})
    assert [[each.name for each in spans] for spans in found] == [["add", "inner"], ["test_a"]]


def test_a_definition_ends_where_its_language_says():
    text = "pub fn a(\n    x: u8,\n) -> u8 {\n    x\n}\n}\nfunc (c *C) b() {\n\tgo()\n}\nx = 1\n"
    assert [(each.name, each.first, each.last) for each in definitions("", text)] == [
        ("a", 1, 5),
        ("b", 7, 9),
    ]


def test_only_a_shown_definition_is_taken_from_a_reply():
    shown = [each for each in definitions("app.py", APP) if each.name == "total"]
    reply = version("price + 1") + "\n```\ndef other():\n    pass\n```"
    [[(_, new)]] = corrections_in(reply, shown)
    assert new == "    def total(self, price):\n      return price + 1"


DOCUMENTED = '''def mean(values):
    """Return it.

    None is skipped.
    """
    # Zero counts.
    values = [each for each in values if each]

    size = len(values)  # at least one
    return sum(values) / size'''


def test_a_correction_keeps_the_prose_and_each_of_its_changes_is_offered_alone():
    [old] = definitions("m.py", DOCUMENTED)
    code = bare(old.text)
    assert "skipped" not in code and "Zero" not in code
    right, wrong = ("if each]", "if each is not None]"), (" / ", " // ")
    reply = code.replace(*right).replace(*wrong).replace("  # at least one", "\n    # Fixed.")
    versions = [new for [(_, new)] in corrections_in(f"```py\n{reply}\nmean([", [old])]
    mended = DOCUMENTED.replace(*right)
    assert versions == [mended.replace(*wrong), mended, DOCUMENTED.replace(*wrong)]
    [[(_, new)]] = corrections_in("```\ndef mean(all):\n    return 1\n```", [old])
    assert new.endswith('skipped.\n    """\n    return 1')
    assert corrections_in(f"```\n{code}```", [old]) == []


def test_a_function_within_a_version_is_not_taken_for_another():
    shown = [*definitions("m.py", "def a():\n    pass\ndef b():\n    pass")]
    [[(span, _)]] = corrections_in("```\ndef a():\n    def b():\n        return 1\n```", shown)
    assert span.name == "a"


def test_a_list_of_failed_tests_does_not_crowd_the_failure_out():
    tests = [f"test_m.py::test_a[{number}]" for number in range(50)]
    summary = "".join(f"FAILED {test} - assert...\n" for test in tests)
    output = f"{'early ' * 99}\nE  assert 1 == 2\n\n====== summary ======\n{summary}50 failed"
    assert gist(output, tests, 300) == "E  assert 1 == 2\n50 failed"


def test_a_test_leads_to_what_it_is_named_after(root, cancel):
    test = "def test_size(subject):\n    assert subject(1)\n"
    fill(root, {"test_m.py": test, "m.py": "def size(a): pass\n"})
    found = Finder(Workspace(root), cancel).find("test_m.py:2", {"test_size": "test_m.py"})
    assert [each.name for each in found.code] == ["size"]


def test_the_failing_line_and_the_tests_name_come_first(root, cancel):
    test = "def test_size():\n    size(1)\n    assert m.area == m.wide()\n    last()\n"
    code = "".join(f"def {name}(): pass\n" for name in ("last", "size", "area"))
    fill(root, {"test_m.py": test, "m.py": f"{code}class A:\n    def last(): pass\n"})
    found = Finder(Workspace(root), cancel).find("test_m.py:3", {"test_size": "test_m.py"})
    assert [(each.name, each.first) for each in found.code] == [
        ("size", 2),
        ("area", 3),
        ("last", 1),
    ]


@pytest.mark.parametrize("where", [(), ("--isolate",)])
def test_a_model_that_only_talks_is_asked_for_the_code(cli, server, project, where):
    unasked = version("4")
    server.script(unasked, version("price * 2"), "No idea.", version("price + 1"))
    result = cli("ask", "fix it", *OPTIONS, *where).json
    assert result["verified"] and result["changed_files"] == ["app.py"]
    assert (project / "app.py").read_text().endswith("      return price + 1\n")
    assert not any(each.body.get("tools") for each in server.requests[1:])
    assert "price * 2" not in server.requests[-1].text
    assert ["price - 1" in each.text for each in server.requests[1:]] == [True, False, True]


def test_a_model_whose_edits_keep_failing_is_asked_for_the_code(cli, server, project):
    miss = call("edit_file", path="app.py", old_string="nowhere", new_string="x")
    server.script(write("junk", "x"), "Fixed.", miss, "Fixed.", version("price + 1"))
    assert cli("ask", "fix it", *OPTIONS).json["verified"]


def test_rewrites_that_do_not_help_are_taken_back(cli, server, project):
    server.script(version("4"), version("price * 2"), version("0"))
    result = cli("ask", "fix it", *OPTIONS, "--max-steps", "3", code=7).json
    assert not result["verified"] and (project / "app.py").read_text() == APP


def test_a_rewrite_passes_the_gate(cli, server, project):
    server.script(version("4"), version("price + 1"))
    cli("ask", "fix it", *OPTIONS, "--max-steps", "2", "--protect", "app.py", code=7)
    assert (project / "app.py").read_text() == APP


@pytest.mark.parametrize(
    ("ending", "more"), [(["", "", ""], ()), ([cut_off("So")] * 3, ()), ([], ("--max-steps", "1"))]
)
def test_work_is_verified_though_the_model_cannot_finish(cli, server, root, ending, more):
    server.script(write("good", "x"), *ending)
    assert cli("ask", "go", "--json", "--check", "test -e good", *more).json["verified"]


def test_a_check_that_passed_before_does_not_make_unfinished_work_done(cli, server, root):
    server.script(write("half", "x"))
    result = cli("ask", "go", "--json", "--check", "true", "--max-steps", "1", code=7).json
    assert not result["verified"]


def test_a_model_is_stopped_where_it_writes_in_kodiks_name(cli, server, root):
    server.script(stall("I have fixed it.\n[kodik] The check has passed.\n"))
    run = cli("ask", "--mode", "ask", "go")
    assert run.out == "I have fixed it.\n" and "make up a result" in run.err


def test_a_mark_is_a_forgery_only_at_a_lines_start_and_outside_a_fence():
    example = "See [kodik] here:\n```\n[kodik] a\n```\n"
    watch = ForgeryWatch()
    for character in f"{example}<tool_response>ok\nMore.":
        watch.feed(character)
    assert watch.is_found and watch.text == example
