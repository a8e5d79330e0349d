"""Any mix of edits, commands, outside changes, restores and undos, against plain copies.

The model knows nothing of journals or scans. It copies the whole tree around every action.
"""

import shutil
from contextlib import suppress
from itertools import count

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.cleanup import collect
from kodik_cli.runtime.restore import RefusedError
from kodik_cli.tree.store import Store
from tests.support.helpers import write_files
from tests.support.history import History, tree

PATHS = st.sampled_from(["a", "b", "a/x", "b/x", "b/x/y"])
ACTS = st.tuples(st.sampled_from(["write", "remove", "mkdir", "link", "chmod", "move"]), PATHS)
SCOPES = st.sampled_from([(True, True), (True, True), (True, False), (False, True)])


def differing(one, other):
    return {path for path in one | other if one.get(path) != other.get(path)}


class Moment:
    """Just before a message or a restore, and what has happened since."""

    def __init__(self, files, messages):
        self.files, self.messages = files, list(messages)
        # For each path that the session changed: how it found it, and how it left it.
        self.found, self.left = {}, {}
        self.by_others = set()

    def note(self, before, after, by_session):
        for path in differing(before, after):
            if by_session:
                if path not in self.found or self.found[path] == self.left[path]:
                    self.found[path] = before.get(path)
                self.left[path] = after.get(path)
            else:
                self.by_others.add(path)

    def check(self, before, result, forced):
        """`result` is the tree after going back here from `before`."""
        if not self.by_others:
            assert result == self.files and not forced
        ours = {path for path in self.found if self.found[path] != self.left[path]}
        for path in ours:
            is_needed_folder = any(other.startswith(path + "/") for other in result)
            assert result.get(path) == self.found[path] or is_needed_folder
            assert forced or before.get(path) in (self.left[path], result.get(path))
        for path in differing(before, result) - ours:
            assert any(is_related(path, other) for other in ours)
            assert forced or path not in before


class Machine(RuleBasedStateMachine):
    def __init__(self, history):
        super().__init__()
        self.history, self.root = history, history.root
        self.serial = count()
        self.moments = []
        # The moment before each message of the conversation, and the restores that can be undone.
        self.messages = []
        self.restores = []
        write_files(self.root, {"a": "start", "b/x": "start"})

    def act(self, verb, name):
        path = self.root / name
        content = b"%d\r\n\xff" % next(self.serial)
        if path.parent.resolve() != path.parent:
            return
        with suppress(NotADirectoryError, FileExistsError, FileNotFoundError):
            if verb == "chmod" and not path.is_symlink():
                path.chmod(path.stat().st_mode ^ 0o011)
            elif verb == "move" and not any(self.root.glob("moved")):
                path.rename(self.root / "moved")
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
                if verb == "write":
                    path.write_bytes(content)
                elif verb == "mkdir":
                    path.mkdir()
                elif verb == "link":
                    path.symlink_to(content[:-3].decode())

    def remember(self):
        self.moments.append(Moment(tree(self.root), self.messages))
        return self.moments[-1]

    def attribute(self, before, by_session, is_turn=False):
        after = tree(self.root)
        # Undoing a restore of files alone treats later turns as it does the user.
        apart = [moment for moment, (_, chat), *_ in self.restores if is_turn and not chat]
        for moment in self.moments:
            moment.note(before, after, by_session and moment not in apart)

    def go_back(self, moment, files, attempt):
        """Hold a restore or undo to the model. Returns the moment before it, and whether forced."""
        now, forced = self.remember(), False
        try:
            attempt(False)
        except RefusedError:
            assert tree(self.root) == now.files
            attempt(forced := True)
        (moment if files else now).check(now.files, tree(self.root), forced)
        self.attribute(now.files, by_session=True)
        return now, forced

    @rule(steps=st.lists(st.one_of(PATHS, st.lists(ACTS, min_size=1, max_size=3)), max_size=3))
    def turn(self, steps):
        moment = self.remember()
        self.messages.append(moment)
        with self.history.turn(str(id(moment))) as turn:
            for step in steps:
                before = tree(self.root)
                if isinstance(step, list):
                    with turn.recorder.observing():
                        for act in step:
                            self.act(*act)
                elif not (self.root / step).is_dir():
                    with turn.recorder.editing([self.root / step]):
                        self.act("write", step)
                self.attribute(before, by_session=True, is_turn=True)

    @rule(act=ACTS)
    def outside_change(self, act):
        before = tree(self.root)
        self.act(*act)
        self.attribute(before, by_session=False)

    @precondition(lambda self: self.messages)
    @rule(index=st.integers(0, 5), scope=SCOPES)
    def restore(self, index, scope):
        index %= len(self.messages)
        (files, chat), moment = scope, self.messages[index]

        def attempt(force):
            self.history.restore(index + 1, files=files, chat=chat, force=force)

        before, _ = self.go_back(moment, files, attempt)
        if chat:
            self.messages = list(moment.messages)
        if chat or tree(self.root) != before.files:
            self.restores.append((before, scope, list(self.messages), False))
        self.check_conversation()

    @precondition(lambda self: self.restores)
    @rule()
    def undo(self):
        moment, (files, chat), messages_after, was_undo = self.restores.pop()
        later_turns = self.messages != messages_after
        before, forced = self.go_back(moment, files, lambda force: self.history.undo(force=force))
        if chat:
            self.messages = list(moment.messages)
        if forced or was_undo or (chat and later_turns):
            self.restores.append((before, (files, chat), list(self.messages), True))
        self.check_conversation()

    @rule()
    def gc(self):
        store = Store(self.history.profile)
        collect(self.history.database, store, CancelToken())
        store.close()

    def check_conversation(self):
        assert self.history.messages == [str(id(moment)) for moment in self.messages]


def is_related(path, other):
    return path == other or path.startswith(other + "/") or other.startswith(path + "/")


def test_no_sequence_loses_a_byte(database, profile, root):
    database.query("PRAGMA synchronous=OFF")
    roots = (root / str(number) for number in count())

    def start():
        database.query("DELETE FROM sessions")
        shutil.rmtree(profile.root / "checkpoints", ignore_errors=True)
        return Machine(History(database, profile, next(roots)))

    run_state_machine_as_test(
        start,
        settings=settings(
            max_examples=40,
            stateful_step_count=25,
            phases=[Phase.generate],
            report_multiple_bugs=False,
        ),
    )
