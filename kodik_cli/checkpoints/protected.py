"""Which paths `--protect` and the setting `protect` name."""

import os
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.settings import Settings
from kodik_cli.tree.policy import Required
from kodik_cli.workspace.generated import role_of_name
from kodik_cli.workspace.root import Workspace


class Protected(Required):
    @classmethod
    def of(cls, given: Sequence[Sequence[str]], settings: Settings) -> "Protected":
        # The setting adds up over files, of which the workspace's needs no trust.
        for glob in settings.protect:
            if glob.startswith("!"):
                raise UsageError(f"The setting protect takes no exception such as {glob}.")
        return cls([*given, settings.protect])


def settle_globs(
    given: Sequence[Sequence[str]], workspace: Workspace, settings: Settings, emit: Emit
) -> tuple[tuple[str, ...], ...]:
    """Spell them from the root, and name those that protect nothing yet, as a slip would."""
    lists = tuple(tuple(_from_root(glob, workspace.root) for glob in globs) for globs in given)
    Protected.of(lists, settings)
    unmatched = {glob: Required([[glob]]) for globs in lists for glob in globs if glob[0] != "!"}
    for parent, folders, files in os.walk(workspace.root) if unmatched else ():
        folders[:] = [name for name in folders if name != ".git" and not role_of_name(name)]
        paths = [os.path.relpath(f"{parent}/{name}", workspace.root) for name in files]
        unmatched = {
            g: globs for g, globs in unmatched.items() if not any(map(globs.covers, paths))
        }
        if not unmatched:
            break
    for glob in unmatched:
        text = f"--protect {glob} matches no file yet. A glob starts at {workspace.root}."
        emit(Notice(text, "warning"))
    return lists


def _from_root(glob: str, root: Path) -> str:
    if not glob.strip() or ".." in glob.split("/"):
        raise UsageError(
            f"--protect takes a glob that starts at the workspace's root, not {glob!r}."
        )
    return glob.removeprefix(str(root)) if glob.startswith(f"{root}/") else glob
