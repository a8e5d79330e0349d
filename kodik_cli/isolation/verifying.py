"""Judging the changes that the workspace has had since a commit, whoever made them."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

from kodik_cli.agent.result import receipt_of
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import dumps
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.events import Emit
from kodik_cli.git import find_work_tree, split_names
from kodik_cli.isolation.attempts import changed_files
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.copier import Copier
from kodik_cli.options import TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.prepare import load_environment, resolve_options
from kodik_cli.sessions.store import new_id
from kodik_cli.text import some_of
from kodik_cli.tree.state import ABSENT, Change, State, read_state
from kodik_cli.tree.store import Store, temporary_store
from kodik_cli.workspace.generated import is_cache
from kodik_cli.workspace.git.query import commit_of, query_git, run_git

_LINK, _SUBMODULE = 0o120000, 0o160000


def verify_changes(
    profile: Profile,
    database: Database,
    root: Path,
    revision: str,
    given: TurnOptions,
    cancel: CancelToken,
    emit: Emit,
) -> tuple[dict[str, Any], str]:
    """Return the verdict as scripts read it, and what keeps the changes from passing."""
    env = load_environment(profile, root, str(root), given, emit)
    options = resolve_options(given, {"mode": "code"}, env, emit)
    if not find_work_tree(root):
        raise UsageError(f"{root} is in no git repository, so nothing tells what has changed.")
    if not (commit := commit_of(root, revision)):
        raise NotFoundError(
            f"git has no commit {revision!r}. A shallow clone may have to fetch it."
        )
    if not options.check:
        raise UsageError("Give the command that must pass, with --check.")
    # One id for all such runs gives their long outputs one folder, which bounds itself.
    handle = SessionHandle(profile, database, "verify")
    with (
        closing(Copier(handle, root, cancel, emit)) as copier,
        temporary_store(profile, new_id()) as store,
    ):
        base, changes = copier.take_base(options), sorted(_changes_since(commit, root, store))
        store.commit()
        bench = CopyBench(copier, options, base, store, cancel, emit, changes, has_changes=True)
        before = (judge := bench.new_judge()).check_before(bench)
        before.require_unrefused(options.proof)
        work = judge.judge(bench, allows_test_changes=options.proof.allows_test_changes)
    files = changed_files(changes)
    protected = Protected.of(options.permissions.protect, env.settings)
    if harmed := some_of(filter(protected.covers, files)):
        work = replace(work, reason="failed", problem=f"the protected {harmed} changed", output="")
    unchanged = not harmed if protected.lists else None
    receipt = receipt_of(options.check, not before.passed, work, unchanged)
    verdict = {"verified": work.passed, "base": commit, "changed_files": files, "receipt": receipt}
    return json.loads(dumps(verdict)), work.problem


def _changes_since(commit: str, root: Path, store: Store) -> Iterator[Change]:
    """Yield how the files that git sees differ from the commit's, with both versions stored."""
    options = "--raw", "-z", "--no-renames", "--no-abbrev", "--relative"
    listing = run_git(root, "diff", *options, commit, "--")
    if listing is None:
        raise UsageError(f"git could not compare {root} with {commit}.")
    words = split_names(listing)
    rows = {path: row[1:].split() for row, path in zip(words[::2], words[1::2], strict=True)}
    old = {path: (int(row[0], 8), row[2]) for path, row in rows.items() if int(row[0], 8)}
    old = {path: (mode, blob) for path, (mode, blob) in old.items() if mode != _SUBMODULE}
    contents = dict(zip(old, _blobs(root, [blob for _, blob in old.values()]), strict=True))
    new = split_names(query_git(root, "ls-files", "-z", "--others", "--exclude-standard"))
    for path in {*rows, *(each for each in new if not is_cache(each))}:
        before, after = ABSENT, read_state(str(root / path), store.put)
        if path in old:
            mode, key = old[path][0], store.put(contents[path])
            # git keeps only whether a file can be run.
            is_same = after.kind == "file" and not (after.mode ^ mode) & 0o100
            bits = after.mode if is_same else mode & 0o777
            before = State("link", key=key) if mode == _LINK else State("file", bits, key)
        if before != after and (change := Change(path, before, after)).digests:
            yield change


def _blobs(root: Path, names: list[str]) -> Iterator[bytes]:
    asked = "".join(f"{name}\n" for name in names).encode()
    answer = BytesIO(query_git(root, "cat-file", "--batch", stdin=asked) or b"")
    for name in names:
        *_, size = answer.readline().split() or [b""]
        if not size.isdigit():
            raise NotFoundError(f"git has no object {name}. A partial clone may have to fetch it.")
        yield answer.read(int(size) + 1)[:-1]
