"""Checking work on clean copies of the workspace."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from kodik_cli.cancel import CancelToken
from kodik_cli.events import Emit
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.link import Order, Seed
from kodik_cli.options import TurnOptions
from kodik_cli.proof.bench import Earlier
from kodik_cli.proof.judge import Judge, KeptResult
from kodik_cli.proof.results import CheckResult
from kodik_cli.tree.merge import rebased
from kodik_cli.tree.state import Change
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

# The options that an earlier turn's result must share in order to count.
_CONDITIONS = ("check", "proof.reports", "permissions", "isolation.setup")


class CopyBench(NamedTuple):
    copier: Copier
    options: TurnOptions
    base: Base
    store: Store
    cancel: CancelToken
    emit: Emit
    changes: Sequence[Change] = ()
    # Whether the base has the changes already.
    has_changes: bool = False

    def new_judge(self, earlier: Earlier | None = None) -> Judge:
        assert self.options.check
        workspace = Workspace(self.copier.root)
        return Judge(self.options.check, self.options.proof, workspace, earlier=earlier)

    def check_before(self, judge: Judge) -> CheckResult:
        """Run the check on the base, unless an earlier turn has."""
        conditions = map(self.options.get, _CONDITIONS)
        kept = KeptResult(self.copier.profile, self.base.snapshot, *conditions)
        if judge.check_before(self, kept) is judge.last_run(()):
            kept.save(judge.before)
        assert judge.before
        return judge.before

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        copier = self.copier
        way = rebased(changes, self.changes, self.store) if self.has_changes else list(changes)
        seed = Seed(way, self.store.directory) if way else None
        options = self.options.with_values({"proof.timeout": seconds})
        with copier.worker("check", self.base, self.cancel) as (copy, child):
            copier.name_limits(copy, options)
            tmp = copy.folder / "tmp"
            order = Order(copier.profile, copier.session_id, copy, options, seed, label, tmp)
            return cast(CheckResult, child.run(order, None, self.cancel, self.emit))
