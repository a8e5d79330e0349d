"""The real llama.cpp server, on a model with random weights."""

import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Notice, ignore
from kodik_cli.profile.locks import is_locked
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.local import server, store
from kodik_cli.providers.local.server import ServerFiles, ensure_server
from kodik_cli.providers.local.sources import TINY
from tests.support.cli import TIMEOUT
from tests.support.helpers import require, wait_until, write_files
from tests.support.hub import Hub, random_granite

pytestmark = pytest.mark.slow

host = pytest.importorskip("kodik_cli.providers.local.host", exc_type=ImportError)


@pytest.fixture
def files(profile):
    files = ServerFiles(profile)
    yield files
    if files.offer.exists() and is_locked(files.alive):
        os.kill(pid_of(files), signal.SIGKILL)


@pytest.fixture
def tiny(profile, cancel, monkeypatch):
    with Hub() as hub:
        hub.repositories[TINY.repository] = random_granite()
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        return store.pull("local/tiny", profile, cancel, ignore)


@pytest.fixture
def ensure(tiny, files, profile, cancel):
    def ensure(name="local/tiny", emit=ignore, **settings):
        return ensure_server(name, Settings(**settings), profile, cancel, emit)

    return ensure


def pid_of(files):
    return json.loads(files.offer.read_bytes())["pid"]


def complete(endpoint, **options):
    body = {"prompt": "hi", "max_tokens": 2, "ignore_eos": True}
    return httpx.post(
        f"{endpoint.base_url}/completions",
        json=body | options,
        headers={"Authorization": f"Bearer {endpoint.api_key}"},
        timeout=TIMEOUT,
    )


def test_runs_at_once_share_one_private_server(ensure, files, tiny, root, monkeypatch):
    trap = "raise SystemExit('imported from the workspace')"
    write_files(root, {"kodik_cli/__init__.py": trap, "xllamacpp.py": trap})
    monkeypatch.setenv("OPENAI_API_KEY", "provider-key")
    events = []
    with ThreadPoolExecutor(4) as pool:
        [endpoint] = set(pool.map(lambda _: ensure(emit=events.append), range(4)))
    assert events.count(Notice("Loading local/tiny.")) == 1
    assert "can only talk" in events[-1].text
    assert [path.name for path in tiny.parent.iterdir()] == ["tiny.gguf"]
    assert endpoint.base_url.startswith("http://127.0.0.1:")
    assert endpoint.window == 4096, "the model's own limit, which is below the default"
    assert complete(endpoint).json()["usage"]["completion_tokens"] == 2
    assert complete(endpoint._replace(api_key="guess")).status_code == 401
    assert files.offer.stat().st_mode & 0o777 == 0o600
    seen = subprocess.check_output([require("ps"), "eww", "-p", str(pid_of(files))], text=True)
    assert "KODIK_HOME" in seen and "provider-key" not in seen
    assert endpoint.api_key not in seen + files.log.read_text()


def test_a_killed_server_is_replaced(ensure, files):
    first = ensure()
    os.kill(pid_of(files), signal.SIGKILL)
    wait_until(lambda: not is_locked(files.alive))
    second = ensure(context_window=1024)
    assert (second.api_key != first.api_key, second.window) == (True, 1024)
    assert complete(second).is_success


def test_another_model_takes_over_once_requests_have_ended(ensure, tiny, root):
    other = shutil.copy(tiny, root / "other.gguf")
    first = ensure()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(complete, first, max_tokens=500)
        second = ensure(f"local/{other}")
    assert reply.result().json()["usage"]["completion_tokens"] == 500
    assert "other.gguf" in complete(second).json()["model"]


def test_an_idle_server_ends_itself(ensure, files, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.5)
    assert complete(ensure()).is_success
    wait_until(lambda: not is_locked(files.alive))
    assert not files.offer.exists()


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_busy_server_does_not_end(tmp_path, monkeypatch, is_withdrawn):
    monkeypatch.setattr(host, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(host, "_GRACE_SECONDS", 0.002)
    offer = tmp_path / "offer.json"
    if not is_withdrawn:
        offer.touch()
    work = [True] * 50
    host.serve_while_wanted(offer, 0, lambda: bool(work and work.pop()))
    assert not work and not offer.exists()


def test_a_request_in_progress_counts_as_busy(tiny):
    running = host.xllamacpp.Server(host.parameters_for({"file": str(tiny), "window": 4096}, "key"))
    assert not host.has_requests(running)
    request = {"prompt": "hi", "ignore_eos": True, "stream": True}
    seen = threading.Event()

    def stop_once_seen(piece):
        if host.has_requests(running):
            seen.set()
        return seen.is_set()

    running.handle_completions(request, stop_once_seen)
    assert seen.is_set()


def test_a_failure_to_load_quotes_the_log(ensure, files, root):
    write_files(root, {"page.gguf": "<html>Not a model at all</html>"})
    with pytest.raises(ProviderError, match="invalid magic") as failure:
        ensure("local/page.gguf")
    assert str(files.log) in str(failure.value)


def test_a_missing_system_library_is_named(ensure, root, monkeypatch):
    message = "libgomp.so.1: cannot open shared object file: No such file or directory"
    write_files(root, {"xllamacpp.py": f"raise ImportError({message!r})"})
    monkeypatch.setenv("PYTHONPATH", str(root))
    with pytest.raises(ProviderError, match="Install libgomp1"):
        ensure()


def test_cancelling_a_load_ends_the_server(tiny, files, profile):
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        ensure_server("local/tiny", Settings(), profile, cancel, lambda _: cancel.cancel("stop"))
    wait_until(lambda: not is_locked(files.alive))
    assert not files.offer.exists()
