import pytest

from tests.support.helpers import write_files
from tests.support.mcp_servers import Faulty, configure, use
from tests.support.model_server import call


def define(root, front, name="reviewer", place=".claude/agents"):
    text = f"---\nname: {name}\ndescription: Reviews code\n{front}\n---\nBe STRICT."
    write_files(root, {f"{place}/{name}.md": text})


def delegate(cli, server, *options, replies=("Report.",), agent="reviewer"):
    """The run, and the sub-agent's first request."""
    start = len(server.requests)
    server.script(call("sub_agent", agent=agent, goal="look"), *replies, "Done.")
    return cli("ask", *options, "go"), server.requests[start + 1]


def test_it_is_offered_and_listed_only_once_defined(cli, server, root):
    def tools(*options):
        return str(cli("ask", "--dry-run", "--json", *options, "hi").json["request"]["tools"])

    before = tools()
    define(root, "tools: Read")
    assert "- reviewer: Reviews code" in tools() and "STRICT" not in tools()
    assert tools("--no-project-context") == before
    assert "reviewer" in cli("tools", "list").out
    assert cli("skills", "list", "--json").json[0]["tools"] == ["read_file"]


@pytest.mark.parametrize(
    ("front", "options", "tools"),
    [
        ("tools: Read, Grep, Glob", (), {"read_file", "rg", "glob"}),
        ("tools: [read_file, Bash, Task]", (), {"read_file", "shell", "command_status"}),
        ("tools: Read Edit(src/**) WebSearch", (), {"read_file"}),
        ("tools: Read, Edit\ndisallowedTools: Edit(src/**)", (), {"read_file"}),
        ("tools: Read, Edit, Bash", ("--mode", "ask"), {"read_file"}),
        ("tools: Read, Grep", ("--without", "rg"), {"read_file"}),
        ("tools: []", (), set()),
    ],
)
def test_it_has_its_prompt_and_no_tool_beyond_its_parents(cli, server, root, front, options, tools):
    define(root, front)
    run, request = delegate(cli, server, *options)
    assert "Be STRICT." in str(request.body) and "STRICT" not in str(server.requests[-1].body)
    assert set(request.tools) - {"tool_search", "use_tool"} == tools
    assert ("WebSearch" in run.err) == ("WebSearch" in front)


@pytest.mark.parametrize(
    "front",
    [
        "tools: Bash(touch:*)",
        "tools: Read, Bash(ls), Bash(git diff:*, touch *)",
        "disallowedTools: Bash(mkdir:*)",
        "tools: Bash, Bash(ls)\ndisallowedTools: Bash(mkdir *)",
    ],
)
def test_it_may_be_given_some_commands_only(cli, server, root, front):
    define(root, front)
    commands = ["touch a", "mkdir b", "touch c && mkdir d", "touch $(mkdir e)", "env mkdir f", 1]
    tries = [call("Bash", command=command) for command in commands]
    run, _ = delegate(cli, server, "--yes", replies=(tries, "Report."))
    assert [path.name for path in root.glob("?")] == ["a"] and "goes without" not in run.err


def test_a_tool_that_it_lacks_cannot_be_called_by_another_name(cli, server, root):
    define(root, "disallowedTools: Write")
    patch = "*** Begin Patch\n*** Add File: b\n+b\n*** End Patch"
    tries = [call("Write", file_path="a", content="a"), call("apply_patch", input=patch)]
    _, request = delegate(cli, server, "--yes", replies=(tries, "Report."))
    assert "shell" in request.tools and not {"a", "b"} & {path.name for path in root.iterdir()}


def test_a_workspaces_model_waits_for_trust_and_the_profiles_does_not(cli, server, root, profile):
    define(root, "model: other-model")
    run, request = delegate(cli, server, "--yes")
    own = server.requests[0].body["model"]
    assert request.body["model"] == own and "kodik config trust" in run.err
    cli("config", "trust")
    assert delegate(cli, server)[1].body["model"] == "other-model"
    assert server.requests[-1].body["model"] == own
    define(profile.root, "model: third-model", "explore", "agents")
    assert delegate(cli, server, agent="Explore")[1].body["model"] == "third-model"


def test_a_claude_model_elsewhere_falls_back_and_says_so(cli, server, root):
    define(root, "model: sonnet")
    run, request = delegate(cli, server)
    assert request.body["model"] == server.requests[0].body["model"]
    assert "in place of sonnet" in run.err


def test_max_turns_and_unknown_names_fail_only_the_call(cli, server, root):
    define(root, "maxTurns: 1")
    delegate(cli, server, replies=[call("glob", pattern="*")])
    assert "maxTurns" in server.requests[-1].last
    delegate(cli, server, replies=(), agent="nobody")
    assert "research, implement, reviewer" in server.requests[-1].last


def test_examples_in_a_description_may_run_over_lines(cli, root):
    front = "description: Tests. <example>\nuser: go\n<commentary>\nWhy\n</example>\ntools: Read"
    write_files(root, {".claude/agents/t.md": f"---\n{front}\n---\nWork."})
    [entry] = cli("skills", "list", "--json").json
    assert entry["description"].endswith("Why </example>") and entry["tools"] == ["read_file"]


def test_a_family_name_chooses_the_providers_newest(cli, server, root):
    names = ["claude-opus-4-1", "claude-haiku-4-20250514", "claude-haiku-4-5", "claude-3-5-haiku"]
    server.pages["/v1/models"]["data"] = [{"id": name} for name in names]
    define(root, "model: haiku")
    assert delegate(cli, server, "-m", names[0])[1].body["model"] == "claude-haiku-4-5"


def test_it_may_have_some_of_a_servers_tools(cli, server, root, profile, tmp_path):
    faulty = Faulty(tmp_path)
    configure(profile.root / "mcp.json", f=faulty.entry())
    define(root, "tools: mcp__f__ok")
    tries = [use("mcp__f__ok"), use("mcp__f__die")]
    delegate(cli, server, "--yes", replies=(*tries, "Report."))
    assert len(faulty.noted("tools/call")) == 1
    assert "no tool 'mcp__f__die'" in server.requests[-2].last


@pytest.mark.parametrize(
    "examples",
    [
        " <example>user: add</example>",
        "\nExamples:\n<example>\nuser: add\nassistant: yes\n</example>\nUse it often.",
    ],
)
def test_a_field_after_an_example_is_a_field(cli, server, root, examples):
    fields = "model: fable\nmemory: project\ncolor: red\npermissionMode: plan\nskills:\n- sums"
    text = f"---\ndescription: Adds.{examples}\n{fields}\n---\nAdd."
    skill = "---\ndescription: Sums\n---\nCarry the ONE."
    write_files(root, {".claude/agents/reviewer.md": text, ".claude/skills/sums/SKILL.md": skill})
    run, request = delegate(cli, server)
    assert "has memory, which" in run.err and "in place of fable" in run.err
    assert "Carry the ONE." in request.text and "edit_file" not in str(request.body["tools"])


@pytest.mark.slow
def test_an_isolated_one_leaves_an_attempt(cli, server, root):
    define(root, "isolation: worktree\ntools: Write")
    replies = call("Write", file_path="a", content="NEW\n"), "Report."
    run, request = delegate(cli, server, "--json", replies=replies)
    assert "STRICT" in request.text and run.json["changed_files"] == []
    assert "Report." in server.requests[-1].last and "+NEW" in server.requests[-1].last
    assert not (root / "a").exists()
    assert cli("session", "list", "--json").json[0]["id"] == run.json["session_id"]
    cli(*run.err.split("`kodik ")[1].partition("`")[0].split())
    assert (root / "a").read_text() == "NEW\n"


@pytest.mark.slow
def test_an_isolated_ones_patch_goes_without_a_file_that_a_rule_asks_for(cli, server, root):
    define(root, "isolation: worktree\ntools: Bash")
    rules = '{"permissions": {"ask": ["Read(a.csv)"]}}'
    script = "echo NEW | tee -a *.csv"
    files = {"a.csv": "Ann,ROW_7731\n", "b.csv": "Bo,ROW_1\n", "add.sh": script}
    write_files(root, {".claude/settings.json": rules, **files})
    delegate(cli, server, "--yes", replies=(call("Bash", command="sh add.sh"), "Report."))
    assert "ROW_1" in server.requests[-1].last and "7731" not in server.requests[-1].text


@pytest.mark.slow
def test_an_address_in_an_isolated_ones_goal_is_not_the_users(cli, server, root):
    define(root, "isolation: worktree")
    address = f"{server.url}/page"
    start = call("sub_agent", agent="reviewer", goal=f"Read {address}")
    server.script(start, call("web_fetch", url=address), "Report.", "Done.")
    assert "--allow-host" in cli("ask", "go", code=4).err
    assert address in server.requests[1].last


def test_a_packages_own_count_when_kodik_starts_in_it(cli, root, monkeypatch):
    define(root / "pay", "")
    write_files(root, {"pay/.claude/commands/go.md": "Go."})
    monkeypatch.chdir(root / "pay")
    assert {each["name"] for each in cli("skills", "list", "--json").json} == {"go", "reviewer"}
