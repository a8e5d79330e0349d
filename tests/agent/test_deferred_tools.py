from functools import partial

import pytest

from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolSpec
from kodik_cli.ports import Traits
from kodik_cli.profile.settings import Settings
from kodik_cli.tools.definition import ToolDefinition, builtin_tools
from kodik_cli.tools.toolset import Toolset
from tests.support.model_server import APIS, call
from tests.support.tools import Toolbox

CELL = {"path": "a.ipynb", "action": "insert", "cell": 1, "source": "Hi", "cell_type": "markdown"}


@pytest.mark.parametrize("api", APIS)
def test_the_tool_list_stays_fixed(cli, server, root, monkeypatch, api):
    monkeypatch.setenv("KODIK_API", api)
    server.script(
        call("tool_search", query="change a notebook cell"),
        call("use_tool", name="edit_notebook", arguments=CELL),
        call("edit_notebook", **CELL),
    )
    server.respond = "Done."
    assert cli("ask", "go", "--json").json["changed_files"] == ["a.ipynb"]
    first = server.requests[0]
    assert "edit_notebook" not in first.tools and "use_tool" in first.tools
    assert all(request.body["tools"] == first.body["tools"] for request in server.requests)
    assert '"cell_type"' in server.requests[1].last
    assert (root / "a.ipynb").read_text().count("Hi") == 2


@pytest.mark.parametrize(
    ("options", "arguments", "complaint"),
    [
        (["--mode", "ask"], {"name": "edit_notebook", "arguments": CELL}, "not available in Ask"),
        (["--without", "edit_notebook"], {"name": "edit_notebook", **CELL}, "switched it off"),
        ([], {"name": "edit_notebook", "arguments": "{}"}, '"cell_type"'),
        ([], {"name": "teleport"}, "no tool 'teleport'"),
        ([], {"name": "use_tool"}, "Name one of the deferred"),
        ([], {"arguments": CELL}, "name: Field required"),
    ],
)
def test_use_tool_is_refused_as_the_real_tool_is(cli, server, root, options, arguments, complaint):
    server.script(call("use_tool", **arguments), "Sorry.")
    cli("ask", "go", *options)
    assert complaint in server.requests[1].last and not (root / "a.ipynb").exists()


@pytest.mark.parametrize("tool", ["tool_search", "use_tool"])
def test_nothing_is_deferred_without_the_means_to_reach_it(cli, server, tool):
    server.script("Hi.")
    cli("ask", "go", "--without", tool)
    tools = server.requests[0].tools
    assert "read_session" in tools and not {"tool_search", "use_tool"} & set(tools)


@pytest.mark.parametrize(("servers", "each"), [(1, 500), (5, 60), (300, 1), (300, 2)])
def test_many_deferred_names_add_little(servers, each):
    names = [f"mcp__server{s}__some_tool_{n}" for s in range(servers) for n in range(each)]
    traits = Traits(deferred="always")
    source = {name: ToolDefinition(ToolSpec(name, "", {}), traits, None) for name in names}
    plain, more = (
        str(Toolset([builtin_tools(), extra], "code", None, Settings()).specs())
        for extra in ({}, source)
    )
    assert len(more) - len(plain) < 1300
    assert "mcp__server0__" in more and "read_session" in more


def test_a_stand_in_is_expanded_only_when_wanted(workspace, profile, cancel):
    expanded = []

    def tool(name, expand=None):
        return {
            name: ToolDefinition(ToolSpec(name, "", {}), Traits(deferred="always"), None, expand)
        }

    def expand(server, cancel):
        expanded.append(server)
        if server == "broken":
            raise ToolError("broken did not start")
        return tool(f"mcp__{server}__log") | tool(f"mcp__{server}__wipe")

    sources = [tool(f"mcp__{s}__*", partial(expand, s)) for s in ("broken", "git", "db")]
    toolset = Toolset([builtin_tools(), *sources], "code", None, Settings(), ["mcp__*__wipe"])
    before, expand_tools = toolset.specs(), partial(toolset.expand, cancel=cancel)
    tools = Toolbox(workspace, profile, deferred=toolset.deferred, expand_tools=expand_tools)
    assert tools("tool_search", query="git log").summary == "mcp__git__log"
    assert expanded == ["git"]
    with pytest.raises(ToolError, match=r"(?s)did not start.*Nothing matches.*mcp__db__log"):
        tools("tool_search", query="wipe")
    assert toolset.specs() == before


def test_an_address_needs_no_search_for_the_tool(cli, server):
    server.script("Hi.")
    cli("ask", "go")
    assert "web_fetch(url)" in str(server.requests[0].body["tools"])
