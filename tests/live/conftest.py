"""The real embedded models. KODIK_TEST_MODELS names a folder that keeps them between runs."""

import os
from pathlib import Path

import pytest

from kodik_cli.profile.locks import is_locked
from kodik_cli.providers.local.server import ServerFiles
from tests.support.cli import Run
from tests.support.helpers import wait_until

# Read now, since each test starts with a cleared environment.
_KEPT_MODELS = os.environ.get("KODIK_TEST_MODELS")
_TIMEOUT_SECONDS = 900


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    if not _KEPT_MODELS:
        return tmp_path_factory.mktemp("models")
    folder = Path(_KEPT_MODELS).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture
def run(kodik, profile, models):
    """The installed command, with the time that a download and a busy CPU need."""
    profile.models.symlink_to(models)

    def run(*arguments, **options):
        process = kodik.start(*arguments, **options)
        out, err = process.communicate(timeout=_TIMEOUT_SECONDS)
        return Run(process.returncode, out.decode(), err.decode())

    yield run
    kodik.end_processes()
    server = ServerFiles(profile)
    # A server ends once its offer is withdrawn.
    wait_until(lambda: server.offer.unlink(missing_ok=True) or not is_locked(server.alive))
