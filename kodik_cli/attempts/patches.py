"""An attempt's changes in git's patch format."""

from kodik_cli.attempts.pack import Version
from kodik_cli.attempts.snapshot import changed_files
from kodik_cli.attempts.store import Attempt
from kodik_cli.tree.patch import Blob, blob_of, file_patch, is_private
from kodik_cli.tree.state import State
from kodik_cli.workspace.root import Workspace


def patch_of(attempt: Attempt, workspace: Workspace) -> tuple[bytes, list[str]]:
    """With the paths that it withholds. Another clone has none of the ignored files."""
    changes, ignored = attempt.changes(), set(attempt.facts.ignored)
    patches, withheld = [], []
    for path in changed_files(changes):
        if path in ignored or is_private(str(workspace.root / path), workspace):
            withheld.append(path)
        else:
            patches.append(file_patch(path, *map(_blob, changes[path])))
    return b"".join(patches), withheld


def _blob(version: Version | None) -> Blob | None:
    return blob_of(State(version.kind, version.mode), version.data) if version else None
