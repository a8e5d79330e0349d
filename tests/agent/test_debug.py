import pytest

from tests.support.helpers import write_files
from tests.support.model_server import call


def shell(command):
    return call("shell", command=command)


def edit(old, new, path="app.sh"):
    return call("edit_file", path=path, old_string=old, new_string=new)


def hypotheses(*verdicts):
    listed = [{"text": f"H{n}", "verdict": v, "evidence": "seen"} for n, v in enumerate(verdicts)]
    return call("record_hypotheses", hypotheses=listed)


PROBE = 'echo "n is $n" # KODIK-DEBUG\n'
INSTRUMENT, UNINSTRUMENT = edit("echo $((", f"{PROBE}echo $(("), edit(PROBE, "")
FIX, NO_FIX = edit("n=1", "n=2"), edit("n=1", "n=1 # fixed")
# The program prints a wrong number and exits 0. Its test fails.
APP, TEST = shell("sh app.sh"), shell("sh check.sh")
OPENED = hypotheses("open", "open", "open")
SETTLED = hypotheses("confirmed", "rejected", "inconclusive")
QUESTION = call("ask_questions", questions=[{"question": "What does the log say?"}])


@pytest.fixture(autouse=True)
def project(root):
    app = "n=1\necho $((n * 2))\necho took 0.$$s\n"
    scripts = {"check.sh": "sh app.sh | grep -x 4\n", "show.sh": "sh check.sh || exit 1\n"}
    write_files(root, {"app.sh": app, "test": "sh app.sh", **scripts})


@pytest.fixture
def debug(cli, server):
    """One turn, in which the model takes these steps and then insists that it is done."""

    def turn(*steps, options=(), code=0):
        replies = iter(steps)
        server.respond = lambda request: next(replies, "Fixed.")
        follows = ["-c"] * bool(server.requests)
        return cli("ask", "-y", "--mode", "debug", "why?", "--json", *follows, *options, code=code)

    return turn


SCRIPT = edit("", "sh check.sh", "r.sh"), shell("sh r.sh")


@pytest.mark.parametrize(
    ("steps", "command"),
    [
        ([TEST, FIX, TEST, shell("grep -r KODIK-DEBUG ."), shell("ls")], "sh check.sh"),
        ([INSTRUMENT, TEST, FIX, TEST, UNINSTRUMENT], "sh check.sh"),
        ([shell("sh check.sh 2>&1 | tail -5"), FIX, TEST], "sh check.sh"),
        ([TEST, shell("sed -i.bak s/n=1/n=2/ app.sh; rm app.sh.bak"), TEST], "sh check.sh"),
        ([TEST, FIX, shell("sh app.sh && sh check.sh")], "sh app.sh && sh check.sh"),
        ([*SCRIPT, FIX, shell("sh r.sh"), shell("rm r.sh")], "sh r.sh"),
        # The test is new, in a file that was there.
        (
            [edit("sh app.sh", "sh check.sh", "test"), shell("sh test"), FIX, shell("sh test")],
            "sh test",
        ),
    ],
)
@pytest.mark.slow
def test_a_command_that_failed_before_verifies_the_fix(debug, root, steps, command):
    run = debug(SETTLED, *steps)
    assert (run.json["verified"], run.json["verified_by"]) == (True, command)
    assert "Sent back" not in run.err and "warning" not in run.err
    assert run.json["receipt"]["passed_after"] and "n=2" in (root / "app.sh").read_text()


@pytest.mark.parametrize(
    ("steps", "doubt"),
    [
        ([TEST, FIX], "no command ran the code"),
        ([shell("grep n=2 app.sh"), FIX, shell("grep n=2 app.sh")], "no command ran the code"),
        ([TEST, FIX, TEST, shell("echo 'n=1' > app.sh")], "`sh check.sh` failed"),
        ([FIX, TEST], "did not fail before the fix"),
        ([TEST, NO_FIX, TEST], "`sh check.sh` failed"),
        ([TEST, FIX, TEST, shell("sh missing.sh")], "`sh missing.sh` failed"),
        ([TEST, NO_FIX, shell("sh check.sh | tail")], "would hide a failure"),
        ([APP, NO_FIX, APP], "did not fail before the fix"),
        ([shell("sh app.sh | head -1"), NO_FIX, APP], "succeeds without the fix too"),
        ([edit("n=1", "n=1; exit 1"), APP, edit("; exit 1", " # x"), APP], "without the fix too"),
        ([TEST, edit("-x 4", "-x 2", "check.sh"), TEST], "only with its own changes to check.sh"),
        ([*SCRIPT, NO_FIX, edit("sh check", ": ", "r.sh"), SCRIPT[1]], "without the fix too"),
        ([*SCRIPT, edit("sh check", ": ", "r.sh"), SCRIPT[1]], "only the files that were written"),
        ([shell("sh show.sh"), edit("exit 1", ":", "show.sh"), shell("sh show.sh")], "own changes"),
    ],
)
@pytest.mark.slow
def test_anything_less_is_sent_back_once_and_is_exit_8(debug, steps, doubt):
    run = debug(SETTLED, *steps, code=8)
    assert (run.json["verified"], run.json["verified_by"]) == (False, None)
    sent_back, warning = (line for line in run.err.splitlines() if doubt in line)
    assert sent_back.startswith("Sent back") and "warning: The fix is unverified" in warning


@pytest.mark.parametrize(
    ("steps", "gap", "code"),
    [
        ([], "No hypothesis is recorded", 0),
        ([hypotheses(*["rejected"] * 3), FIX], "no hypothesis is confirmed", 8),
        ([hypotheses("open", "rejected", "confirmed")], "still open", 0),
        ([SETTLED, INSTRUMENT], "instrumentation remains in app.sh", 8),
    ],
)
def test_unfinished_work_is_sent_back_twice_and_then_named(debug, steps, gap, code):
    lines = [line for line in debug(*steps, code=code).err.splitlines() if gap in line]
    assert [line.split(":")[0] for line in lines] == ["Sent back", "Sent back", "warning"]


@pytest.mark.slow
@pytest.mark.parametrize("checkpoints", ["true", "false"])
def test_the_rules_span_the_turns_in_which_the_user_reproduces(debug, monkeypatch, checkpoints):
    monkeypatch.setenv("KODIK_CHECKPOINTS", checkpoints)
    asked = debug(OPENED, INSTRUMENT, TEST, QUESTION, code=5)
    assert "stay in app.sh" in asked.err and "unverified" not in asked.err.lower()
    idle = debug(code=8)
    assert "Sent back: KODIK-DEBUG instrumentation remains in app.sh. A hypothesis is" in idle.err
    assert debug(SETTLED, FIX, UNINSTRUMENT, TEST).json["verified_by"] == "sh check.sh"


@pytest.mark.slow
def test_an_isolated_fix_is_applied_only_once_it_is_verified(debug, server, root):
    debug(SETTLED, TEST, INSTRUMENT, QUESTION, FIX, options=["--isolate"], code=8)
    assert any("You work in a copy" in request.last for request in server.requests)
    debug(UNINSTRUMENT, code=8)
    assert "n=1" in (root / "app.sh").read_text()
    assert debug(TEST).json["receipt"]["failed_before"]
    assert (root / "app.sh").read_text().startswith("n=2\necho $((")


@pytest.mark.slow
def test_a_fix_is_verified_with_no_session_kept(debug):
    assert debug(SETTLED, TEST, FIX, TEST, options=["--ephemeral"]).json["verified"]


def test_a_script_for_the_user_to_run_is_no_fix(debug):
    run = debug(OPENED, edit("", "sh app.sh", "r.sh"), QUESTION, code=5)
    assert "unverified" not in run.err


def test_a_diagnosis_without_a_fix_is_not_called_unverified(debug):
    run = debug(SETTLED, INSTRUMENT, APP, UNINSTRUMENT)
    assert run.json["verified"] is False
    assert "unverified" not in run.err.lower() and "Sent back" not in run.err


@pytest.mark.slow
def test_a_later_turn_can_verify_the_fix_and_the_next_fault_starts_afresh(debug):
    debug(SETTLED, TEST, FIX, code=8)
    assert debug(TEST).json["verified"] is True
    assert "Sent back" not in debug().err
    run = debug(edit("n=2", "n=2 # again"), TEST, code=8)
    assert "No hypothesis is recorded" in run.err and "did not fail before" in run.err


def test_leaving_debug_mode_names_the_instrumentation(debug, cli):
    debug(OPENED, INSTRUMENT, QUESTION, code=5)
    assert "left instrumentation in app.sh" in cli("ask", "-c", "--mode", "code", "never mind").err


@pytest.mark.slow
def test_a_proof_on_the_old_code_does_not_leave_its_build(debug, root):
    write_files(root, {".gitignore": "dist\n", "dist/app.sh": "", "tests/all.sh": "true\n"})
    steps = SETTLED, edit("true", "sh check.sh", "tests/all.sh"), FIX
    debug(*steps, options=["--check", "cp app.sh dist; sh tests/all.sh"])
    assert "n=2" in (root / "dist/app.sh").read_text()


def test_the_users_check_verifies_a_fix(debug):
    run = debug(SETTLED, FIX, options=["--check", "sh check.sh"])
    assert run.json["verified_by"] == "sh check.sh" and "Sent back" not in run.err


@pytest.mark.slow
def test_a_check_that_passed_before_verifies_nothing(debug):
    run = debug(SETTLED, NO_FIX, options=["--check", "sh app.sh"], code=8)
    assert "succeeds without the fix too" in run.err


def test_verdicts_and_evidence_are_shown(debug, cli):
    run = debug(SETTLED)
    assert run.json["hypotheses"][0] == {"text": "H0", "verdict": "confirmed", "evidence": "seen"}
    for text in (run.err, cli("session", "read", "last").out):
        assert "2. rejected: H1" in text and "Evidence: seen" in text


@pytest.mark.parametrize(
    "recorded",
    [
        hypotheses("open", "open"),
        hypotheses(*["open"] * 6),
        call("record_hypotheses", hypotheses=[{"text": "H", "verdict": "confirmed"}] * 3),
    ],
)
def test_hypotheses_are_three_to_five_and_verdicts_need_evidence(debug, recorded):
    assert debug(recorded).json["hypotheses"] == []
