from pathlib import Path
from typing import Any

from kodik_cli.commands.common import sources_of
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.tree import Verbs
from kodik_cli.context.agent_types import AgentType, load_agent_types
from kodik_cli.context.inventory import all_invocable
from kodik_cli.context.skills import Skill
from kodik_cli.context.slash_commands import argument_hint, is_command
from kodik_cli.memory.sources import Sources
from kodik_cli.text import byte_size, one_line
from kodik_cli.tools.agent_tools import granted, refused

verbs = Verbs()


@verbs.add("list", "kodik skills list")
def list_(invocation: Invocation) -> None:
    """List the skills, commands and sub-agents, with who may invoke each."""
    sources = sources_of(invocation)
    data = [_skill_entry(sources, *found) for found in all_invocable(sources, Path.cwd())]
    data += agent_entries(sources)
    columns = ("name", "kind", "scope", "for", "size", "source", "description")
    invocation.output.table(data, columns, map(_row, data))


def agent_entries(sources: Sources) -> list[dict[str, Any]]:
    return [
        _entry(sources, each, "agent", each.prompt)
        | {"user_invocable": False, "model_invocable": True, "model": each.model or None}
        | {"tools": granted(each), "disallowed_tools": refused(each)}
        for _, each in sorted(load_agent_types(sources, project=True, cwd=Path.cwd()).items())
    ]


def _skill_entry(sources: Sources, skill: Skill, package: Path | None) -> dict[str, Any]:
    return _entry(sources, skill, "command" if is_command(skill) else "skill", skill.body) | {
        "user_invocable": skill.for_user,
        "model_invocable": skill.for_model,
        "argument_hint": argument_hint(skill),
        "only_in": package and sources.show(package),
    }


def _entry(sources: Sources, item: Skill | AgentType, kind: str, body: str) -> dict[str, Any]:
    return {
        "name": item.name,
        "kind": kind,
        "description": item.description,
        "source": sources.show(item.path),
        "scope": item.scope,
        "bytes": len(body.encode()),
    }


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    users = {"user": entry["user_invocable"], "agent": entry["model_invocable"]}
    return (
        entry["name"],
        entry["kind"],
        f"in {entry['only_in']}" if entry.get("only_in") else entry["scope"],
        ", ".join(name for name, may in users.items() if may) or "nobody",
        byte_size(entry["bytes"]),
        entry["source"],
        one_line(entry["description"]),
    )
