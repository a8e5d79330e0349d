"""HTTP requests that end the moment they are cancelled, over connections that are kept."""

import atexit
import os
import socket
import ssl
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import certifi

from kodik_cli import __version__
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.providers.endpoints import is_loopback

# httpx would import its own command line, and with it click and rich. It does without.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

# For other modules, which must not be the first to import httpx.
URL = httpx.URL
InvalidURL = httpx.InvalidURL

_CONNECT_SECONDS = 10
# A socket refuses a timeout that is as good as endless.
_LONGEST_TIMEOUT = 1_000_000
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class NetworkError(ProviderError):
    """The message is the bare cause, such as "Connection refused"."""


class Unreachable(NetworkError):
    pass


class Stalled(NetworkError):
    pass


class Connection:
    """One socket at a time, so that another thread knows which to shut down.

    Closing a response does not wake its reader. Shutting down a duplicate of the socket does.
    """

    def __init__(self, url: httpx.URL, proxy: str | None) -> None:
        # A plain connection needs no certificates, which are slow to load.
        verify = url.scheme == "https" and _tls_context(*_certificate_paths())
        self._proxy = proxy
        self._transport = _transport(verify, proxy)
        self._socket: socket.socket | None = None
        self.is_cut = False

    @contextmanager
    def send(
        self, request: httpx.Request, cancel: CancelToken, timeout: float
    ) -> Iterator[httpx.Response]:
        """`timeout` is the longest silence in seconds. Read the body inside the block."""
        request.headers["user-agent"] = f"kodik/{__version__}"
        connect = min(timeout, _CONNECT_SECONDS)
        limits = httpx.Timeout(min(timeout, _LONGEST_TIMEOUT), connect=connect).as_dict()
        request.extensions = {**request.extensions, "timeout": limits, "trace": self._trace}
        try:
            with cancel.on_cancel(self.cut):
                # Resolving a name and connecting cannot be interrupted, only abandoned.
                response = cancel.wait_for(lambda: self._handle(request))
                with closing(response):
                    yield response
        except (httpx.RequestError, UnicodeError) as error:
            raise _explain(error, timeout) from error
        finally:
            # A cut looks like a clean end or like a fault. Either way, the token knows better.
            cancel.check()

    def finish(self, chunks: Iterator[bytes]) -> None:
        """Read past the last event to the body's end, without which the socket is not kept."""
        timer = threading.Timer(0.2, self.cut)
        timer.start()
        try:
            with suppress(httpx.RequestError):
                for _ in chunks:
                    pass
        finally:
            timer.cancel()
            timer.join()

    def cut(self) -> None:
        self.is_cut = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self._transport.close()
        if self._socket:
            self._socket.close()

    def _handle(self, request: httpx.Request) -> httpx.Response:
        try:
            return self._transport.handle_request(request)
        except httpx.ConnectError as error:
            if "certificate verify failed" not in str(error) or any(_certificate_paths()):
                raise
        # A company's authority is in the system's store, which only such a network pays to load.
        self._transport = _transport(system_tls_context(), self._proxy)
        return self._transport.handle_request(request)

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            if self._socket:
                self._socket.close()
            self._socket = details["return_value"].get_extra_info("socket").dup()
            if self.is_cut:
                self.close()


_idle: defaultdict[tuple[str, bytes], list[Connection]] = defaultdict(list)


@contextmanager
def connection_to(url: httpx.URL) -> Iterator[Connection]:
    """A connection of the caller's own, kept for the next caller unless something went wrong."""
    idle = _idle[url.scheme, url.netloc]
    try:
        connection = idle.pop()
    except IndexError:
        connection = Connection(url, proxy_for(url))
    try:
        yield connection
    except BaseException:
        connection.close()
        raise
    if connection.is_cut:
        connection.close()
    else:
        idle.append(connection)


@atexit.register
def close_idle_connections() -> None:
    for connections in _idle.values():
        while connections:
            connections.pop().close()


def make_request(url: str, headers: dict[str, str], content: bytes | None) -> httpx.Request:
    """A GET, or a POST of JSON."""
    try:
        if content is None:
            return httpx.Request("GET", url, headers=headers | {"accept-encoding": "gzip"})
        headers = headers | {"content-type": "application/json"}
        return httpx.Request("POST", url, headers=headers, content=content)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise UsageError(f"The provider's address or api_version is invalid: {error}.") from None


def proxy_for(url: httpx.URL) -> str | None:
    if is_loopback(url.host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _transport(verify: ssl.SSLContext | bool, proxy: str | None) -> httpx.HTTPTransport:
    limits = httpx.Limits(max_connections=1, keepalive_expiry=50)
    try:
        return httpx.HTTPTransport(verify=verify, proxy=proxy, limits=limits)
    except (ImportError, ValueError, httpx.InvalidURL):
        raise UsageError(
            "kodik cannot use the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY. "
            "It takes http://HOST:PORT, or socks5://HOST:PORT once socksio is installed."
        ) from None


def system_tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities and certifi's, unless the environment names others."""
    if any(paths := _certificate_paths()):
        return _tls_context(*paths)
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context


def _certificate_paths() -> tuple[str | None, str | None]:
    file = next(filter(None, map(os.environ.get, _CA_FILE_VARIABLES)), None)
    return file, os.environ.get("SSL_CERT_DIR") or None


@cache
def _tls_context(file: str | None, directory: str | None) -> ssl.SSLContext:
    if not (file or directory):
        return httpx.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=file, capath=directory)
    except OSError as error:
        raise UsageError(
            f"The certificates in {file or directory} cannot be loaded: {error.strerror}. "
            f"Check {', '.join(_CA_FILE_VARIABLES)} and SSL_CERT_DIR."
        ) from None


def _explain(error: Exception, timeout: float) -> NetworkError:
    cause = str(error).split("] ", 1)[-1].partition(" (_ssl.c")[0].rstrip(".")
    if isinstance(error, httpx.ConnectTimeout):
        return Unreachable("the connection timed out")
    if isinstance(error, httpx.TimeoutException):
        return Stalled(f"nothing came for {timeout:g} s")
    if isinstance(error, httpx.ProxyError):
        return Unreachable(f"the proxy answered {cause}")
    if "certificate verify failed" in cause:
        return Unreachable(f"{cause}; SSL_CERT_FILE can name a private CA")
    if isinstance(error, httpx.ConnectError | UnicodeError):
        return Unreachable(cause)
    return NetworkError(cause or "the connection was reset")
