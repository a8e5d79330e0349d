"""The pages leave out nothing that the code has, and their links lead somewhere."""

import json
import re
from typing import get_args

import pytest

from kodik_cli.agent.result import Status
from kodik_cli.options import MODES
from kodik_cli.profile.settings import PROVIDER_SETTING_TYPES, SETTING_TYPES, Settings
from kodik_cli.tools.definition import builtin_tools
from tests.generate.markdown import DOCS, PAGES, REPOSITORY, links, prose, section, table

SCHEMA = json.loads((DOCS / "schema.json").read_text())["$defs"]


def names(text):
    return re.findall(r"`([^`]+)`", text)


def named_in(page, heading, column=0):
    return {name for row in table(page, heading) for name in names(row[column])}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    pages = {f"docs/{page.name}" for page in DOCS.glob("*.md")}
    assert pages - set(links(REPOSITORY / "README.md")) == set()


def test_every_setting_is_listed_with_its_default():
    def spell(value):
        return "" if value is None else f"`{json.dumps(value)}`".replace('"', "")

    listed = {key: default for key, default, _ in table("settings.md", "Every setting")}
    assert listed == {f"`{key}`": spell(getattr(Settings(), key)) for key in SETTING_TYPES}
    after_the_table = section("settings.md", "Every setting").rpartition("|")[2]
    assert set(PROVIDER_SETTING_TYPES) <= set(names(after_the_table))


def test_every_variable_that_is_read_by_name_is_listed():
    source = "".join(path.read_text() for path in (REPOSITORY / "kodik_cli").rglob("*.py"))
    read = set(re.findall(r'os\.environ\.get\("(\w+)"', source))
    assert "KODIK_HOME" in read
    assert read - named_in("settings.md", "Environment") == set()


def test_every_mode_and_tool_is_listed():
    assert named_in("modes-and-tools.md", "Modes") == set(MODES)
    listed = {
        tool: MODES if modes == "All" else tuple(modes.lower().split(", "))
        for tools, modes, _ in table("modes-and-tools.md", "Tools")
        for tool in names(tools)
    }
    assert listed == {name: tool.traits.modes for name, tool in builtin_tools().items()}


def test_every_status_field_and_event_is_listed():
    assert named_in("scripting.md", "Exit codes", column=1) == set(get_args(Status))
    assert named_in("scripting.md", "The result") == set(SCHEMA["turn"]["properties"])
    events = (event["properties"] for event in SCHEMA["event"]["oneOf"])
    assert named_in("scripting.md", "Events") == {members["type"]["const"] for members in events}


def test_the_architecture_names_only_real_files():
    for path in named_in("architecture.md", "A message's way", column=1):
        assert (REPOSITORY / "kodik_cli" / path).is_file()
