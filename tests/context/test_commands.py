import json
import re
import subprocess

import pytest

from kodik_cli.commands.completers.command_line import CommandLine
from kodik_cli.commands.completers.shells import Offer, offers_for
from kodik_cli.context.slash_commands import Template, inline_commands
from kodik_cli.errors import UsageError
from tests.support.cli import KODIK
from tests.support.helpers import write_files
from tests.support.terminal import Terminal


def fill(body, arguments, names=()):
    return Template(body, arguments, names, {"CLAUDE_PROJECT_DIR": "/p"}).fill()


def sent(server):
    return json.dumps(server.requests[-1].body["messages"], ensure_ascii=False)


def attached(server):
    return re.findall(r'- file: "(.*)"', server.requests[-1].last)


@pytest.mark.parametrize(
    ("body", "arguments", "text"),
    [
        ("Fix $ARGUMENTS.", 'it, "please" \\1', 'Fix it, "please" \\1.'),
        ("Fix $ARGUMENTS.", '"the bug"', "Fix the bug."),
        ("$2 then $1", "'a b' don't", "don't then a b"),
        ("$1 then $0", "a b", "b then a"),
        ("$ARGUMENTS[1]/$ARGUMENTS[2]/$1", "a b", "b//a"),
        ("${1:-main} ${2:-dev} $3", "x", "x dev $3"),
        ("$1.50, $100, $HOME, \\$1, $1.", "x", "$1.50, $100, $HOME, $1, x."),
        ("$1 $2", "$2 $ARGUMENTS", "$2 $ARGUMENTS"),
        ("$issue on $branch in ${CLAUDE_PROJECT_DIR}", "7", "7 on  in /p"),
    ],
)
def test_placeholders(body, arguments, text):
    assert fill(body, arguments, ("issue", "branch")) == (text, [])


def test_only_the_files_own_commands_count():
    body = "A !`one`\n```!\ntwo\nlines\n```\n```md\n!`example`\n```\nHi!`no` `!`no`` $ARGUMENTS"
    assert inline_commands(body) == fill(body, "!`smuggled`")[1] == ["one", "two\nlines"]


@pytest.mark.parametrize("place", ["$1", '"$1"', "'$1'", '"$ARGUMENTS"', "$ARGUMENTS"])
@pytest.mark.parametrize("word", ["plain", "a;touch${IFS}x", "$(id)`id`", "it's\\", 'a"b', "*"])
def test_an_argument_is_text_to_the_shell(root, place, word):
    [command] = fill(f"!`printf %s {place}`", word)[1]
    assert subprocess.check_output(["bash", "-c", command], text=True) == word


def test_an_argument_that_cannot_be_quoted_is_refused():
    body = '!`echo "$(cat $1)"`'
    assert fill(body, "a.txt")[1] == ['echo "$(cat a.txt)"']
    with pytest.raises(UsageError, match="safely"):
        fill(body, "$(id)")


def test_a_command_costs_nothing_until_it_is_sent(cli, server, root, profile):
    before = cli("ask", "--dry-run", "--json", "hi").json["request"]["tools"]
    write_files(profile.root, {"commands/cmp.md": "Shadowed", "commands/own.md": "Mine"})
    write_files(
        root,
        {
            ".claude/commands/cmp.md": "---\nargument-hint: [a] [b]\n---\nCompare <$1> to <$2>",
            ".claude/commands/git/commit.md": "Commit it",
        },
    )
    request = cli("ask", "--dry-run", "--json", "hi").json["request"]
    assert request["tools"] == before and "Compare" not in str(request)
    for words, text in [
        (["/cmp", "a b", "c"], "Compare <a b> to <c>"),
        (["/own"], "Mine"),
        (["/git:commit"], "Commit it"),
        (["/commit now"], "Commit it"),
    ]:
        server.script("Done.")
        cli("ask", *words)
        assert text in sent(server)
    listed = {entry["name"]: entry for entry in cli("skills", "list", "--json").json}
    assert list(listed) == ["cmp", "git:commit", "own"]
    assert (listed["cmp"]["kind"], listed["cmp"]["argument_hint"]) == ("command", "[a] [b]")
    assert "Compare" not in cli("ask", "--dry-run", "--no-project-context", "/cmp").out
    assert "Did you mean /own" in cli("ask", "--dry-run", "/owns").err


def test_tab_completes_commands_with_their_hints(root):
    write_files(root, {".kodik/commands/review.md": "---\nargument-hint: [pr]\n---\n# Review it"})
    assert offers_for(CommandLine(["ask"]), "/re") == [Offer("/review", "[pr]: Review it")]


def test_a_broken_or_ambiguous_command_is_not_sent(cli, server, root):
    files = {"bad.md": "---\nnever closed", "a/x.md": "A", "b/x.md": "B"}
    write_files(root / ".kodik/commands", files)
    assert "no closing ---" in cli("ask", "/bad", code=2).err
    assert "/a:x or /b:x" in cli("ask", "/x", code=2).err
    assert not server.requests


def test_mentions_reach_only_what_the_agent_could_read(cli, server, root):
    closed = {"../out.txt": "LEAK", ".env": "LEAK", "private/a": "LEAK", ".git/config": "LEAK"}
    body = "See @a.py:2 @$1 @link @terminal:x " + " ".join(f"@{name}" for name in closed)
    write_files(root, closed | {"a.py": "ONE\nTWO\n", "b.py": "BEE", ".kodikignore": "private/"})
    write_files(root, {".kodik/commands/look.md": body})
    (root / "link").symlink_to("../out.txt")
    server.script("Done.", "Done.")
    warnings = cli("ask", "--yes", "/look b.py").err
    assert attached(server) == ["a.py", "b.py"]
    assert "TWO" in sent(server) and "ONE" not in sent(server)
    assert all(f"@{name} in /look stays text" in warnings for name in (*closed, "link"))
    cli("ask", "--allow-read", str(root.parent), "/look b.py")
    assert attached(server) == ["a.py", "b.py", str(root.parent / "out.txt")]


def test_one_line_names_all_that_is_untrusted(cli, server, root):
    servers = '{"mcpServers": {"s": {"command": "true"}}}'
    write_files(root, {".claude/commands/go.md": "!`true`", ".mcp.json": servers})
    server.script("Done.")
    (line,) = [line for line in cli("ask", "/go").err.splitlines() if "config trust" in line]
    assert ".mcp.json" in line and "go.md" in line


def test_inline_commands_wait_for_trust_and_then_pass_the_gate(cli, server, root):
    path = ".claude/commands/go.md"
    write_files(root, {path: "---\nallowed-tools: Bash\n---\nState: !`echo $((6*7)) | tee ran`"})
    server.script(*["Done."] * 5)
    assert "kodik config trust" in cli("ask", "--yes", "/go").err
    assert "/go runs echo $((6*7)) | tee ran" in cli("config", "trust").err
    assert "Denied" in cli("ask", "--no-sandbox", "/go", code=4).err
    assert "Ask mode does not run" in cli("ask", "--yes", "--mode", "ask", "/go").err
    cli("ask", "--dry-run", "--yes", "/go")
    assert not (root / "ran").exists()
    assert cli("ask", "--yes", "--json", "/go").json["changed_files"] == ["ran"]
    assert "\\n42\\n" in sent(server)
    assert "42" in cli("session", "export", "last").out
    write_files(root, {path: "!`touch other`"})
    assert "kodik config trust" in cli("ask", "--yes", "/go").err
    assert not (root / "other").exists()


def test_each_of_joined_messages_may_be_a_command(cli, server, root):
    write_files(root, {".kodik/commands/say.md": "Say <$ARGUMENTS>"})
    server.script("Hello.", "Done.")
    cli("ask", "hello")
    for text in ("/say one", "plain", "/say two"):
        cli("queue", "add", text)
    cli("queue", "send")
    assert "Say <one>" in sent(server) and "Say <two>" in sent(server)


def test_chat_offers_and_sends_a_command(server, root):
    write_files(root, {".claude/commands/say.md": "Say <$1>"})
    server.script("Said it.")
    with Terminal(KODIK, "chat") as chat:
        chat.wait_for("›")
        chat.type("/sa")
        chat.wait_for("Say <$1>")
        chat.type("y hello\r")
        chat.wait_for("Said it.")
    assert "Say <hello>" in sent(server)


@pytest.mark.parametrize(
    "program",
    [
        "awk '{print toupper($1), $0}'",
        "awk -F: -v n='a b' '$2 > 1 {\n print $1}'",
        "perl -pe 's/(a)/$1/'",
        "sh -c 'ls $1'",
    ],
)
def test_a_programs_own_numbers_are_no_arguments(program):
    text, [command] = fill(f"Don't {program} $1's\n```!\ncat '$1' | {program} $2\n```", "a b")
    assert text.startswith(f"Don't {program} a's") and command == f"cat 'a' | {program} b"


def test_a_field_that_is_not_followed_is_named(cli, server, home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "moved"))
    write_files(home, {"moved/commands/go.md": "---\ncontext: fork\nmodel: inherit\n---\nGo."})
    assert "/go has context, which" in cli("ask", "--dry-run", "/go").err
