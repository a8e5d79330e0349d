"""Making a git commit of just one change, whatever else the user has staged or edited.

It is the user's act, so git runs with their settings. It runs no hook, which may be the change's.
"""

import os
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kodik_cli.errors import ConflictError, KodikError, UsageError
from kodik_cli.git import find_work_tree, git_folders, split_names
from kodik_cli.processes.programs import find_program
from kodik_cli.text import one_line, some_of
from kodik_cli.tree.merge import merge_files
from kodik_cli.tree.patch import is_private
from kodik_cli.tree.state import ABSENT, UNKNOWN, Change, State, StateKind, ancestors
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
# By git's mode. Here a state's key is the id of git's object, and a folder is a submodule.
_KINDS: dict[str, StateKind] = {"100": "file", "120": "link", "160": "folder"}
_LOCK_TRIES, _LOCK_SECONDS = 50, 0.1


class Repository:
    def __init__(self, root: Path) -> None:
        top, program = find_work_tree(root), find_program("git", root)
        if not (top and program):
            raise UsageError("--commit and --branch need git, and a workspace in a repository.")
        self.root, self.top, self._program = root, top, program

    def git(self, *words: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
        variables = {name: text for name, text in os.environ.items() if name not in _REDIRECTIONS}
        variables |= {"GIT_INDEX_FILE": str(index)} if index else {}
        settings = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")
        command = [self._program, "--no-optional-locks", *settings, *words]
        for _ in range(_LOCK_TRIES):
            # Ctrl-C must not leave git's locks behind, but signing may need the terminal.
            done = subprocess.run(
                command,
                input=stdin,
                env=variables,
                cwd=self.top,
                capture_output=True,
                check=False,
                start_new_session=words[0] != "commit-tree",
            )
            # An editor's git may hold the index for a moment.
            if not (done.returncode and b".lock'" in done.stderr):
                break
            time.sleep(_LOCK_SECONDS)
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace"), 400)
            raise KodikError(f"git {words[0]} failed: {said}")
        return done.stdout

    def ask(self, *words: str) -> str | None:
        """Return what git answers, or None if it says no."""
        try:
            return os.fsdecode(self.git(*words)).strip()
        except KodikError:
            return None

    def head(self) -> str:
        """Return the commit that is checked out, which is empty before the first."""
        return self.ask("rev-parse", "-q", "--verify", "HEAD^{commit}") or ""

    def require_ready(self, branches: Sequence[str]) -> None:
        """Raise unless commits can be made: on these new branches, or with none on HEAD."""
        if not (self.ask("var", "GIT_AUTHOR_IDENT") and self.ask("var", "GIT_COMMITTER_IDENT")):
            raise UsageError("git does not know who you are. Set user.name and user.email in it.")
        own = git_folders(self.top)[0]
        if not branches and any((own / name).exists() for name in _UNDER_WAY):
            raise ConflictError("--commit cannot commit while a merge or a rebase is under way.")
        deadline = time.monotonic() + _LOCK_TRIES * _LOCK_SECONDS
        while not branches and (own / "index.lock").exists():
            if time.monotonic() > deadline:
                raise ConflictError(f"git holds {own}/index.lock. If no git is running, remove it.")
            time.sleep(_LOCK_SECONDS)
        # Those of a batch differ only in the tasks' ids, which are sound.
        for name in branches[:1]:
            if name[:1] in "-@" or self.ask("check-ref-format", "--branch", name) != name:
                raise UsageError(f"git takes no branch with the name {name!r}.")
        listed = self.git("for-each-ref", "--format=%(refname:strip=2)", "refs/heads")
        taken = set(os.fsdecode(listed).split("\n")[:-1])
        folders = {folder for name in taken for folder in ancestors(name)}
        for name in branches:
            if name in taken or name in folders:
                raise ConflictError(
                    f"The branch {name} exists, and kodik moves none. Name another."
                )
            if above := taken.intersection(ancestors(name)):
                raise ConflictError(f"git cannot have a branch {name} beside {min(above)}.")
            taken.add(name)
            folders.update(ancestors(name))

    def create_branch(self, name: str, commit: str) -> None:
        self.git("update-ref", "-m", "kodik: branch", f"refs/heads/{name}", commit, "")

    def holds(self, revision: str, commit: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", commit, revision) is not None


class OverlapError(ConflictError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(
            f"The change to {some_of(paths)} cannot be committed by itself, since it builds on "
            "uncommitted work or lies in another repository. `kodik attempt apply` applies it "
            "with no commit."
        )
        self.paths = paths


class Commit:
    """A change, whose paths start at the workspace's root, on top of the commit `parent`."""

    def __init__(
        self, repository: Repository, changes: Iterable[Change], store: Store, parent: str
    ) -> None:
        self._repository, self._git, self._parent = repository, repository.git, parent
        self._prefix = f"{repository.root.relative_to(repository.top)}/".removeprefix("./")
        # Secret and denied files, which git does not have yet and is not given.
        self.withheld: list[str] = []
        self._sides: dict[str, tuple[State, State]] = {}
        workspace = Workspace(repository.root)
        with TemporaryDirectory(prefix="kodik-") as folder:
            index = Path(folder, "index")
            self._git("read-tree", parent or "--empty", index=index)
            self._old = self._listed(index)
            for path, before, after, *_ in (change for change in changes if change.digests):
                name = self._prefix + path
                if name not in self._old and is_private(str(workspace.root / path), workspace):
                    self.withheld.append(path)
                else:
                    old, new = (self._stored(name, state, store) for state in (before, after))
                    self._sides[name] = old, new
            self._changed = self._merged_into(self._old)
            self._write(self._changed, index)
            self._tree = self._git("write-tree", index=index).decode().strip()

    def is_all_there_is(self) -> bool:
        """Tell whether the workspace has no uncommitted work beside this change."""
        status = self._git("status", "--porcelain", "-z", "--no-renames", "-uall")
        others = {row[3:] for row in split_names(status)}.difference(self._sides)
        are_committed = (self._old.get(p, ABSENT) == old for p, (old, _) in self._sides.items())
        return not others and all(are_committed)

    def store(self, message: str, builds_on: Sequence[str] = ()) -> str:
        """Make the commit, which nothing leads to yet, and return its id. An empty one has none.

        The change may include those of the commits `builds_on`, which then are parents too.
        """
        if not self._changed:
            return ""
        parents = list(filter(None, (self._parent, *builds_on)))
        if builds_on:
            parents = self._git("merge-base", "--independent", *parents).decode().split()
        signs = self._repository.ask("config", "--type=bool", "commit.gpgSign") == "true"
        options = [*(word for each in parents for word in ("-p", each)), *(["-S"] if signs else [])]
        text = message.replace("\0", "").encode(errors="replace")
        return self._git("commit-tree", *options, self._tree, stdin=text).decode().strip()

    def staged(self) -> dict[str, State]:
        """Return what the index is to hold, so that what the user has staged stays just that."""
        return self._merged_into(self._listed(None))

    def put_on_head(self, commit: str) -> None:
        self._write(self.staged(), None)
        self._git("update-ref", "-m", "kodik: commit", "HEAD", commit, self._parent)
        self._repository.ask("update-index", "-q", "--refresh")

    def _stored(self, name: str, state: State, store: Store) -> State:
        if not state.has_content:
            return ABSENT
        # With the path, git converts line endings and runs filters, as `git add` would.
        how = "--no-filters" if state.kind == "link" else f"--path={name}"
        return _entry(state.git_mode, self._hash(store.get(state.key, name), how), "0")

    def _hash(self, content: bytes, how: str = "--no-filters") -> str:
        return self._git("hash-object", "-w", "--stdin", how, stdin=content).decode().strip()

    def _read(self, state: State) -> bytes:
        return self._git("cat-file", "blob", state.key)

    def _listed(self, index: Path | None) -> dict[str, State]:
        """Return what an index holds, by the path from the work tree's top."""
        rows = split_names(self._git("ls-files", "-sz", index=index))
        return {path: _entry(*facts.split()) for facts, path in (r.split("\t", 1) for r in rows)}

    def _merged_into(self, entries: Mapping[str, State]) -> dict[str, State]:
        """Return the entries that the change alters. Raise if it cannot be told from other work."""
        altered, clashes = {}, []
        for name, (old, new) in self._sides.items():
            is_nested = any(
                os.path.lexists(self._repository.top / folder / ".git")
                or entries.get(folder, ABSENT).kind == "folder"
                for folder in ancestors(name)
            )
            now = entries.get(name, ABSENT)
            merged, is_clean = new, now in (old, new) or (new == ABSENT and old.key == now.key)
            if not is_clean and old.kind == new.kind == now.kind == "file":
                merged, is_clean = merge_files(old, new, now, self._read, self._hash)
            if is_nested or not is_clean:
                clashes.append(name.removeprefix(self._prefix))
            elif merged != now:
                altered[name] = merged
        if clashes:
            raise OverlapError(clashes)
        return altered

    def _write(self, entries: dict[str, State], index: Path | None) -> None:
        nothing = "0" * len(self._parent or self._hash(b""))
        # Removals go first, since a file may take the place of a folder.
        ordered = sorted(entries.items(), key=lambda each: each[1] != ABSENT)
        rows = "".join(f"{s.git_mode or 0} {s.key or nothing}\t{name}\0" for name, s in ordered)
        if rows:
            self._git("update-index", "-z", "--index-info", stdin=os.fsencode(rows), index=index)


def _entry(mode: str, key: str, stage: str) -> State:
    """A path in conflict has no one content, and so clashes with any change."""
    return State(_KINDS[mode[:3]], int(mode[3:], 8), key) if stage == "0" else UNKNOWN
