from contextlib import closing

import pytest

from kodik_cli.isolation.copier import Starter
from tests.support.helpers import do_without
from tests.support.jobs import choose_backend


@pytest.fixture
def mounted(profile, root):
    with closing(Starter(profile, root)) as starter:
        if starter.method != "overlay":
            do_without("needs overlays, and a sandbox inside one")


@pytest.fixture(params=["bubblewrap", "landlock", "none"])
def backend(request, monkeypatch):
    choose_backend(monkeypatch, request.param)
    return request.param


@pytest.fixture(params=["overlay", "read-only", "landlock", "srt", "none"])
def method(request, monkeypatch):
    """Each way in which a copy is used: mounted in two ways, or elsewhere under each back end."""
    if request.param in ("overlay", "read-only"):
        request.getfixturevalue("mounted")
        monkeypatch.setattr(Starter, "method", request.param)
    else:
        choose_backend(monkeypatch, request.param)
    return request.param


@pytest.fixture
def elsewhere(monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "none")
