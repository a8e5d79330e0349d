"""Committing an attempt that has passed. Each step is recorded first, so a kill repeats none."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.attempts import Attempt, Attempts
from kodik_cli.isolation.commits import Commit, Repository
from kodik_cli.isolation.link import Seed
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.text import one_line, some_of
from kodik_cli.tree.merge import merge_texts
from kodik_cli.tree.state import Change
from kodik_cli.tree.store import Store

_SUBJECT_WIDTH = 72


def commit_message(task: str, receipt: str, session_id: str) -> str:
    subject = one_line(task.strip().partition("\n")[0], _SUBJECT_WIDTH) or "Change by kodik"
    whole = "" if subject == task.strip() else task.strip()
    return (
        "\n\n".join(filter(None, (subject, whole, receipt, f"Kodik-Session: {session_id}"))) + "\n"
    )


def combined_work(handle: SessionHandle, root: Path, sessions: Sequence[str]) -> Seed:
    """Return the changes that these sessions have handed over without applying them, as one."""
    changes: dict[str, Change] = {}
    commits, folder = [], handle.directory / "needs.store"
    with closing(Store(handle.profile, folder)) as store:
        for session_id in sessions:
            found = Attempts(handle.profile, session_id, root).all()
            if not (attempt := next((each for each in found if each.facts.is_handed_over), None)):
                raise NotFoundError(f"It needs the work of session {session_id}, which is gone.")
            commits.append(attempt.facts.commit)
            with attempt.open_store() as source:
                for change in attempt.changes():
                    store.take_both(change, source)
                    store.commit()
                    changes[change.path] = _joined(changes.get(change.path, change), change, store)
        store.commit()
    return Seed(sorted(changes.values()), folder, tuple(filter(None, commits)))


def _joined(one: Change, other: Change, store: Store) -> Change:
    states = one.before, one.after, other.after
    if one.after == other.after:
        return one
    if all(state.kind == "file" for state in states):
        text, is_clean = merge_texts(*(store.get(state.key, one.path) for state in states))
        if is_clean:
            return one._replace(after=one.after._replace(key=store.put(text)))
    raise ConflictError(f"The tasks that it needs clash in {one.path}.")


def commit_to_branch(attempt: Attempt, root: Path, emit: Emit) -> None:
    """Put the commit on top of the one that was checked out when the attempt began."""
    facts, repository = attempt.facts, Repository(root)
    name = facts.options.isolation.branch
    assert name
    if not (facts.commit and repository.holds(f"refs/heads/{name}", facts.commit)):
        repository.require_ready([name])
        _make(attempt, repository, facts.head, emit)
        if commit := attempt.facts.commit:
            repository.create_branch(name, commit)
    attempt.update(committed=True)


@contextmanager
def committing(attempt: Attempt, root: Path, emit: Emit) -> Iterator[None]:
    """Commit once the block has applied the attempt. If that cannot be, raise before the block."""
    facts, repository = attempt.facts, Repository(root)
    if facts.commit and repository.holds("HEAD", facts.commit):
        yield
    else:
        repository.require_ready([])
        commit = _make(attempt, repository, repository.head(), emit)
        yield
        if made := attempt.facts.commit:
            commit.put_on_head(made)
    attempt.update(committed=True)


def _make(attempt: Attempt, repository: Repository, parent: str, emit: Emit) -> Commit:
    facts = attempt.facts
    changes = [change for change in attempt.changes() if change.path not in facts.ignored]
    with attempt.open_store() as store:
        commit = Commit(repository, changes, store, parent)
    if not facts.options.isolation.branch:
        commit.staged()
    if names := some_of(p for p in facts.changed_files if p in (*facts.ignored, *commit.withheld)):
        emit(Notice(f"The commit leaves out the ignored, secret or denied {names}.", "warning"))
    start, _, trailer = facts.message.rpartition("\n\n")
    if facts.verified and not commit.is_all_there_is():
        start += "\nThe check also saw uncommitted work, which is not in this commit."
    made = "" if commit.is_empty else commit.store(f"{start}\n\n{trailer}", facts.builds_on)
    attempt.update(commit=made)
    return commit
