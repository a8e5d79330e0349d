"""All that a workspace holds, packages included. It walks the tree, so a turn never asks."""

import os
from pathlib import Path

from kodik_cli.context import rules
from kodik_cli.context.rules import AgentsFile, Rule, agents_chain, rules_in
from kodik_cli.context.skills import OTHER_PLACES, Skill, package_skills, packages_around
from kodik_cli.context.slash_commands import load_invocable
from kodik_cli.memory.sources import Sources
from kodik_cli.workspace.listing import list_files


def all_instructions(sources: Sources, cwd: Path) -> tuple[list[AgentsFile], list[AgentsFile]]:
    """Those that apply in `cwd`, and those that wait until their folder is touched."""
    known = (*rules.OWN_NAMES, *rules.OTHER_NAMES, rules.PERSONAL_NAME)
    names = (name for name in list_files(sources.workspace) if os.path.basename(name) in known)
    folders = {(sources.workspace.root / name).parent for name in names}
    folders = {folder.parent if folder.name == ".claude" else folder for folder in folders}
    chain = agents_chain(sources, cwd)
    own = (f for each in sorted(folders) for f in agents_chain(sources, each) if f.folder == each)
    return chain, [file for file in own if file not in chain]


def all_rules(sources: Sources, cwd: Path) -> list[Rule]:
    found = [rule for each in (None, *_packages(sources, cwd)) for rule in rules_in(sources, each)]
    for rule in found:
        if rule.globs:
            rule.selection(sources)
    return found


def all_invocable(sources: Sources, cwd: Path) -> list[tuple[Skill, Path | None]]:
    """Each skill and command, and the package that holds it if it is out of reach in `cwd`."""
    here = load_invocable(sources, project=True, cwd=cwd).values()
    found: dict[Path, tuple[Skill, Path | None]] = {each.path: (each, None) for each in here}
    for folder in _packages(sources, cwd):
        for skill in package_skills(sources, folder).values():
            found.setdefault(skill.path, (skill, folder))
    return sorted(found.values(), key=lambda pair: pair[0].name)


def _packages(sources: Sources, cwd: Path) -> list[Path]:
    """Return the root, and the folders below it that may hold rules or skills."""
    root = sources.workspace.root
    marks = [f"/{name}" for name in (*OTHER_PLACES, ".kodik/rules", ".kodik/skills")]
    names = (name for name in list_files(sources.workspace) if "/." in name)
    found = {root / name.partition(mark)[0] for name in names for mark in marks if mark in name}
    return sorted({root, *found, *packages_around(sources, cwd)})
