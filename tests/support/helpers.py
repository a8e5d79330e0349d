"""Small things that many tests need."""

import os
import shutil
import subprocess
import time

import pytest

from tests.support.cli import TIMEOUT


def do_without(reason):
    """Skip for lack of something optional, except in CI, which has it all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    path = shutil.which(program)
    if path is None:
        do_without(f"{program} is not installed")
    return path


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = [require("git"), *identity, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
