import json
import shlex

import pytest


class Hooks:
    """Writes a file of hooks, and reads back what its spies were given."""

    def __init__(self, path, log):
        self.path, self.log = path, log
        self.spy = f"cat >> {shlex.quote(str(log))}"
        self._events = {}

    def add(self, event, command=None, matcher="", **fields):
        handler = {"type": "command", "command": command or self.spy, **fields}
        self._events.setdefault(event, []).append({"matcher": matcher, "hooks": [handler]})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps({"hooks": self._events}))

    def says(self, event, matcher="", **specific):
        printed = json.dumps({"hookSpecificOutput": {"hookEventName": event, **specific}})
        self.add(event, f"echo {shlex.quote(printed)}", matcher)

    def seen(self, *keys):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        given = list(map(json.loads, lines))
        return [tuple(map(each.get, keys)) for each in given] if keys else given


@pytest.fixture
def hooks(profile, home):
    return Hooks(profile.root / "hooks.json", home / "seen.jsonl")


@pytest.fixture
def project_hooks(root):
    return Hooks(root / ".claude/settings.json", root / "seen.jsonl")
