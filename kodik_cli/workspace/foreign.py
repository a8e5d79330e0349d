"""The paths that other agents' files deny.

As with those agents, they are kept from the model and not from the programs that it runs: such
lists often name `node_modules` or a lock file. So no sandbox masks them, and checkpoints keep them.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kodik_cli.workspace.claude_rules import ClaudeRules, PermissionRule
from kodik_cli.workspace.ignore import DenyList, Layer
from kodik_cli.workspace.patterns import Patterns
from kodik_cli.workspace.project import Project

IGNORE_FILES = frozenset(
    (
        *(".cursorignore", ".claudeignore", ".codexignore", ".geminiignore", ".qwenignore"),
        *(".aiexclude", ".aiignore", ".aiderignore", ".augmentignore", ".continueignore"),
        *(".codeiumignore", ".windsurfignore", ".clineignore", ".rooignore", ".kilocodeignore"),
        ".veaiignore",
    )
)


class ForeignDenyList(DenyList):
    def __init__(self, project: Project) -> None:
        self.rules = ClaudeRules(project)
        # A walk leaves here the folder that it is in, with its names, which saves a listing.
        self.listed: tuple[str, list[str]] = "", []
        self._general = list(_layers_of(self.rules.general, "deny"))
        self._outer = {os.path.join(each, "") for each in project.folders(project.root)}
        super().__init__(project.root)

    def _own_layers(self, folder: str) -> Iterator[Layer]:
        yield from (layer for layer in self._general if layer.folder == folder)
        is_inside = folder.startswith(self._root)
        if not (is_inside or folder in self._outer):
            return
        for place in self._places(folder):
            listed, names = self.listed
            if listed != place:
                names = []
                # One listing costs less than a look for each name.
                with suppress(OSError, ValueError):
                    names = os.listdir(place)
            for name in sorted(IGNORE_FILES.intersection(names)):
                yield self._layer_of(place + name, folder)
            if ".claude" in names and is_inside and folder != self._root:
                layers = _layers_of(self.rules.own(Path(folder)), "deny")
                yield from (layer for layer in layers if folder.startswith(layer.folder))


class AskList(DenyList):
    """The paths that a person must approve each read of. A search treats them as denied."""

    def __init__(self, project: Project, rules: ClaudeRules) -> None:
        self._rules, self._general = rules, list(_layers_of(rules.general, "ask"))
        super().__init__(project.root)

    def _own_layers(self, folder: str) -> Iterator[Layer]:
        yield from (layer for layer in self._general if layer.folder == folder)
        if folder.startswith(self._root) and os.path.lexists(folder + ".claude"):
            layers = _layers_of(self._rules.own(Path(folder)), "ask")
            yield from (layer for layer in layers if folder.startswith(layer.folder))


def _layers_of(rules: Iterable[PermissionRule], action: str) -> Iterator[Layer]:
    lines: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        if rule.action == action and rule.limits_reading:
            for folder, line in rule.path_lines():
                lines.setdefault((folder, rule.source), []).append(line)
    for (folder, source), own in lines.items():
        yield Layer(folder, Patterns(own, ignore_case=sys.platform == "darwin"), source)
