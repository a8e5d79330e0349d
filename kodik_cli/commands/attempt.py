import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import SessionOption, argument, option, refuse_clashes
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import CheckOptions
from kodik_cli.commands.verify import show_check
from kodik_cli.errors import ConflictError
from kodik_cli.isolation.attempts import Attempts
from kodik_cli.profile.disk import size_on_disk
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.store import Session
from kodik_cli.text import byte_size, counted, one_line, some_of
from kodik_cli.tree.patch import patch_of
from kodik_cli.ui.turn_ui import cancel_on_signals
from kodik_cli.workspace.root import Workspace

verbs = Verbs()

Number = Annotated[str, argument("ATTEMPT", "An attempt's number, or last.")]


@verbs.add("list", "kodik attempt list")
def list_(invocation: Invocation, session_id: SessionOption = None) -> None:
    """Show a session's attempts, with their changes and disk space."""
    session, entries, rows = invocation.session(session_id), [], []
    for attempt in _attempts(invocation, session).all():
        # This seals what a kill has left.
        with suppress(ConflictError), attempt.held(invocation.cancel, timeout=0):
            pass
        facts, size, state = attempt.facts, size_on_disk(attempt.folder), attempt.state()
        more = {"checkpoint": facts.turn, "state": state, "bytes": size}
        entries.append(vars(attempt.describe()) | more)
        status = "verified" if facts.verified else facts.status
        files = one_line(" ".join(facts.changed_files), 60)
        rows.append((attempt.number, facts.model, status, state, byte_size(size), files))
    invocation.output.table(entries, ("number", "model", "status", "state", "size", "files"), rows)


@verbs.add("diff", "kodik attempt diff 1", "kodik attempt diff 1 | git -C ../other apply")
def diff(invocation: Invocation, number: Number, session_id: SessionOption = None) -> None:
    """Print an attempt's changes as a patch that `git apply` takes."""
    session, output = invocation.session(session_id), invocation.output
    with _attempts(invocation, session).find(number).held(invocation.cancel) as attempt:
        facts = attempt.facts
        # Another clone has none of the ignored files.
        changes = [change for change in attempt.changes() if change.path not in facts.ignored]
        with attempt.open_store() as store:
            patch, private = patch_of(changes, Workspace(session.workspace), store)
    withheld = [path for path in facts.changed_files if path in (*facts.ignored, *private)]
    data = {**vars(attempt.describe()), "withheld": withheld, "patch": os.fsdecode(patch)}
    output.patch(data, patch)
    if withheld:
        output.warn(f"The patch leaves out the ignored, secret or denied {some_of(withheld)}.")


@verbs.add("apply", "kodik attempt apply 2", "kodik attempt apply last --no-check")
def apply(
    invocation: Invocation,
    number: Number,
    session_id: SessionOption = None,
    no_check: Annotated[bool, option("--no-check", "Do not run the check again.")] = False,
    *,
    checking: CheckOptions,
) -> None:
    """Merge an attempt into the workspace, all or none, as one checkpoint.

    If the attempt passed its check and the workspace has changed since, the check runs on the
    merged result first. A clash is exit 6 and a failed check is exit 8, with nothing changed.
    With --check or one of its options, the attempt is judged anew, whatever it has passed.
    """
    from kodik_cli.isolation.applying import apply_by_hand

    session, output, cancel = invocation.session(session_id), invocation.output, invocation.cancel
    attempt = _attempts(invocation, session).find(number)
    handle = SessionHandle.of(invocation.profile, invocation.database, session)

    anew, emit = None, partial(show_check, output)
    if checking != CheckOptions():
        check = checking.command() or attempt.facts.options.check
        refuse_clashes(
            {
                "--no-check goes with no option of a check.": no_check,
                "The attempt has no check, so give one with --check.": not check,
            }
        )
        anew = replace(attempt.facts.options, check=check, proof=checking.proof())
    with cancel_on_signals(cancel):
        result = apply_by_hand(
            handle, session.workspace, attempt, cancel, emit, checks=not no_check, anew=anew
        )
    files = result.changed_files
    data = {**vars(attempt.describe()), "checkpoint": result.checkpoint, "changed_files": files}
    data["left_behind"] = attempt.facts.left_behind
    output.result(data, "\n".join(files))
    output.note(
        f"Changed {counted(len(files), 'file')}. To take it back: "
        f"kodik checkpoint restore {result.checkpoint} -s {session.id}"
    )


@verbs.add("drop", "kodik attempt drop 1", "kodik attempt drop 1 2 3")
def drop(
    invocation: Invocation,
    numbers: Annotated[list[str], argument("ATTEMPT", "Numbers, or last.")],
    session_id: SessionOption = None,
) -> None:
    """Remove attempts for good. What was applied stays in the workspace."""
    attempts = _attempts(invocation, invocation.session(session_id))
    found = {each.number: each for each in map(attempts.find, numbers)}
    for attempt in found.values():
        with attempt.held(invocation.cancel, seals=False):
            attempt.drop()
    invocation.output.result({"dropped": list(found)})


def _attempts(invocation: Invocation, session: Session) -> Attempts:
    return Attempts(invocation.profile, session.id, session.workspace)
