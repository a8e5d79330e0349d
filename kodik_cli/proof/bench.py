"""Where a piece of work is checked."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from kodik_cli.profile.paths import Profile
from kodik_cli.proof.results import CheckResult
from kodik_cli.tree.merge import rebased
from kodik_cli.tree.state import Change
from kodik_cli.tree.store import Store


class Bench(Protocol):
    """The workspace itself, or clean copies of it."""

    # The work. Its paths start at the root, and the store has both versions of each file.
    @property
    def changes(self) -> Sequence[Change]: ...

    @property
    def store(self) -> Store: ...

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        """Run the check on the tree as it was before the work, with just these changes."""


class Earlier(NamedTuple):
    """Work that a bench's tree has from the start. The profile's store has both versions."""

    changes: Sequence[Change]
    profile: Profile

    def followed_by(self, later: Sequence[Change]) -> list[Change]:
        whole = {each.path: each for each in self.changes}
        for each in later:
            whole[each.path] = each._replace(before=whole.get(each.path, each).before)
        return sorted(each for each in whole.values() if each.before != each.after)

    def under(self, bench: Bench) -> Bench:
        """Return a bench whose work begins with this."""
        with closing(Store(self.profile)) as kept:
            for change in self.changes:
                bench.store.take_both(change, kept)
        bench.store.commit()
        return _Continued(bench, self.changes, self.followed_by(bench.changes), bench.store)


class _Continued(NamedTuple):
    bench: Bench
    earlier: Sequence[Change]
    changes: Sequence[Change]
    store: Store

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        return self.bench.run(rebased(changes, self.earlier, self.store), label, seconds)
