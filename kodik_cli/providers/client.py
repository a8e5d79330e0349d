"""Requests to one endpoint, with its key: retried when that may help, explained when not."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import TooDeepError, load_json
from kodik_cli.errors import AccountError, OutageError, ProviderError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.processes.programs import run
from kodik_cli.providers import http
from kodik_cli.providers.endpoints import Endpoint
from kodik_cli.providers.keys import masker, printed_keys
from kodik_cli.providers.refusals import Refusal, backoff
from kodik_cli.providers.wire.base import Json, ReplyReader, encode
from kodik_cli.text import did_you_mean, one_line

T = TypeVar("T")

_RETRIES = 5
# A server that is down, or silent for minutes, is seldom cured by asking again and again.
_RETRIES_WITHOUT_ANSWER = 1
# Overload passes, and a long task should outlast it. The waits of this many come to five minutes.
_RETRIES_WHEN_BUSY = 17
_LONGEST_WAIT = 300
_NOTES_BETA = "thinking-display-updates-2026-08-18"
# Keep-alives show that the server is there, not that the model is: they buy only so much time.
_KEEP_ALIVE_FACTOR = 3
LOOKUP_SECONDS = 10
_ERROR_BYTES = 64 * 1024
_LARGEST_BODY = 256 * 1024 * 1024
# Long enough to type a passphrase.
_KEY_SECONDS = 120

# A command runs once in a process, and again once its key is refused.
_command_keys: dict[str, str] = {}
_lock = threading.Lock()


class Client:
    def __init__(self, endpoint: Endpoint, model: str = "", name: str = "") -> None:
        self.endpoint, self.model = endpoint, model
        # As `-m` takes it.
        self.name = name or endpoint.qualify(model)

    def fetch(
        self,
        path: str,
        cancel: CancelToken,
        body: Json | None = None,
        timeout: float = LOOKUP_SECONDS,
    ) -> Any:
        """Make one attempt at a JSON document."""
        content = None if body is None else encode(body)
        with self._open(path, content, cancel, timeout) as (_, chunks):
            data = b"".join(_watched(chunks, timeout))
        try:
            document = load_json(data)
        except TooDeepError as error:
            raise Refusal(str(error), 200) from None
        except ValueError:
            raise Refusal.of_response(data, 200, {}) from None
        if isinstance(document, dict) and document.get("error"):
            raise Refusal(document)
        return document

    def stream(
        self, path: str, content: bytes, reader: ReplyReader, cancel: CancelToken, timeout: float
    ) -> None:
        """Make one attempt at a whole reply."""
        beta = _NOTES_BETA if reader.has_notes else None
        with self._open(path, content, cancel, timeout, beta) as (connection, chunks):
            for chunk in _watched(chunks, timeout, lambda: reader.progress):
                reader.feed(chunk)
                if reader.ended:
                    connection.finish(chunks)
                    break
        reader.end()
        if reader.stop is None and reader.stray and not reader.has_events:
            raise Refusal.of_response(reader.stray, 200, {})
        if reader.stop is None:
            raise http.NetworkError("the stream ended before the reply did")

    def list_models(self, cancel: CancelToken, timeout: float = LOOKUP_SECONDS) -> list[Json]:
        """Return the catalogue's entries, each with an `id`."""
        path = "models"
        if self.endpoint.api == "messages" and "?" not in self.endpoint.base_url:
            path += "?limit=1000"
        document = self.fetch(path, cancel, timeout=timeout)
        entries = document.get("data") if isinstance(document, dict) else document
        return [
            # Gemini lists as "models/NAME" what it is asked for as "NAME".
            entry | {"id": re.sub("^models/(?=gem)", "", entry["id"])}
            for entry in (entries if isinstance(entries, list) else ())
            if isinstance(entry, dict) and isinstance(entry.get("id"), str)
        ]

    def retrying(self, attempt: Callable[[], T], cancel: CancelToken, emit: Emit) -> T:
        """Retry what may pass, and raise the last `Refusal` or `NetworkError` as it came."""
        retries_made, waited = 0, 0.0
        stale_key = self.endpoint.key_command
        while True:
            try:
                return attempt()
            except (Refusal, http.NetworkError) as failure:
                if stale_key and isinstance(failure, Refusal) and failure.status in (401, 403):
                    # Such keys often last an hour.
                    _command_keys.pop(stale_key, None)
                    stale_key = None
                    continue
                wait = _wait_before_retry(failure, retries_made)
                if wait is None or waited + wait > _LONGEST_WAIT:
                    raise
                emit(Notice(f"{self.cause(failure)} Retrying in {wait:.1f} s.", "retry"))
            cancel.sleep(wait)
            retries_made, waited = retries_made + 1, waited + wait

    def explained(self, failure: ProviderError, cancel: CancelToken) -> ProviderError:
        """Return an error that says what went wrong and what to do, with no key in it."""
        return _kind_of(failure)(f"{self.cause(failure)}\n{self._hint(failure, cancel)}".strip())

    @contextmanager
    def explaining(self, cancel: CancelToken) -> Iterator[None]:
        try:
            yield
        except ProviderError as failure:
            raise self.explained(failure, cancel) from None

    @contextmanager
    def _open(
        self,
        path: str,
        content: bytes | None,
        cancel: CancelToken,
        timeout: float,
        beta: str | None = None,
    ) -> Iterator[tuple[http.Connection, Iterator[bytes]]]:
        if command := self.endpoint.key_command:
            with _lock:
                key = _command_keys.get(command) or _key_from(command, self.endpoint, cancel)
            self.endpoint = replace(self.endpoint, key=key)
        elif entry := self.endpoint.key_entry:
            from kodik_cli.providers.system_keyring import load

            self.endpoint = replace(self.endpoint, key=cancel.wait_for(lambda: load(entry)))
        endpoint = self.endpoint
        request = http.make_request(endpoint.url(path), endpoint.headers(self.model, beta), content)
        with (
            http.connection_to(request.url) as connection,
            connection.send(request, cancel, timeout) as response,
        ):
            if not response.is_success:
                body = b""
                for chunk in _watched(response.iter_bytes(), timeout):
                    if len(body := body + chunk) >= _ERROR_BYTES:
                        break
                raise Refusal.of_response(body, response.status_code, response.headers)
            yield connection, response.iter_bytes()

    def cause(self, failure: ProviderError) -> str:
        label = self.endpoint.label
        said = one_line(masker(self.endpoint.secrets, shortest=4)(str(failure)), 400).rstrip(".")
        match failure:
            case Refusal(status=200):
                return f"{label} answered with something other than a model's reply: {said}."
            case Refusal(status=int(status)):
                return f"{label} answered {status}: {said}."
            case http.Unreachable():
                return f"Cannot reach {self.endpoint.base_url.partition('?')[0]}: {said}."
            case http.Stalled():
                return f"{label} stalled: {said}."
            case _:
                return f"The reply from {label} broke off: {said}."

    def _hint(self, failure: ProviderError, cancel: CancelToken) -> str:
        endpoint = self.endpoint
        match failure:
            case http.Unreachable():
                what = "the server is running" if endpoint.is_loopback else "the network is up"
                return f"Check that {what}, and the setting {endpoint.setting('base_url')}."
            case http.Stalled():
                return "Try again; if the model is only slow, raise the setting stall_timeout."
            case Refusal(exceeds_allowance=True):
                return "Send less, or raise the account's limit of tokens a minute."
            case Refusal(lacks_memory=True):
                return f"Set a smaller {endpoint.setting('context_window')}, or a smaller model."
            case Refusal(lacks_tools=True):
                return "kodik works through tools. Choose a model that has them with -m."
            case Refusal(is_overflow=True):
                return "Send less, or choose a model with a larger window."
            case Refusal(is_billing=True):
                return "Check the account's credit and spending limits."
            case Refusal(status=401 | 403):
                return f"{'Check' if endpoint.key else 'Set'} {endpoint.how_to_set_key}."
            case Refusal(wants_responses=True) if endpoint.api == "chat":
                return f"Set {endpoint.setting('api')} to responses."
            case Refusal(is_unknown_model=True):
                return self._nearest_models(cancel)
            case Refusal(status=int(status)) if status < 400 or status in (404, 405):
                return (
                    f"Check the setting {endpoint.setting('base_url')}, which usually ends in /v1, "
                    f"and {endpoint.setting('api')}, now {endpoint.api}."
                )
            case Refusal(is_passing=True, retry_after=float(wait)) if wait > _LONGEST_WAIT:
                return f"It asks for a wait of {wait / 60:.0f} minutes. Try again then."
            case Refusal(is_passing=False):
                return ""
            case _:
                return "Try again later, or choose another model with -m."

    def _nearest_models(self, cancel: CancelToken) -> str:
        try:
            names = [entry["id"] for entry in self.list_models(cancel)]
        except ProviderError:
            names = []
        some = f" It has {', '.join(names[:5])}{', …' if names[5:] else '.'}" if names else ""
        return f"{did_you_mean(self.model, names) or some} See `kodik models list`.".lstrip()


def _watched(
    chunks: Iterator[bytes], timeout: float, progress: Callable[[], int] = lambda: 0
) -> Iterator[bytes]:
    """Yield a body that must end, or show `progress`. The socket's timeout covers only silence."""
    limit = timeout * _KEEP_ALIVE_FACTOR
    size, reached, reached_at = 0, progress(), time.monotonic()
    for chunk in chunks:
        if (size := size + len(chunk)) > _LARGEST_BODY:
            raise ProviderError(f"The server sent over {_LARGEST_BODY >> 20} MB without ending.")
        yield chunk
        if progress() != reached:
            reached, reached_at = progress(), time.monotonic()
        elif time.monotonic() - reached_at > limit:
            raise http.Stalled(f"only keep-alives or empty pieces came for {limit:g} s")


def _kind_of(failure: ProviderError) -> type[ProviderError]:
    """Tell a fault of this one request from one that any other would meet too."""
    if not isinstance(failure, Refusal):
        return OutageError if isinstance(failure, http.NetworkError) else ProviderError
    is_unusable = failure.is_unknown_model or failure.lacks_tools or failure.lacks_memory
    if failure.is_billing or is_unusable or failure.status in (401, 404, 405):
        return AccountError
    return OutageError if failure.is_passing or failure.status == 403 else ProviderError


def _wait_before_retry(failure: ProviderError, retries_made: int) -> float | None:
    if not isinstance(failure, Refusal):
        is_silent = isinstance(failure, http.Unreachable | http.Stalled)
        most = _RETRIES_WITHOUT_ANSWER if is_silent else _RETRIES
        return backoff(retries_made) if retries_made < most else None
    most = _RETRIES_WHEN_BUSY if failure.is_overload else _RETRIES
    if retries_made >= most or not failure.is_passing:
        return None
    # A server that has asked for a short wait many times over does not know when it will be free.
    if (asked := failure.retry_after) is None or retries_made >= _RETRIES:
        return max(asked or 0, backoff(retries_made))
    return asked


def _key_from(command: str, endpoint: Endpoint, cancel: CancelToken) -> str:
    subject = f"The command in {endpoint.setting('api_key_command')}"
    # Not in the workspace, whose files could stand in for what the command means to run.
    folder = Path.home() if Path.home().is_dir() else Path("/")
    try:
        shell = ["/bin/sh", "-c", command]
        child = run(shell, timeout=_KEY_SECONDS, cancel=cancel, environment=os.environ, cwd=folder)
    except TimeoutError:
        raise UsageError(f"{subject} did not end within {_KEY_SECONDS} s.") from None
    if child.returncode:
        said = one_line(child.stderr.decode(errors="replace")[-400:], 400).rstrip(".")
        raise UsageError(f"{subject} exited with {child.returncode}: {said or 'no message'}.")
    # Password managers print notes below the secret.
    key = child.stdout.decode("utf-8-sig", "replace").strip().partition("\n")[0].strip()
    if not (key and key.isascii() and key.isprintable()):
        raise UsageError(f"{subject} must print the key on its first line.")
    printed_keys.append(key)
    _command_keys[command] = key
    return key
