"""Every example, in `--help` or in a page, is a line that kodik's parsers take."""

import re
import subprocess

import pytest

from kodik_cli.commands.tree import COMMANDS, verbs_of
from tests.generate.markdown import PAGES, code_blocks
from tests.support.helpers import require

# With no PATH the shell can start no program. `kodik` only writes down its arguments.
RECORDER = r"""PATH=/nonexistent id=c41f; kodik() { printf '%s\0' "$@" $'\1' >>calls; }"""


@pytest.fixture
def parse(cli, root, monkeypatch):
    """Returns the arguments of each call of kodik in some lines of shell."""

    def only_parse(parser, path, arguments):
        parser.make_context(path, arguments)

    def parse(lines):
        (root / "calls").write_text("")
        script = "\n".join((RECORDER, *lines))
        shell = subprocess.run(
            [require("bash"), "-c", script], stdin=subprocess.DEVNULL, capture_output=True
        )
        assert b"syntax error" not in shell.stderr and b"unexpected EOF" not in shell.stderr
        calls = [call.split("\0")[:-1] for call in (root / "calls").read_text().split("\1\0")[:-1]]
        with monkeypatch.context() as patch:
            patch.setattr("kodik_cli.commands.tree.invoke", only_parse)
            for arguments in calls:
                cli(*arguments)
        return calls

    return parse


def examples_in(help_text):
    return help_text.partition("Examples:\n")[2].splitlines()


def test_the_overview_has_examples(cli, parse):
    assert parse(examples_in(cli("--help").out))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_of_its_own_command(cli, parse, command):
    for verb in verbs_of(command):
        path = [command, verb] if verb else [command]
        calls = parse(examples_in(cli(*path, "--help").out))
        assert path in [arguments[: len(path)] for arguments in calls]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_fits_80_columns_in_whole_words(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    for path in ([], [command], *([command, verb] for verb in verbs_of(command) if verb)):
        lines = cli(*path, "--help").out.splitlines()
        assert [line for line in lines if len(line) > 80 or re.search(r"\w-$", line)] == []


def test_the_examples_in_the_pages_parse(parse):
    blocks = [block for page in PAGES for block in code_blocks(page.read_text(), "sh")]
    assert len(parse(blocks)) >= len(PAGES)


def test_a_wrong_example_would_be_noticed(parse):
    with pytest.raises(AssertionError, match="--colour"):
        parse(["ls | kodik ask --colour"])
