from pathlib import Path

from kodik_cli.commands.common import sources_of
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.tree import Verbs
from kodik_cli.context.inventory import all_instructions, all_rules
from kodik_cli.context.rules import AgentsFile, Rule, When
from kodik_cli.text import byte_size

verbs = Verbs()


@verbs.add("list", "kodik rules list")
def list_(invocation: Invocation) -> None:
    """List AGENTS.md files and rules, with when each applies."""
    sources = sources_of(invocation)
    data, rows = [], []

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
    invocation.output.table(data, ("source", "scope", "applies", "size"), rows)
