"""Finding or starting a profile's one llama.cpp server.

Three files do the coordinating. The server holds `alive.lock` for as long as it lives. It offers
its address and key in `offer.json`, which clients touch on each use. When that file is deleted, by
a client that needs another model or by the idle server itself, the server finishes its requests
and ends. Clients take turns at all this under `turn.lock`.
"""

import json
import os
import subprocess
import threading
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Notice
from kodik_cli.processes.programs import start_python
from kodik_cli.profile.locks import locked, try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.keys import secret_variables
from kodik_cli.providers.local.sources import CHAT, DEFAULT, TINY, parse_name
from kodik_cli.providers.local.store import DEFAULT_WINDOW, pull
from kodik_cli.text import one_line

IDLE_SECONDS = 300.0
_POLL_SECONDS = 0.05
_QUOTED_LOG_LINES = 4
# Granite's makers advise greedy decoding. The caps end a reply that goes round in circles.
_SAMPLING: dict[object, dict[str, int]] = {
    DEFAULT: {"temperature": 0, "reply_tokens": 4096},
    TINY: {"temperature": 0, "reply_tokens": 768},
}


class LocalEndpoint(NamedTuple):
    base_url: str
    api_key: str
    window: int


class ServerFiles:
    def __init__(self, profile: Profile) -> None:
        self.folder = profile.root / "local-server"
        self.turn = self.folder / "turn.lock"
        self.alive = self.folder / "alive.lock"
        self.offer = self.folder / "offer.json"
        self.log = self.folder / "server.log"


def ensure_server(
    name: str, settings: Settings, profile: Profile, cancel: CancelToken, emit: Emit
) -> LocalEndpoint:
    """An endpoint that serves the model. Call it before each request, and send that at once."""
    file, source = pull(name, profile, cancel, emit, kind=CHAT), parse_name(name)
    # All that shapes a server. One that runs is reused only for an equal order.
    order = {
        "file": str(file),
        "modified": file.stat().st_mtime_ns,
        "window": settings.context_window or DEFAULT_WINDOW,
        "idle_seconds": IDLE_SECONDS,
        **_SAMPLING.get(source, {}),
    }
    files = ServerFiles(profile)
    profile.create()
    with locked(files.turn, cancel):
        while (alive := try_lock(files.alive)) is None:
            offer = _take_offer(files)
            if offer and offer["order"] == order:
                return _endpoint(offer)
            if offer:
                emit(Notice("Waiting for the embedded model that is loaded now to finish."))
                files.offer.unlink(missing_ok=True)
            cancel.sleep(_POLL_SECONDS)
        try:
            emit(Notice(f"Loading {name}."))
            process = _spawn(order, files, alive, settings)
        finally:
            os.close(alive)
        with cancel.on_cancel(process.kill):
            while not (offer := _take_offer(files)):
                if process.returncode is not None:
                    cancel.check()
                    raise ProviderError(_load_failure(name, process.returncode, files.log))
                cancel.sleep(_POLL_SECONDS)
    if not offer["takes_tools"]:
        emit(Notice(f"{name} has no chat template for tools, so it can only talk.", "warning"))
    return _endpoint(offer)


def _take_offer(files: ServerFiles) -> Any:
    try:
        os.utime(files.offer)
        return json.loads(files.offer.read_bytes())
    except FileNotFoundError:
        return None


def _endpoint(offer: dict[str, Any]) -> LocalEndpoint:
    return LocalEndpoint(f"{offer['address']}/v1", offer["key"], offer["window"])


def _spawn(
    order: dict[str, Any], files: ServerFiles, alive: int, settings: Settings
) -> subprocess.Popen[bytes]:
    files.offer.unlink(missing_ok=True)
    hidden = secret_variables(settings) | {"HF_TOKEN"}
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    process = start_python(
        "kodik_cli.providers.local.host",
        str(files.offer),
        json.dumps(order),
        log=files.log,
        # Threads that spin while they wait are several times slower on a busy machine.
        environment={"OMP_WAIT_POLICY": "PASSIVE"} | inherited,
        cwd=files.folder,
        pass_fds=[alive],
    )
    # A long chat outlives many servers, and must not collect their zombies.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _load_failure(name: str, exit_code: int, log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    if lines and lines[-1].startswith("ImportError: libgomp"):
        return f"{name} needs the system's OpenMP library. Install libgomp1 (on Fedora, libgomp)."
    # llama.cpp marks errors with an E, and names the cause in the first of them.
    errors = [line.partition(" E ")[2] for line in lines if " E " in line]
    quoted = errors[:_QUOTED_LOG_LINES] or lines[-_QUOTED_LOG_LINES:]
    killed = f" (signal {-exit_code}; is there enough memory?)" if exit_code < 0 else ""
    quotation = "".join(f"\n  {one_line(line, 200)}" for line in quoted)
    return f"{name} failed to load{killed}. From {log}:{quotation}"
