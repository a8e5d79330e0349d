"""The git state of a copy, which is its own and frozen, and where the user's repository stands."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from kodik_cli.git import LOGS_AT_START, find_work_tree, git_folders, text_of
from kodik_cli.values import value
from kodik_cli.workspace.git.query import run_git

# The other folders are bulk that git can do without, or belong to other work trees.
_COPIED_FOLDERS = (
    "refs",
    "logs",
    "reftable",
    "info",
    "hooks",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
)
# The sandbox hides signing keys. A copied file has another inode and ctime, and git would read
# each one again.
_SETTINGS = "\n[commit]\n\tgpgSign = false\n[core]\n\tcheckStat = minimal\n\ttrustctime = false\n"


@value
class Position:
    """What the user has checked out. This is a stored format."""

    # Empty when HEAD is detached, and without git.
    branch: str = ""
    is_rebasing: bool = False


def position_of(root: Path) -> Position:
    if (top := find_work_tree(root)) is None:
        return Position()
    own = git_folders(top)[0]
    head = text_of(own / "HEAD")
    if head == "ref: refs/heads/.invalid":
        # The references are in a reftable.
        head = "ref: " + os.fsdecode(run_git(top, "symbolic-ref", "-q", "HEAD") or b"").strip()
    branch = head.partition("ref: refs/heads/")[2]
    return Position(branch, any((own / f"rebase-{kind}").is_dir() for kind in ("merge", "apply")))


def freeze(top: Path, target: Path, work_tree: Path) -> dict[Path, Path]:
    """Copy the git folder of the work tree at `top`, less its objects, for use at `work_tree`.

    Return the places in the copy at which the real folders of objects have to be shown.
    """
    own, *shared = git_folders(top)
    _copy_state(own, target)
    real, common = (shared[0], target / "common") if shared else (own, target)
    if shared:
        _copy_state(real, common)
        (target / "commondir").unlink()
        (target / "commondir").write_text("common\n")
    quoted = str(work_tree).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    # The settings of a submodule name its work tree, by a path from the real git folder.
    moved = "" if shared or own == top / ".git" else f'\tworktree = "{quoted}"\n'
    if not (common / "config").is_symlink():
        with (common / "config").open("ab") as config:
            config.write(os.fsencode(_SETTINGS + moved))
    for folder in (common / "objects" / "info", common / "hooks", target / LOGS_AT_START):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
    (common / "objects" / "info" / "alternates").write_text("../borrowed\n")
    for name, log in _logs(target).items():
        (target / LOGS_AT_START / name).write_bytes(os.fsencode(text_of(log)))
    borrowed = {common / "borrowed": real / "objects", common / "lfs/objects": real / "lfs/objects"}
    # A command could have made one a link to what the sandbox hides.
    return {at: each for at, each in borrowed.items() if each.is_dir() and each.resolve() == each}


def has_new_commits(frozen: Path) -> bool:
    return any("\tcommit" in line for line in _new_lines(frozen, "HEAD"))


def has_new_stash(frozen: Path) -> bool:
    return bool(_new_lines(frozen, "stash"))


def _copy_state(source: Path, target: Path) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        is_top = Path(folder) == source
        return [
            name
            for name in names
            if name.endswith(".lock")
            or (is_top and name not in _COPIED_FOLDERS and not os.path.isfile(f"{folder}/{name}"))
        ]

    # It goes on past a file that git has just removed.
    with suppress(shutil.Error):
        shutil.copytree(source, target, symlinks=True, ignore=left_out)


def _logs(frozen: Path) -> dict[str, Path]:
    common = frozen / "common" if (frozen / "commondir").exists() else frozen
    return {"HEAD": frozen / "logs/HEAD", "stash": common / "logs/refs/stash"}


def _new_lines(frozen: Path, name: str) -> list[str]:
    """Return the entries that a reference's log has gained, less the value that each replaced."""
    files = _logs(frozen)[name], frozen / LOGS_AT_START / name
    now, before = ({line.partition(" ")[2] for line in text_of(f).splitlines()} for f in files)
    return list(now - before)
