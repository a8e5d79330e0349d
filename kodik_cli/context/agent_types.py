"""Defined sub-agents: a Markdown file with a prompt, and the tools and model that go with it."""

import re
from pathlib import Path
from typing import NamedTuple

from kodik_cli.context.skills import files_in, is_readme, places, slash_name
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.text import one_line, valid_unicode

BUILT_IN = ("research", "implement")
_DESCRIPTION_WIDTH = 400
# Claude Code has written descriptions whose examples run over lines that are not indented.
_EXAMPLES = r"(?m)^description:(?=.*<example>).*(?:\n(?!---).*)*"
_FAMILY = r"(?:claude-(?:\d[\d.-]*-)?)?(sonnet|opus|haiku)(?:-[\w.-]+)?(?:\[\w+\])?"


class AgentType(NamedTuple):
    name: str
    description: str
    scope: Scope
    path: Path
    prompt: str
    # In the file's own spelling. None: all that its parent has.
    tools: tuple[str, ...] | None
    disallowed: tuple[str, ...]
    # Empty for its parent's.
    model: str
    max_turns: int | None
    # The whole file, which is what the user trusts.
    text: str

    @property
    def family(self) -> str | None:
        """Of a model named as for Claude Code, which never leads to another provider."""
        found = re.fullmatch(_FAMILY, self.model.lower())
        return found[1] if found else None

    @property
    def needs_trust(self) -> bool:
        """Any other model may send the work elsewhere, or start the embedded server."""
        return self.scope == "project" and bool(self.model) and not self.family


def load_agent_types(sources: Sources, *, project: bool) -> dict[str, AgentType]:
    """By name. The project's wins over a global one."""
    types: dict[str, AgentType] = {}
    for place in places(sources, "agents", project=project):
        for path in files_in(sources, place, (".md",)):
            with sources.skipping(path):
                if not is_readme(path) and (text := sources.read(path, place.scope)):
                    defined = _agent_type(path, place.scope, text)
                    if (first := types.setdefault(defined.name, defined)).path != path:
                        sources.replaced[path] = first.path
    return types


def _agent_type(path: Path, scope: Scope, text: str) -> AgentType:
    document = parse(re.sub(_EXAMPLES, _indented, text, count=1))
    name = slash_name(document.text("name") or path.stem)
    description = valid_unicode(document.text("description"))
    turns, model = document.text("maxturns"), document.text("model")
    if not description:
        raise UsageError("its front matter has no description")
    if name in BUILT_IN:
        raise UsageError(f"the sub-agent {name} is built in, so give this one another name")
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        raise UsageError(f"maxTurns takes a whole number above 0, not {turns!r}")
    has_tools = document.fields.get("tools", "") != ""
    return AgentType(
        name,
        one_line(description, _DESCRIPTION_WIDTH),
        scope,
        path,
        document.body,
        _tool_names(document, "tools") if has_tools else None,
        _tool_names(document, "disallowedtools") + _tool_names(document, "disallowed-tools"),
        "" if model.lower() in ("inherit", "default") else model,
        int(turns) if turns else None,
        text,
    )


def _indented(found: re.Match[str]) -> str:
    """A field among the examples stays one, so that no limit on tools is lost."""
    return re.sub(
        r"(?i)\n(?!(?:name|color|model|maxTurns|(?:disallowed-?)?tools):)", "\n  ", found[0]
    )


def _tool_names(document: Document, key: str) -> tuple[str, ...]:
    """Commas or spaces part them, but not those in `Bash(git add:*)`."""
    return tuple(re.findall(r"""[^\s,;("']+(?:\([^)]*\)?)?""", document.text(key)))
