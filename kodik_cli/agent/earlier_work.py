"""The work that a session's last turns have left in the workspace without passing their check."""

from collections.abc import Iterator
from contextlib import closing

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.checkpoints.journal import by_path, recorded_turns
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.errors import UsageError
from kodik_cli.proof.bench import Earlier
from kodik_cli.sessions.records import Outcome, Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.tree.snapshot import is_memory
from kodik_cli.tree.state import Change, display, git_folder_of, read_state
from kodik_cli.tree.store import Store


def earlier_work(turn: PreparedTurn, log: TurnLog) -> Earlier | None:
    """Return it, so that it is judged with this turn's, and not taken for the starting point."""
    if not (turns := dict(_unverified_turns(log))):
        return None
    env, batches = turn.env, recorded_turns(log.session.database, log.session.session_id)
    weakened = {each for each in turns if turns[each] in ("tests_changed", "tests_missing")}
    if weakened - batches.keys() and not turn.options.proof.allows_test_changes:
        raise UsageError(
            "An earlier turn was refused for what it did to the tests, and no checkpoint has them "
            "as they were. Put them back and start a new session, or pass --allow-test-changes."
        )
    protected = Protected.of(turn.options.permissions.protect, env.settings)
    journal = (c for each in reversed(turns) if each in batches for c in batches[each].changes())
    changes = []
    with closing(Store(env.profile)) as store:
        for file, (first, *_) in by_path(journal).items():
            path, old = display(file, env.workspace.root), first.before
            if first.role or path == file or git_folder_of(file) or is_memory(path):
                continue
            if old.known and not (old.has_content and store.lacking([old.key])):
                now = read_state(file, store.put)
                if now.known and now != old and not protected.covers(path):
                    changes.append(Change(path, old, now))
        store.commit()
    return Earlier(sorted(changes), env.profile) if changes else None


def _unverified_turns(log: TurnLog) -> Iterator[tuple[str, str | None]]:
    """Yield those since the last one that passed or had no check, newest first, with the reason."""
    results = {}
    for record in reversed(log.records):
        match record.body:
            case Outcome(result):
                results[record.turn] = result
            case Prompt(limits=limits, steers=False) if record.turn != log.turn:
                if record.origin == "imported":
                    return
                # A killed turn has no receipt, and one that only talks passes the check on.
                result = results.get(record.turn, {})
                receipt = result.get("receipt") or {}
                has_check = receipt.get("check") or (limits or {}).get("check")
                if result.get("verified") or not has_check:
                    return
                yield record.turn, receipt.get("reason")
