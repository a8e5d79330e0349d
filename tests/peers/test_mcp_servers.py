"""The reference servers and Playwright's, as `.ci/peers` installs them."""

import re

import pytest
from starlette.responses import HTMLResponse

from tests.support.helpers import git, write_files
from tests.support.mcp_servers import configure, real_servers, serving, use
from tests.support.model_server import call

pytestmark = pytest.mark.peers

PAGE = """<title>Shop</title><h1>Cart</h1>
<button onclick="document.querySelector('h1').innerText = 'Paid'; console.error('no receipt')">
Pay</button>"""


@pytest.fixture(autouse=True)
def trusted(kodik, root, tmp_path):
    configure(root / ".mcp.json", **real_servers(tmp_path))
    kodik("config", "trust")


def test_what_the_filesystem_server_changes_can_be_taken_back(kodik, server, root):
    write_files(root, {"a.txt": "old\n"})
    path = str(root / "a.txt")
    server.script(
        call("tool_search", query="filesystem write_file"),
        use("mcp__filesystem__write_file", path=path, content="new\n"),
        use("mcp__filesystem__move_file", source=path, destination=str(root / "b.txt")),
        use("mcp__filesystem__read_text_file", path=str(root / "b.txt")),
        "Done.",
    )
    result = kodik("ask", "--allow", "mcp__filesystem__*", "--json", "go").json
    assert '"content"' in server.requests[1].last and "\nnew\n" in server.requests[4].last
    assert result["changed_files"] == ["a.txt", "b.txt"]
    kodik("checkpoint", "restore", "1", "--yes")
    assert (root / "a.txt").read_text() == "old\n" and not (root / "b.txt").exists()


def test_ask_mode_reads_git_and_cannot_stage(kodik, server, root):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "Lay the first stone")
    log = use("mcp__git__git_log", repo_path=str(root))
    server.script(log, use("mcp__git__git_add", repo_path=str(root), files=[".mcp.json"]), "Done.")
    kodik("ask", "--mode", "ask", "--allow", "mcp__git__*", "go")
    assert "Lay the first stone" in server.requests[1].last
    assert "not available in Ask mode" in server.requests[2].last
    assert git(root, "diff", "--cached") == ""


def test_every_kind_of_content_arrives(kodik, server):
    server.script(
        use("mcp__everything__get-tiny-image"),
        use("mcp__everything__get-resource-links", count=1),
        use("mcp__everything__get-resource-reference"),
        use("mcp__everything__get-sum", a="x", b=2),
        "Done.",
    )
    kodik("ask", "--allow", "mcp__everything__*", "go")
    assert server.requests[1].images == 1
    assert all("demo://resource" in request.last for request in server.requests[2:4])
    assert "$.a: 'x' is not of type 'number'" in server.requests[4].last


def test_instructions_prompts_resources_and_progress_arrive(kodik, server, root):
    slow = use("mcp__everything__trigger-long-running-operation", duration=3, steps=12)
    server.script(slow, "Done.")
    entry = {"command": "mcp-server-everything", "tool_timeout_sec": 2}
    configure(root / ".mcp.json", everything=entry)
    kodik("config", "trust")
    [first, *_] = kodik("mcp", "resources", "--json").json
    message = f"/everything:args-prompt city=Oslo @everything:{first['uri']}"
    kodik("ask", "--allow", "mcp__everything__*", message)
    assert "weather in Oslo" in server.requests[0].last
    assert f"\n{first['uri']}:\n" in server.requests[0].last
    assert "completed" in server.requests[1].last and "says this" in server.requests[1].last


def test_the_agent_drives_a_page_across_two_turns(kodik, server):
    def click(request):
        [button] = re.findall(r'button "Pay" \[ref=(\w+)', request.text)
        return use("mcp__playwright__browser_click", element="Pay", target=button)

    snapshot = use("mcp__playwright__browser_snapshot")
    allow = ("--allow", "mcp__playwright__*")
    with serving(HTMLResponse(PAGE)) as address:
        server.script("Ready.", use("mcp__playwright__browser_navigate", url=address), snapshot)
        server.script("Opened.", click, snapshot, use("mcp__playwright__browser_console_messages"))
        server.script(use("mcp__playwright__browser_take_screenshot"), "Paid.")
        kodik("ask", "hello")
        kodik("queue", "add", *allow, "open the shop")
        kodik("queue", "add", *allow, "pay")
        kodik("queue", "run")
    last = server.requests[-1]
    assert 'heading "Paid"' in last.text and "no receipt" in last.text and last.images == 1
