"""Verified downloads from the Hugging Face hub, or from the mirror that HF_ENDPOINT names.

The hub's own client starts a file afresh after an interruption, and takes no cancel token.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import load_json
from kodik_cli.encoding import read_text
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.providers.http import system_tls_context
from kodik_cli.providers.local.sources import HubModel

_PIECE_BYTES = 1 << 18
_STALL_SECONDS = 120
_RETRY_DELAYS = (0.5, 2.0, 5.0)
# The hub counts requests in windows of five minutes.
_LONGEST_WAIT = 301
_UNSTATED_WAIT = 30
_COMMIT = "[0-9a-f]{40}"
_HOW_TO_SIGN_IN = "Set HF_TOKEN or run `hf auth login`"


class HubFile(NamedTuple):
    path: str
    size: int
    # SHA-256 for a large file; for a small one, git's SHA-1 of the blob.
    digest: str


class _InterruptedError(ProviderError):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        """`wait` is how long a rate limit lasts."""
        super().__init__(message)
        self.wait = wait


class Hub:
    def __init__(self, model: HubModel, cancel: CancelToken, emit: Emit) -> None:
        self._repository, _, self._revision = model
        self._emit = emit
        self._cancel = cancel
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = _token()
        try:
            # httpx drops the token when a redirect leaves the hub.
            self.client = httpx.Client(
                headers={"Authorization": f"Bearer {token}"} if token else {},
                follow_redirects=True,
                verify=system_tls_context(),
                timeout=httpx.Timeout(_STALL_SECONDS, connect=20),
            )
        except (ImportError, ValueError, UsageError, httpx.InvalidURL):
            raise UsageError(
                "Downloads cannot use the proxy or certificates that the environment names. "
                "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."
            ) from None

    def list_files(self) -> dict[str, HubFile]:
        """Downloads then come from the same commit, even if the branch has moved on."""
        api = f"{self._endpoint}/api/models/{self._repository}"
        if not re.fullmatch(_COMMIT, self._revision):
            # A mirror may not answer this. A fault that matters meets the listing as well.
            with suppress(ProviderError, ValueError, LookupError, TypeError):
                commit = load_json(self._read(f"{api}/revision/{self._revision}").content)["sha"]
                self._revision = commit if re.fullmatch(_COMMIT, commit) else self._revision
        url, files = f"{api}/tree/{self._revision}?recursive=true", {}
        while url:
            response = self._read(url)
            try:
                for entry in load_json(response.content):
                    if entry["type"] == "file":
                        digest = entry.get("lfs", entry)["oid"]
                        files[entry["path"]] = HubFile(entry["path"], entry["size"], digest)
            except (ValueError, KeyError, TypeError):
                raise ProviderError(
                    f"{response.url.host} sent no list of files. Check HF_ENDPOINT and any proxy."
                ) from None
            url = response.links.get("next", {}).get("url", "")
        return files

    def download(self, file: HubFile, target: Path) -> Iterator[int]:
        """Go on from what `target` holds, and yield how many bytes are there as they come."""
        target.touch()
        failures = 0
        while (size := target.stat().st_size) < file.size:
            try:
                yield from self._append(file, target)
            except _InterruptedError as error:
                failures = 0 if target.stat().st_size > size else failures + 1
                if failures == len(_RETRY_DELAYS):
                    raise ProviderError(f"{error}\nRun it again to resume the download.") from None
                self._pause(error, failures)
        if self._digest(file, target) != file.digest:
            target.unlink()
            raise ProviderError(
                f"{file.path} from {self._repository} does not match its checksum, "
                "and was discarded. Run it again to download it afresh."
            )

    def _read(self, url: str, failures: int = 0) -> httpx.Response:
        try:
            with self._get(url, {}) as response:
                self._cancel.wait_for(response.read)
        except _InterruptedError as error:
            if error.wait is None or failures == len(_RETRY_DELAYS):
                raise
            self._pause(error, failures)
            return self._read(url, failures + 1)
        return response

    def _pause(self, error: _InterruptedError, failures: int) -> None:
        if error.wait is not None:
            self._emit(Notice(f"The hub limits requests. Retrying in {error.wait:g} s.", "warning"))
        self._cancel.sleep(_RETRY_DELAYS[failures] if error.wait is None else error.wait)

    def _append(self, file: HubFile, target: Path) -> Iterator[int]:
        url = f"{self._endpoint}/{self._repository}/resolve/{self._revision}/{quote(file.path)}"
        with target.open("ab") as output:
            start = output.tell()
            headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
            with self._get(url, headers) as response:
                # A server that knows no ranges sends the file from its beginning.
                unwanted = 0 if response.status_code == 206 else start
                pieces = response.iter_bytes(_PIECE_BYTES)
                while piece := self._cancel.wait_for(lambda: next(pieces, b"")):
                    output.write(piece[unwanted:])
                    unwanted = max(unwanted - len(piece), 0)
                    if output.tell() >= file.size:
                        os.fsync(output.fileno())
                        return
                    yield output.tell()
        raise _InterruptedError(f"The hub sent only a part of {file.path}.")

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        try:
            request = self.client.build_request("GET", url, headers=headers)
            response = self._cancel.wait_for(lambda: self.client.send(request, stream=True))
            with closing(response):
                self._check_status(response)
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise UsageError("HF_ENDPOINT is not an http or https address.") from None
        except httpx.HTTPError as error:
            raise _InterruptedError(
                f"Downloading {self._repository} from {httpx.URL(url).host} failed: "
                f"{str(error).rstrip('.') or 'timed out'}. "
                "Check the network, or set HF_ENDPOINT to a mirror."
            ) from None

    def _check_status(self, response: httpx.Response) -> None:
        if (status := response.status_code) < 300:
            return
        answer = f"The hub answered {status} for {self._repository}."
        if status == 429:
            reset = re.search(r";\s*t=(\d+)", response.headers.get("ratelimit", ""))
            stated = reset or re.fullmatch(r"(\d+)", response.headers.get("retry-after", ""))
            wait = min(float(stated[1]) + 1, _LONGEST_WAIT) if stated else _UNSTATED_WAIT
            raise _InterruptedError(f"{answer} {_HOW_TO_SIGN_IN} for a higher limit.", wait)
        if status >= 500:
            raise _InterruptedError(f"{answer} It may be busy.")
        advice = f"Check the name. {_HOW_TO_SIGN_IN} for a gated or private model."
        raise ProviderError(f"{answer} {advice}")

    def _digest(self, file: HubFile, target: Path) -> str:
        is_large = len(file.digest) == 64
        digest = hashlib.sha256() if is_large else hashlib.sha1(b"blob %d\0" % file.size)
        with target.open("rb") as data:
            while piece := data.read(_PIECE_BYTES):
                self._cancel.check()
                digest.update(piece)
        return digest.hexdigest()


def _token() -> str:
    """HF_TOKEN, else what `hf auth login` saved."""
    variable = os.environ.get
    token, source = variable("HF_TOKEN", "").strip(), "HF_TOKEN"
    is_off = variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").lower() in ("1", "on", "true", "yes")
    if not token and not is_off:
        home = variable("HF_HOME") or f"{variable('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
        source = os.path.expanduser(variable("HF_TOKEN_PATH") or f"{home}/token")
        with suppress(OSError):
            token = read_text(Path(source)).strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{source} holds characters that no token has. Copy it again.")
    return token
