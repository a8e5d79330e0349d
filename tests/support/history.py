"""A session whose turns are played by the test, with the real recorder and restorer."""

import os
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.recorder import Recorder
from kodik_cli.runtime.restore import Restorer, list_checkpoints
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.records import Outcome, Prompt
from kodik_cli.sessions.store import create_session, get_session, new_id
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files


def tree(root):
    """Every path beneath `root` but `.git`, with its mode and its bytes or target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            content = path.read_bytes() if stat.S_ISREG(mode) else content
            found[str(path.relative_to(root))] = (mode, content)
    return found


class Turn:
    def __init__(self, history, message):
        self.root = history.root
        self.id = new_id()
        self.busy = False
        self.cancel = CancelToken()
        self.log = SessionLog(history.database, history.id)
        self.log.append(self.id, Prompt(message, message, str(self.root)))
        self.recorder = Recorder(
            history.database,
            history.profile,
            Workspace(self.root),
            history.id,
            self.id,
            busy=lambda: self.busy,
            granted=lambda: history.granted,
            protection=history.protection,
            cancel=self.cancel,
            emit=history.events.append,
        )

    def edit(self, files):
        with self.recorder.editing([self.root / name for name in files]):
            write_files(self.root, files)

    def run(self, command, *, confined=True):
        with self.recorder.observing(confined=confined):
            subprocess.run(command, shell=True, cwd=self.root, check=True)

    def finish(self):
        self.busy = False
        self.recorder.finish()
        self.log.append(
            self.id, Outcome({"status": "done", "changed_files": self.recorder.changed_files()})
        )


class History:
    def __init__(self, database, profile, root, session_id=None):
        self.database, self.profile, self.root = database, profile, root
        self.id = session_id or new_id()
        self.events = []
        self.protection, self.granted = None, []
        if session_id is None:
            create_session(database, self.id, root, "history", "code")
        session = get_session(database, self.id)
        self.restorer = Restorer(database, profile, session, CancelToken(), self.events.append)

    @property
    def messages(self):
        checkpoints = list_checkpoints(read_records(self.database, self.id))
        return [checkpoint.prompt.typed for checkpoint in checkpoints]

    @contextmanager
    def turn(self, message="go on"):
        turn = Turn(self, message)
        try:
            yield turn
        finally:
            turn.finish()

    def edit(self, files, message="edit"):
        with self.turn(message) as turn:
            turn.edit(files)
        return turn.recorder

    def run(self, command):
        with self.turn(command) as turn:
            turn.run(command)
        return turn.recorder

    def restore(self, number, **options):
        return self.restorer.restore(self.restorer.find(str(number)), **options)

    def undo(self, **options):
        return self.restorer.undo(**options)

    def diff(self, number):
        return self.restorer.diff(self.restorer.find(str(number)))[1]

    def conflicts(self, number):
        plan = self.restorer.preview(self.restorer.find(str(number))).plan
        return {os.path.relpath(path, self.root): why for path, why in plan.conflicts.items()}
