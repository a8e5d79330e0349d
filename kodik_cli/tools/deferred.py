"""The tools that find and call the tools which a request only names.

A found tool never joins the request's list: a change there would void the provider's cache and the
model's signed reasoning.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from kodik_cli.codec import dumps
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolOutput, ToolSpec
from kodik_cli.ports import Traits
from kodik_cli.text import some_of
from kodik_cli.tools.base import InternalTool
from kodik_cli.tools.context import ToolContext

_MAX_SCHEMAS = 5
_MAX_NAMES = 150


class ToolSearch(InternalTool):
    """Find a tool's schema. Deferred:"""

    traits = Traits("dialogue", needs=("deferred_tools",), lists_deferred=True)
    heading = "Find tools: {query}"

    query: str

    def run(self, context: ToolContext) -> ToolOutput:
        specs, words = context.deferred, re.findall(r"[^\W_]+", self.query.lower())
        # No tool has this name, so the servers that run are asked for new ones.
        context.expand_tools("mcp__")
        stand_ins = [name for name in specs if name.endswith("*")]
        named = [s for s in stand_ins if {*re.findall(r"[^\W_]+", s.lower())[1:]} <= {*words}]
        problems = _expand(named, context)
        if not (found := self._matches(specs)):
            problems += _expand([name for name in stand_ins if name not in named], context)
            found = self._matches(specs)
        if not found:
            names = f"Nothing matches. The deferred tools are: {some_of(specs, _MAX_NAMES)}."
            raise ToolError("\n".join([*problems, names]))
        shown, others = found[:_MAX_SCHEMAS], found[_MAX_SCHEMAS:]
        lines = ["Call with use_tool:"]
        for spec in (specs[name] for name in shown):
            lines.append(f"{spec.name}: {spec.description}\narguments: {dumps(spec.parameters)}")
        if others:
            lines.append(f"These match too; ask by name: {some_of(others, _MAX_NAMES)}.")
        lines += context.untold(getattr(specs[name], "guide", "") for name in shown)
        return ToolOutput("\n".join(lines + problems), summary=", ".join(shown))

    def _matches(self, specs: Mapping[str, ToolSpec]) -> list[str]:
        if named := [name for name in re.findall(r"[\w-]+", self.query) if name in specs]:
            return list(dict.fromkeys(named))
        words = {word.removesuffix("s") for word in re.findall(r"[^\W_]{3,}", self.query.lower())}
        scores = {
            name: sum(3 * (w in name.lower()) + (w in spec.description.lower()) for w in words)
            for name, spec in specs.items()
            if not name.endswith("*")
        }
        best = max(scores.values(), default=0)
        return [name for name, score in scores.items() if score and score == best]


def _expand(stand_ins: list[str], context: ToolContext) -> list[str]:
    """Expand the stand-ins and return what went wrong, so one failure hides no other source."""
    problems = []
    for name in stand_ins:
        try:
            context.expand_tools(name)
        except ToolError as error:
            problems.append(str(error))
    return problems


class UseTool(InternalTool):
    """Call a deferred tool."""

    traits = Traits("dialogue", needs=("deferred_tools",))
    heading = "Use {name}"

    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)

    def run(self, context: ToolContext) -> ToolOutput:
        """Refuse the call, since `spellings` has made any sound one the named tool's own."""
        raise ToolError(f"Name one of the deferred tools, not {self.name!r}. Ask tool_search.")
