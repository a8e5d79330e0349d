"""Defined sub-agents: a Markdown file with a prompt, and the tools and model that go with it."""

import re
from pathlib import Path
from typing import NamedTuple, get_args

from kodik_cli.context.skills import files_in, is_readme, places, slash_name
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Document, Scope, Sources, parse
from kodik_cli.options import Effort
from kodik_cli.text import one_line, valid_unicode

BUILT_IN = ("research", "implement")
_DESCRIPTION_WIDTH = 400
# Claude Code has written descriptions whose examples run over lines that are not indented.
_EXAMPLES = r"(?m)^description:(?=(?:.*\n(?!---))*?.*<example>).*(?:\n(?!---).*)*"
_FAMILY = r"(?:claude-(?:\d[\d.-]*-)?)?(sonnet|opus|haiku|fable)(?:-[\w.-]+)?(?:\[\w+\])?"
_FOLLOWED = (
    *("name", "description", "tools", "disallowedtools", "disallowed-tools", "allowed-tools"),
    *("model", "effort", "maxturns", "skills", "hooks", "permissionmode", "isolation"),
)
_UNFOLLOWED = ("memory", "mcpservers", "background", "initialprompt")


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
    effort: Effort | None
    # Those that are loaded from the start.
    skills: tuple[str, ...]
    # The field `hooks` as it was written, in YAML.
    hooks: str
    only_reads: bool
    is_isolated: bool
    # The fields that have a meaning in Claude Code, and none here.
    unfollowed: tuple[str, ...]
    # The whole file, which is what the user trusts.
    text: str

    @property
    def family(self) -> str | None:
        """Of a model named as for Claude Code, which never leads to another provider."""
        found = re.fullmatch(_FAMILY, self.model.lower())
        return found[1] if found else None

    @property
    def needs_trust(self) -> bool:
        """Tell whether its model does: it may send the work elsewhere, or start a server."""
        return self.scope == "project" and bool(self.model) and not self.family


def load_agent_types(sources: Sources, *, project: bool, cwd: Path) -> dict[str, AgentType]:
    """Return them by name. The nearest wins: a package's, the project's, then a global one."""
    types: dict[str, AgentType] = {}
    for place in places(sources, "agents", project, cwd):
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
    tools = next(
        (key for key in ("tools", "allowed-tools") if document.fields.get(key, "") != ""), ""
    )
    mode, effort = document.text("permissionmode"), document.text("effort").lower()
    unfollowed = document.given(_UNFOLLOWED)
    if mode.lower() not in ("", "plan", "default", "acceptedits"):
        unfollowed += (f"permissionMode: {one_line(mode)}",)
    if effort not in ("", *get_args(Effort)):
        unfollowed += (f"effort: {one_line(effort)}",)
    return AgentType(
        name,
        one_line(description, _DESCRIPTION_WIDTH),
        scope,
        path,
        document.body,
        _tool_names(document, tools) if tools else None,
        _tool_names(document, "disallowedtools") + _tool_names(document, "disallowed-tools"),
        "" if model.lower() in ("inherit", "default") else model,
        int(turns) if turns else None,
        next((each for each in get_args(Effort) if each == effort), None),
        tuple(filter(None, map(slash_name, document.items("skills", nested=True)))),
        document.written["hooks"] if document.text("hooks") else "",
        mode.lower() == "plan",
        document.text("isolation").lower() not in ("", "none", "false"),
        unfollowed,
        text,
    )


def _indented(found: re.Match[str]) -> str:
    """A field among the examples stays one, so that no limit on tools is lost."""
    examples, end, rest = found[0].rpartition("</example>")
    known = "|".join((*_FOLLOWED, *_UNFOLLOWED, "color"))
    among = re.sub(rf"(?i)\n(?!(?:{known}):)", "\n  ", examples)
    return among + end + re.sub(r"\n(?!(?!user:|assistant:)[a-z][\w-]*:)", "\n  ", rest)


def _tool_names(document: Document, key: str) -> tuple[str, ...]:
    """Commas or spaces part them, but not those in `Bash(git add:*)`."""
    return tuple(re.findall(r"""[^\s,;("']+(?:\([^)]*\)?)?""", document.text(key)))
