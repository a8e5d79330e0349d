"""What a sandboxed command gets of `.git`.

An approved command may write there, but not to what decides which programs git runs. Git is also
told to pass over masked files, or `git diff` would print them and `git commit -a` drop them.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from kodik_cli.atomic import closing_descriptor
from kodik_cli.errors import ToolError
from kodik_cli.git import LIST_DRIVERS, call_git, git_folders, split_names, text_of, work_trees
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import Layout
from kodik_cli.stamps import stamp_at
from kodik_cli.workspace.bounds import is_direct

# A sparse checkout drops the first from a file that is there, and a reset overrides the second.
_MARKS = ("skip-worktree", "assume-unchanged")
_RECORD = "kodik-masked"

SETTINGS = ("config", "config.worktree", "commondir", "hooks", "info/attributes")


def by_work_tree(root: Path, masked: Sequence[Path]) -> dict[Path, list[str]]:
    """Return the masked paths, each from the top of its own work tree or submodule."""
    tops = work_trees(root) if masked else []
    names: dict[Path, list[str]] = {}
    for path in masked:
        if top := next((parent for parent in path.parents if parent in tops), None):
            names.setdefault(top, []).append(str(path.relative_to(top)))
    return names


@contextmanager
def marking(top: Path, names: Sequence[str]) -> Iterator[None]:
    """Keep marks in the real index, for as long as a command may write to it.

    A record beside the index lists them, so that they are cleared even if kodik is killed. Each
    command holds a shared lock on it, and the last one out clears them all.
    """
    try:
        with closing_descriptor(_open_record(top, os.O_CREAT)) as record:
            fcntl.flock(record, fcntl.LOCK_SH)
            tracked = _unmarked(top, names)
            os.write(record, _joined(tracked))
            _mark(top, tracked, _MARKS)
            yield
    finally:
        clear_marks(top)


def clear_marks(top: Path) -> None:
    """Clear the recorded marks. If that cannot be done now, the record stays for a next try."""
    with suppress(OSError, ToolError), open(_open_record(top), "rb") as record:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if marked := set(split_names(record.read())):
            tracked = marked.intersection(split_names(_git(top, ["ls-files", "-z"])))
            _mark(top, sorted(tracked), [f"no-{mark}" for mark in _MARKS])
        os.unlink(git_folders(top)[0] / _RECORD)


def _open_record(top: Path, flags: int = 0) -> int:
    if not (folders := git_folders(top)):
        raise FileNotFoundError(top / ".git")
    return os.open(folders[0] / _RECORD, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600)


def _unmarked(top: Path, names: Sequence[str], index: Path | None = None) -> list[str]:
    """Return the tracked files at or below the names, less those that the user has marked."""
    entries = split_names(_git(top, ["ls-files", "-v", "-z", "--", *names], index))
    return [entry[2:] for entry in entries if entry.startswith("H ")]


def _mark(top: Path, names: list[str], marks: Iterable[str], index: Path | None = None) -> None:
    # One call sets only one of them.
    for mark in marks if names else ():
        _git(top, ["update-index", f"--{mark}", "-z", "--stdin"], index, _joined(names))


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _git(top: Path, arguments: list[str], index: Path | None = None, stdin: bytes = b"") -> bytes:
    # Writing an index makes git read the files that changed just before, through their filters.
    program, words = system_program("git"), ["--literal-pathspecs", *arguments]
    emptied = split_names(call_git(program, top, LIST_DRIVERS).stdout) if stdin else []
    result = call_git(program, top, words, emptied=emptied, index=index, stdin=stdin)
    if result.returncode:
        reason = os.fsdecode(result.stderr).strip()
        raise ToolError(f"git could not be told to pass over the denied files: {reason}")
    return result.stdout


def writable_git_folders(root: Path) -> list[Path]:
    """Return the folders that a write to git needs. A linked work tree's lie outside it."""
    found = []
    for top in work_trees(root):
        own, *shared = git_folders(top)
        found += [own, *(folder for folder in shared if own.parent == folder / "worktrees")]
    return list(dict.fromkeys(found))


def git_write_rules(root: Path) -> dict[Path, Literal["read", "write"]]:
    """Return the rules that open git's folders and keep their settings read-only.

    The folders above a setting get a rule too, since a mount point cannot be renamed.
    """
    rules: dict[Path, Literal["read", "write"]] = {}
    for outer in writable_git_folders(root):
        rules[outer] = "write"
        for path in (folder / name for folder in _repositories(outer) for name in SETTINGS):
            if os.path.exists(path) and is_direct(path):
                rules.update((above, "write") for above in path.parents if outer in above.parents)
                rules[path] = "read"
    return rules


def open_repository(root: Path, masked: Sequence[Path]) -> ExitStack:
    """Make ready for a command that writes to git. Close the result when it has ended."""
    with ExitStack() as stack:
        for top, names in by_work_tree(root, masked).items():
            stack.enter_context(marking(top, names))
        for outer in writable_git_folders(root):
            for folder in _repositories(outer):
                _add_missing_settings(folder, outer)
                # It would send git elsewhere for hooks and settings, and an empty one breaks git.
                if not os.path.lexists(folder / "commondir"):
                    stack.callback(_remove, folder / "commondir")
        return stack.pop_all()


def _add_missing_settings(folder: Path, outer: Path) -> None:
    # Only what exists can be made read-only.
    is_linked = os.path.exists(folder / "commondir")
    with suppress(OSError):
        if not is_linked:
            (folder / "hooks").mkdir(exist_ok=True)
        if "worktreeconfig" in text_of((outer if is_linked else folder) / "config").lower():
            (folder / "config.worktree").touch(exist_ok=False)


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _repositories(folder: Path) -> Iterator[Path]:
    """Yield a git folder, and those of the submodules and linked work trees in it."""
    yield folder
    for kind in ("modules", "worktrees"):
        if os.path.islink(folder / kind):
            continue
        for inner, subfolders, names in os.walk(folder / kind):
            if "HEAD" in names:
                subfolders.clear()
                yield from _repositories(Path(inner))


class StandIn(NamedTuple):
    path: Path
    source: Path
    writable: bool = False


class GitView:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        # By maker and work tree: what the stand-ins were made from, and the stand-ins.
        self._made: dict[object, tuple[object, list[StandIn]]] = {}

    def stand_ins(self, layout: Layout) -> list[StandIn]:
        root, passed_over = layout.root, [*layout.denied]
        if "stash" in layout.git_verbs:
            # `stash -u` would stop halfway at what it cannot remove.
            passed_over += (path for path in layout.protected() if path.name != ".git")
        found: list[StandIn] = []
        for top, names in by_work_tree(root, passed_over).items():
            if layout.git_writable:
                found += self._exclusions(top, names)
            else:
                with suppress(OSError, ToolError):
                    found += self._current(self._marked_index, top, *names)
        # The LFS filter writes even during `git status`.
        for top in () if layout.git_writable else work_trees(root):
            found += self._current(self._lfs_store, top)
        return [each for each in found if is_direct(each.path) and os.path.exists(each.source)]

    def _current(
        self, make: Callable[..., Iterator[StandIn]], top: Path, *names: str
    ) -> list[StandIn]:
        """Return the stand-ins, which are made anew when the index or the names have changed."""
        state = stamp_at(f"{git_folders(top)[0]}/index"), names
        made_from, made = self._made.pop((make, top), (None, []))
        if made_from != state:
            made = list(make(top, *names))
        self._made[make, top] = state, made
        return made

    def _marked_index(self, top: Path, *names: str) -> Iterator[StandIn]:
        """Yield a marked copy, for commands that only read, if any of the names is tracked."""
        clear_marks(top)
        index, copy = git_folders(top)[0] / "index", self._scratch / f"index-{hash(top)}"
        copy.unlink(missing_ok=True)
        shutil.copy2(index, copy)
        if tracked := _unmarked(top, names, copy):
            _mark(top, tracked, _MARKS, copy)
            yield StandIn(index, copy)

    def _exclusions(self, top: Path, names: list[str]) -> Iterator[StandIn]:
        # A mask is no regular file, so `git add -A` would stop at one that is not ignored.
        file = git_folders(top)[-1] / "info" / "exclude"
        if not is_direct(file):
            return
        patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names)
        lines = [text_of(file), *(pattern.replace("\n", "?") for pattern in patterns), ""]
        copy = self._scratch / f"exclude-{os.urandom(4).hex()}"
        with suppress(OSError):
            if not file.exists():
                file.parent.mkdir(exist_ok=True)
                file.touch()
            copy.write_bytes(os.fsencode("\n".join(lines)))
            yield StandIn(file, copy)

    def _lfs_store(self, top: Path) -> Iterator[StandIn]:
        """Yield a new store, since commands may have left links in an earlier one."""
        common = git_folders(top)[-1]
        store, setting = common / "lfs", ["config", "--path", "lfs.storage"]
        if "filter=lfs" in text_of(top / ".gitattributes"):
            with suppress(OSError):
                if moved := call_git(system_program("git"), top, setting).stdout.strip():
                    store = Path(os.path.realpath(common / os.fsdecode(moved)))
                else:
                    # Only what exists can be mounted over.
                    store.mkdir(exist_ok=True)
        if not os.path.isdir(store) or os.path.islink(store):
            return
        # The real objects are mounted at `kept` in it, and its own are links to there.
        folder = Path(tempfile.mkdtemp(prefix="lfs-", dir=self._scratch))
        (folder / "kept").mkdir()
        for real in (objects := store / "objects").glob("??/??/*"):
            link = folder / real.relative_to(store)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to("../../../kept" / real.relative_to(objects))
        yield StandIn(store, folder, writable=True)
        if is_direct(objects):
            yield StandIn(store / "kept", objects)
