import base64
import json
import re
from pathlib import Path

import pytest

from kodik_cli.events import ignore
from kodik_cli.mcp.config import Server
from kodik_cli.mcp.listing import Listing, ServerTool, by_full_name
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.prepare import prepare_turn
from kodik_cli.tools.mcp_call import fit_arguments
from tests.support.images import PNG
from tests.support.mcp_servers import configure, use
from tests.support.model_server import call

ALLOW = ("--allow", "mcp__notes__*")


def test_a_tool_is_found_called_and_checkpointed(cli, server, root, notes):
    write = use("mcp__notes__write", path=str(root / "a.txt"), text="new")
    server.script(call("tool_search", query="notes write"), write, "Done.")
    assert cli("ask", *ALLOW, "--json", "go").json["changed_files"] == ["a.txt"]
    assert "Write a file." in server.requests[1].last
    assert server.requests[0].body["tools"] == server.requests[2].body["tools"]
    assert (root / "a.txt").read_text() == "new"
    cli("checkpoint", "restore", "1", "--yes")
    assert not (root / "a.txt").exists()


@pytest.mark.parametrize("options", [(), ("--allow", "*"), ("--allow", "mcp__other__*")])
def test_a_call_asks(cli, server, faulty, options):
    cli("mcp", "tools")
    server.script(use("mcp__f__ok"), "No.")
    assert "--allow mcp__f__ok" in cli("ask", *options, "go", code=4).err
    assert not faulty.noted("tools/call")


@pytest.mark.parametrize("step", [call("tool_search", query="mcp__f__ok"), use("mcp__f__ok")])
def test_starting_a_program_for_its_list_asks_too(cli, server, faulty, step):
    server.script(step, "No.", step, "Done.")
    cli("ask", "go", code=4)
    assert not faulty.noted("start")
    cli("ask", "--allow", "mcp__f__ok", "go")
    assert len(faulty.noted("start")) == 1


def test_a_sub_agent_shares_the_server_and_keeps_to_its_mode(cli, server, root, notes):
    write = use("mcp__notes__write", path=str(root / "a"), text="")
    delegate = use("sub_agent", agent="research", goal="look")
    server.script(delegate, write, use("mcp__notes__echo", text="hi"), "Found.", "Done.")
    cli("ask", *ALLOW, "go")
    assert "not available in Ask mode" in server.requests[2].last and not (root / "a").exists()
    assert "```\nhi\n```" in server.requests[3].last


def test_a_read_only_mode_gets_only_read_only_tools_and_they_ask(cli, server, root, notes):
    echo = use("mcp__notes__echo", text="hi")
    server.script(use("mcp__notes__write", path=str(root / "a"), text=""), echo, "Done.")
    cli("ask", "--mode", "ask", *ALLOW, "go")
    assert "not available in Ask mode" in server.requests[1].last and not (root / "a").exists()
    assert "```\nhi\n```" in server.requests[2].last
    server.script(echo, "No.")
    cli("ask", "--mode", "ask", "go", code=4)
    offered = json.dumps(server.requests[-1].body["tools"])
    assert "mcp__notes__{read_resource,echo,picture}" in offered


def test_a_stale_read_only_mark_does_not_count(cli, faulty):
    cli("mcp", "call", "f", "grow")
    run = cli("tools", "run", "mcp__f__ok", "--mode", "ask", "--yes", code=1)
    assert "no longer marks ok as read-only" in run.err
    assert faulty.noted("tools/call") == ["grow"]
    assert "mcp__f__grown" in cli("tools", "list").out


@pytest.mark.parametrize("is_listed", [False, True])
def test_an_unused_server_is_not_started_and_the_sdk_not_imported(
    cli, kodik, server, faulty, is_listed
):
    if is_listed:
        cli("mcp", "tools")
    server.script("Hi.")
    imports = kodik("ask", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "httpx" in modules and "mcp" not in modules
    assert len(faulty.noted("start")) == is_listed
    name = "mcp__f__{ok,die," if is_listed else "mcp__f__*"
    assert name in json.dumps(server.requests[0].body["tools"])


@pytest.mark.parametrize(("text", "times"), [("```\n", 50_000), ("`", 200_000), ("я", 200_000)])
def test_a_long_result_is_cut_inside_its_fence(cli, notes, text, times):
    arguments = json.dumps({"text": text, "times": times})
    result = cli("tools", "run", "mcp__notes__echo", arguments, *ALLOW).out
    origin, opening, *body, closing = result.partition("\nThe MCP server notes says")[
        0
    ].splitlines()
    assert "outside text" in origin and opening == closing and opening not in "".join(body[:1])
    assert "Left out here" in result and len(result.encode()) <= 50 * 1024


def test_the_rest_of_a_long_result_can_be_read(cli, server, notes):
    rows = json.dumps([{"row": number, "note": "a, b"} for number in range(4000)])
    server.script(use("mcp__notes__echo", text=rows), "Done.")
    cli("ask", *ALLOW, "go")
    saved = re.search(r"is in (\S+)\]", server.requests[1].last)[1]
    assert json.loads(Path(saved).read_text()) == json.loads(rows)
    server.script(call("read_file", path=saved, ranges=["4001-4001"]), "Done.")
    cli("ask", "-c", "more")
    assert '"row": 2000' in server.requests[-1].last


@pytest.mark.parametrize(
    ("text", "added"),
    [("Found 1 issue.", '\n{"issues":[{"id":"A-7"}]}'), ("Found A-7.", "")],
)
def test_a_structured_result_is_added_unless_the_text_has_it(cli, faulty, text, added):
    structured = {"issues": [{"id": "A-7"}]}
    result = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    run = cli("tools", "run", "mcp__f__say", json.dumps(result), "--yes")
    assert f"```\n{text}{added}\n```" in run.out


@pytest.mark.parametrize("searches", [False, True])
def test_the_model_gets_the_instructions_once(cli, server, notes, searches):
    steps = [call("tool_search", query="notes echo")] * searches
    server.script(*steps, *(use("mcp__notes__echo", text=text) for text in "ab"), "Done.")
    cli("ask", *ALLOW, "go")
    assert "Dates are in UTC." in server.requests[1].last
    assert json.dumps(server.requests[-1].body).count("Dates are in UTC.") == 1


def test_a_new_tool_can_be_called(cli, server, faulty):
    server.script(use("mcp__f__grow"), use("mcp__f__grown"), "Done.")
    cli("ask", "--yes", "go")
    assert "now also has these tools: mcp__f__grown" in server.requests[1].last
    assert faulty.noted("tools/call") == ["grow", "grown"]


def test_the_model_lists_and_reads_resources(cli, server, notes):
    reads = (use("mcp__notes__read_resource", **given) for given in ({}, {"uri": "notes://day/1"}))
    server.script(*reads, "Done.")
    cli("ask", "--mode", "ask", *ALLOW, "go")
    assert "notes://today" in server.requests[1].last and "day/{day}" in server.requests[1].last
    assert "Nothing on 1." in server.requests[2].last


def test_a_resource_is_mentioned(cli, server, notes):
    assert "@notes:notes://today" in cli("mcp", "resources").out
    server.script("Done.")
    run = cli(
        "ask", "@notes:notes://today", "and @notes:notes://day/2, `@notes:a://b` @no:a://b.md"
    )
    assert "Buy milk." in server.requests[0].last and "Nothing on 2." in server.requests[0].last
    assert run.err.count("stays text") == 1 and "no MCP server no" in run.err
    assert "Unknown resource" in cli("ask", "@notes:notes://none", code=1).err


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/notes:review a.py", "<a.py> for <all>"),
        ("/mcp__notes__review a.py what's slow", "<a.py> for <what's slow>"),
        ('/notes:review focus=speed "my file"', "<my file> for <speed>"),
    ],
)
def test_a_prompt_is_a_command(cli, server, notes, typed, sent):
    server.script("Done.")
    cli("ask", typed)
    assert sent in server.requests[0].last


def test_a_prompt_that_cannot_be_filled_is_not_sent(cli, server, notes):
    assert cli("mcp", "prompts", "--json").json[0]["command"] == "/notes:review FILE [FOCUS]"
    assert "takes FILE [FOCUS]" in cli("ask", "/notes:review", code=2).err
    assert "review" in cli("ask", "/notes:reveiw a", code=3).err


SCHEMA = {
    "properties": {
        "id": {"type": "string"},
        "code": {"type": "string", "pattern": "^A"},
        "where": {"anyOf": [{"type": "object"}, {"type": "null"}]},
        "sizes": {"type": "array", "items": {"type": "integer"}},
        "scale": {"default": 1},
    },
    "required": ["id", "scale"],
}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"id": 7, "where": '{"a": "1"}'}, {"id": "7", "where": {"a": "1"}}),
        ({"id": "[1]", "sizes": '["1", 2]'}, {"id": "[1]", "sizes": [1, 2]}),
        ({"id": "", "where": None, "sizes": None}, {"id": "", "where": None}),
    ],
)
def test_arguments_get_the_types_of_the_schema(given, meant):
    assert fit_arguments(given, SCHEMA) == meant


@pytest.mark.parametrize(
    "given", [{}, {"id": None}, {"id": "", "code": "12"}, {"id": "", "sizes": "many"}]
)
def test_arguments_that_do_not_fit_are_refused(given):
    with pytest.raises(ValueError, match=r"^\$"):
        fit_arguments(given, SCHEMA)
    assert fit_arguments(given, {"$ref": "#/nowhere"}) == given


def test_images_pass_unless_they_are_broken(cli, server, notes):
    pictures = (use("mcp__notes__picture", hex_data=data.hex()) for data in (PNG[:-8], PNG))
    server.script(*pictures, "Seen.")
    cli("ask", *ALLOW, "look")
    assert "cut off or damaged" in server.requests[1].last
    assert [request.images for request in server.requests] == [0, 0, 1]


def test_an_image_whose_metadata_alone_is_damaged_passes(cli, server, notes):
    damaged = PNG[:33] + b"\0\0\0\1iCCPx" + bytes(4) + PNG[33:]
    server.script(use("mcp__notes__picture", hex_data=damaged.hex()), "Seen.")
    cli("ask", *ALLOW, "look")
    assert base64.b64encode(PNG).decode() in json.dumps(server.requests[1].body)


def test_arguments_arrive_as_they_are(cli, faulty):
    arguments = {"run": None, "arguments": {"a": None}, "model_config": 1, "path": "@x"}
    run = cli("tools", "run", "mcp__f__ok", json.dumps(arguments), "--yes")
    assert json.loads(run.out.splitlines()[2]) == arguments


def test_a_null_that_the_schema_forbids_is_left_out(cli, notes):
    arguments = '{"text": "once", "times": null}'
    assert "\nonce\n" in cli("tools", "run", "mcp__notes__echo", arguments, "--yes").out


def test_tools_are_switched_off_by_name_or_pattern(cli, server, faulty):
    cli("mcp", "tools")
    cli("tools", "disable", "mcp__f__die")
    off = [tool["name"] for tool in cli("tools", "list", "--json").json if not tool["enabled"]]
    assert off == ["mcp__f__die"]
    assert "switched it off" in cli("tools", "run", "mcp__f__die", "--yes", code=1).err
    assert cli("tools", "enable", "mcp__f__die", "--json").json["enabled"]
    assert "mcp__f__*" in cli("tools", "disable", "mcp__f", code=2).err
    server.script(use("mcp__f__ok"), "No.")
    run = cli("ask", "--yes", "--without", "mcp__f__*", "--without", "mcp__g__*", "go")
    assert "No MCP tool matches 'mcp__g__*'" in run.err and not faulty.noted("tools/call")


def test_a_front_end_adds_servers_to_a_session(profile, database, root, server, cancel, faulty):
    handle = SessionHandle(profile, database, "c41f")
    handle.mcp_servers = {"editor": faulty.entry()}
    draft, target = Draft("hi", str(root)), Target(handle, root, True)
    turn = prepare_turn(target, draft, TurnOptions(project_context=False), cancel, ignore)
    assert {"mcp__f__*", "mcp__editor__*"} <= set(turn.toolset(is_main=False).deferred)


def test_a_broken_entry_stops_neither_the_turn_nor_other_servers(cli, server, profile, faulty):
    configure(profile.root / "mcp.json", f=faulty.entry(), g={"command": "${NOT_SET}"})
    server.script(use("mcp__g__ok"), use("mcp__f__ok", a=1), "Done.")
    cli("ask", "--yes", "go")
    assert "NOT_SET is not set" in server.requests[1].last
    assert '{"a": 1}' in server.requests[2].last


def test_names_suit_every_provider_and_stay_apart(root):
    own = ["a.b", "a_b", "a/b", "x" * 128, "x" * 127, "поиск", "fine"]
    server = Server("my__git.v2", {}, root, "")
    named = by_full_name(server, Listing(False, [ServerTool(name, "", {}, False) for name in own]))
    assert [tool.name for tool in named.values()] == own
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in named)
    assert named["mcp__my_git_v2__a_b"].name == "a_b"
