"""All that a workspace holds, packages included. It walks the tree, so a turn never asks."""

from pathlib import Path

from kodik_cli.context.rules import (
    AgentsFile,
    Rule,
    agents_chain,
    every_agents_file,
    load_rules,
    package_rules,
)
from kodik_cli.context.skills import Skill, every_package, package_skills, packages_around
from kodik_cli.context.slash_commands import load_invocable
from kodik_cli.memory.sources import Sources


def all_instructions(sources: Sources, cwd: Path) -> tuple[list[AgentsFile], list[AgentsFile]]:
    """Those that apply in `cwd`, and those that wait until their folder is touched."""
    chain = agents_chain(sources, cwd)
    return chain, [file for file in every_agents_file(sources) if file not in chain]


def all_rules(sources: Sources, cwd: Path) -> list[Rule]:
    rules = load_rules(sources, project=True)
    rules += (rule for folder in _packages(sources, cwd) for rule in package_rules(sources, folder))
    for rule in rules:
        if rule.globs:
            rule.selection(sources)
    return rules


def all_invocable(sources: Sources, cwd: Path) -> list[tuple[Skill, Path | None]]:
    """Each skill and command, and the package that holds it if it is out of reach in `cwd`."""
    here = load_invocable(sources, project=True, cwd=cwd).values()
    found: dict[Path, tuple[Skill, Path | None]] = {each.path: (each, None) for each in here}
    for folder in (sources.workspace.root, *_packages(sources, cwd)):
        for skill in package_skills(sources, folder).values():
            found.setdefault(skill.path, (skill, folder))
    return sorted(found.values(), key=lambda pair: pair[0].name)


def _packages(sources: Sources, cwd: Path) -> list[Path]:
    return sorted({*every_package(sources), *packages_around(sources, cwd)})
