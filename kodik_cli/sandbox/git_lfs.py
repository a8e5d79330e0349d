"""A scratch store for Git LFS, whose filter writes even when git only reads."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from kodik_cli.git import call_git, git_folders, text_of
from kodik_cli.processes.programs import system_program

# Where in the scratch store the real objects have to be mounted. Its own are links to there.
KEPT = "kept"


def find_store(top: Path) -> Path | None:
    """The work tree's LFS folder, if it uses one. Only what exists can be mounted over."""
    common = git_folders(top)[-1]
    store = common / "lfs"
    if "filter=lfs" in text_of(top / ".gitattributes"):
        with suppress(OSError):
            moved = call_git(system_program("git"), top, ["config", "--path", "lfs.storage"]).stdout
            if moved.strip():
                store = Path(os.path.realpath(common / os.fsdecode(moved.strip())))
            else:
                store.mkdir(exist_ok=True)
    return store if os.path.isdir(store) and not os.path.islink(store) else None


def make_scratch_store(store: Path, scratch: Path) -> Path:
    """Always a new folder, since commands may have left links in an earlier one."""
    folder = Path(tempfile.mkdtemp(prefix="lfs-", dir=scratch))
    (folder / KEPT).mkdir()
    for real in store.glob("objects/??/??/*"):
        name = real.relative_to(store / "objects")
        link = folder / "objects" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path("../../..", KEPT, name))
    return folder
