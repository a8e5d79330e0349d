import pytest

from kodik_cli.attempts.copies import choose_method
from kodik_cli.sandbox.choice import detect_backend


@pytest.fixture
def mounted(tmp_path):
    if choose_method(tmp_path / "probe") != "overlay":
        pytest.skip("needs bubblewrap 0.11, and a sandbox inside it")


@pytest.fixture(params=["bubblewrap", "landlock", "none"])
def backend(request, monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", request.param)
    if request.param != "none" and detect_backend() is None:
        pytest.skip(f"{request.param} does not work here")
    return request.param


@pytest.fixture
def elsewhere(monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "none")
