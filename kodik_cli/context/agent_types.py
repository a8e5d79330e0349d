"""Defined sub-agents: a Markdown file with a prompt, and the tools and model that go with it."""

import re
from pathlib import Path

from kodik_cli.context.skills import Definition, SearchPath, load_named, places, slash_name
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Sources, parse
from kodik_cli.options import EFFORTS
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


class AgentType(Definition):
    def __init__(self, place: SearchPath, path: Path, text: str) -> None:
        document = parse(re.sub(_EXAMPLES, _indented, text, count=1))
        field = document.text
        super().__init__(place, path, text, field("name") or path.stem)
        turns, mode, effort = field("maxturns"), field("permissionmode"), field("effort").lower()
        if not field("description"):
            raise UsageError("its front matter has no description")
        if self.name in BUILT_IN:
            raise UsageError(f"the sub-agent {self.name} is built in, so give it another name")
        if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
            raise UsageError(f"maxTurns takes a whole number above 0, not {turns!r}")
        self.description = one_line(valid_unicode(field("description")), _DESCRIPTION_WIDTH)
        self.prompt = document.body
        listed = [key for key in ("tools", "allowed-tools") if document.fields.get(key, "") != ""]
        # In the file's own spelling. None: all that its parent has.
        self.tools = _tool_names(field(listed[0])) if listed else None
        self.disallowed = _tool_names(field("disallowedtools"), field("disallowed-tools"))
        # Empty for its parent's.
        self.model = "" if field("model").lower() in ("inherit", "default") else field("model")
        self.max_turns = int(turns) if turns else None
        self.effort = effort if effort in EFFORTS else None
        # Those that are loaded from the start.
        self.skills = tuple(filter(None, map(slash_name, document.items("skills", nested=True))))
        # As it was written, in YAML.
        self.hooks = document.written["hooks"] if field("hooks") else ""
        self.only_reads = mode.lower() == "plan"
        self.is_isolated = field("isolation").lower() not in ("", "none", "false")
        # The fields that have a meaning in Claude Code, and none here.
        self.unfollowed = document.given(_UNFOLLOWED)
        if mode.lower() not in ("", "plan", "default", "acceptedits"):
            self.unfollowed += (f"permissionMode: {one_line(mode)}",)
        if effort and not self.effort:
            self.unfollowed += (f"effort: {one_line(effort)}",)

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
    return load_named(sources, places(sources, "agents", project, cwd), AgentType)


def _indented(found: re.Match[str]) -> str:
    """A field among the examples stays one, so that no limit on tools is lost."""
    examples, end, rest = found[0].rpartition("</example>")
    known = "|".join((*_FOLLOWED, *_UNFOLLOWED, "color"))
    among = re.sub(rf"(?i)\n(?!(?:{known}):)", "\n  ", examples)
    return among + end + re.sub(r"\n(?!(?!user:|assistant:)[a-z][\w-]*:)", "\n  ", rest)


def _tool_names(*fields: str) -> tuple[str, ...]:
    """Commas or spaces part them, but not those in `Bash(git add:*)`."""
    name = r"""[^\s,;("']+(?:\([^)]*\)?)?"""
    return tuple(each for field in fields for each in re.findall(name, field))
