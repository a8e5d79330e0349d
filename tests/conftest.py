"""Every test gets a scratch home, profile and workspace, and none of the user's settings."""

import os
import shutil
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from kodik_cli.cancel import CancelToken
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.root import Workspace
from tests.support.cli import Kodik
from tests.support.model_server import ModelServer
from tests.support.sessions import in_process

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_KEPT_VARIABLES = ("PATH", "CI", "LANG", "TMPDIR")
# Live tests download a model, so they need the way to the hub.
_DOWNLOAD_VARIABLES = ("HF_", "SSL_CERT_", "HTTPS_PROXY", "https_proxy")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, request):
    home = tmp_path_factory.mktemp("home").resolve()
    kept_prefixes = _DOWNLOAD_VARIABLES if request.node.get_closest_marker("live") else ()
    for name in list(os.environ):
        if name not in _KEPT_VARIABLES and not name.startswith(("PYTEST_", *kept_prefixes)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KODIK_HOME", str(home / "profile"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    yield home
    # Each profile holds megabytes in reserve against a full disk.
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty workspace, which is also the current directory."""
    root = tmp_path.resolve() / "project"
    (root / ".kodik").mkdir(parents=True)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def workspace(root):
    return Workspace(root)


@pytest.fixture
def profile(home):
    profile = Profile.locate()
    profile.create()
    return profile


@pytest.fixture
def database(profile):
    database = Database.open(profile)
    yield database
    database.close()


@pytest.fixture
def cancel():
    return CancelToken()


@pytest.fixture
def server(home, monkeypatch):
    """A scripted model that kodik is set to use, and that must find no fault with a request."""
    with ModelServer() as server:
        for name, value in server.env().items():
            monkeypatch.setenv(name, value)
        yield server
    assert not server.rejected


@pytest.fixture
def cli(root, capsys, monkeypatch):
    """The same command inside the test's process, which is ten times quicker."""
    with open(os.devnull) as nothing:
        monkeypatch.setattr("sys.stdin", nothing)
        yield partial(in_process, capsys)


@pytest.fixture
def kodik(root):
    """The installed command, run in the workspace."""
    kodik = Kodik(root)
    yield kodik
    kodik.end_processes()
