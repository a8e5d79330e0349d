"""The commands that list what the user's files add: `rules`, `skills` and `hooks`."""

from pathlib import Path
from typing import Any

from kodik_cli.commands.base import Command, verb
from kodik_cli.context.agent_types import AgentType, load_agent_types
from kodik_cli.context.inventory import all_instructions, all_invocable, all_rules
from kodik_cli.context.rules import AgentsFile, Rule, When
from kodik_cli.context.skills import Skill
from kodik_cli.context.slash_commands import argument_hint, is_command
from kodik_cli.text import byte_size, one_line
from kodik_cli.tools.agent_tools import granted, refused


class RulesCommand(Command):
    @verb("kodik rules list")
    def list_(self) -> None:
        """List AGENTS.md files and rules, with when each applies."""
        sources, data, rows = self.sources, [], []

        def add(item: AgentsFile | Rule, when: When, globs: tuple[str, ...], reach: str) -> None:
            source, size = sources.show(item.path), len(item.text.encode())
            kind = "rule" if isinstance(item, Rule) else "agents"
            about = {"name": item.path.stem, "kind": kind, "source": source, "scope": item.scope}
            folder = sources.show(item.folder)
            data.append(about | {"when": when, "folder": folder, "globs": globs, "bytes": size})
            rows.append((source, item.scope, reach, byte_size(size)))

        chain, deeper = all_instructions(sources, Path.cwd())
        for file in chain:
            add(file, "always", (), "always")
        for file in deeper:
            glob = f"{sources.show(file.folder)}/**"
            add(file, "globs", (glob,), glob)
        for rule in all_rules(sources, Path.cwd()):
            add(rule, rule.when, rule.globs, rule.reach(sources))
        self.output.table(data, ("source", "scope", "applies", "size"), rows)


class SkillsCommand(Command):
    @verb("kodik skills list")
    def list_(self) -> None:
        """List the skills, commands and sub-agents, with who may invoke each."""
        data: list[dict[str, Any]] = []
        for skill, package in all_invocable(self.sources, Path.cwd()):
            entry = self._entry(skill, "command" if is_command(skill) else "skill", skill.body)
            entry |= {"user_invocable": skill.for_user, "model_invocable": skill.for_model}
            only_in = package and self.sources.show(package)
            data.append(entry | {"argument_hint": argument_hint(skill), "only_in": only_in})
        data += self.agents()
        rows = []
        for each in data:
            scope = f"in {each['only_in']}" if each.get("only_in") else each["scope"]
            users = {"user": each["user_invocable"], "agent": each["model_invocable"]}
            who = ", ".join(name for name, may in users.items() if may) or "nobody"
            size, about = byte_size(each["bytes"]), one_line(each["description"])
            rows.append((each["name"], each["kind"], scope, who, size, each["source"], about))
        columns = ("name", "kind", "scope", "for", "size", "source", "description")
        self.output.table(data, columns, rows)

    def agents(self) -> list[dict[str, Any]]:
        types = load_agent_types(self.sources, project=True, cwd=Path.cwd())
        return [
            self._entry(each, "agent", each.prompt)
            | {"user_invocable": False, "model_invocable": True, "model": each.model or None}
            | {"tools": granted(each), "disallowed_tools": refused(each)}
            for _, each in sorted(types.items())
        ]

    def _entry(self, item: Skill | AgentType, kind: str, body: str) -> dict[str, Any]:
        about = {"name": item.name, "kind": kind, "description": item.description}
        source = self.sources.show(item.path)
        return about | {"source": source, "scope": item.scope, "bytes": len(body.encode())}


class HooksCommand(Command):
    @verb("kodik hooks list", "kodik hooks list --json | jq '.[].command'")
    def list_(self) -> None:
        """List the hooks, each with its source and whether it runs."""
        from kodik_cli.hooks.files import survey_hooks

        output, data, rows = self.output, [], []
        survey = survey_hooks(self.profile, self.root, other_agents=self.settings.other_agents)
        problems = (each for file in survey.files for each in (*file.problems, *file.passed_over))
        for problem in (*survey.broken.values(), *problems):
            output.warn(problem)
        for hook, state in survey.states():
            runs, path = hook.handler, hook.source.path
            what = {"event": hook.event, "matcher": hook.matcher, "command": hook.command}
            how = {"if": runs.condition, "timeout": runs.timeout, "async": runs.in_background}
            data.append(what | how | {"source": str(path), "state": state})
            when = " if ".join(filter(None, (hook.matcher or "*", runs.condition)))
            rows.append((hook.event, when, state, self.workspace.display(path), hook.command))
        output.table(data, ("event", "matcher", "state", "source", "command"), rows)
        if any(each["state"] == "untrusted" for each in data):
            output.note(
                "Read the untrusted hooks and their scripts, then run `kodik config trust`."
            )
