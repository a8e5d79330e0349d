"""Web addresses: which network a host is on, and whether the user gave an address."""

import re
import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Literal
from urllib.parse import unquote, urlsplit

from kodik_cli.permissions.grants import host_grant
from kodik_cli.permissions.verdict import Verdict
from kodik_cli.sandbox.hosts import expand_hosts, is_listed

Network = Literal["public", "loopback", "private", "link_local"]

# Cloud metadata services that do not live in the link-local ranges.
_METADATA = ("fd00:ec2::254", "100.100.100.200")
_PUNCTUATION = ".,;:!?)]}"


def classify(host_or_ip: str) -> Network:
    """Return the network that a host is on. No name is looked up, so only localhost's tells."""
    host = host_or_ip.strip("[]").rstrip(".").lower()
    address = _literal(host)
    if address is None:
        return "loopback" if host.rpartition(".")[2] == "localhost" else "public"
    if address.is_link_local or str(address) in _METADATA:
        return "link_local"
    if address.is_loopback or address.is_unspecified:
        return "loopback"
    return "public" if address.is_global and not address.is_multicast else "private"


def is_given(url: str, text: str) -> bool:
    """Tell whether the text holds this very address. Another path or query could carry data out."""
    wanted = _identity(url)
    for word in re.findall(r"""[^\s<>"'`«»“”]+""", text.replace("](", " ")):
        scheme = re.search("https?://", word, re.IGNORECASE)
        word = word[scheme.start() :] if scheme else "//" + word.lstrip("(")
        closed = word.rstrip(_PUNCTUATION)
        if wanted and wanted in map(_identity, (word, closed, word[: len(closed) + 1])):
            return True
    return False


def _identity(url: str) -> tuple[str, int | None, str, str] | None:
    try:
        parts = urlsplit(url)
        port = None if parts.port in (80, 443) else parts.port
    except ValueError:
        return None
    # Credentials are data too, and `me@example.com` is no address of a site.
    host = parts.netloc if "@" in parts.netloc else parts.hostname
    return (host, port, unquote(parts.path).rstrip("/"), unquote(parts.query)) if host else None


def _literal(host: str) -> IPv4Address | IPv6Address | None:
    try:
        # Resolvers also take spellings such as 0x7f.1 and 2130706433.
        address = ip_address(host.partition("%")[0] if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return None
    if isinstance(address, IPv4Address):
        return address
    is_nat64 = address.packed.startswith(b"\x00\x64\xff\x9b" + bytes(8))
    return IPv4Address(address.packed[12:]) if is_nat64 else address.ipv4_mapped or address


def judge_fetch(
    url: str,
    *,
    resolved_private: bool,
    user_text: str,
    allow_host: Sequence[str],
    serves: Callable[[int], bool],
) -> Verdict | None:
    """Judge an address. `serves` says whether one of the agent's commands listens on a port."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        return Verdict("refuse", f"{url} is not a valid address.")
    network = classify(host)
    site = parts.netloc.rpartition("@")[2].lower()
    if network == "link_local":
        return Verdict("refuse", f"{site} is a link-local or cloud metadata address.")
    if is_given(url, user_text) or (network == "loopback" and serves(port)):
        return None
    # Anybody may point a name under a wildcard at a private network.
    hosts = (h for h in expand_hosts(allow_host) if not (resolved_private and "*" in h.name))
    if is_listed(hosts, host, port):
        return None
    flag = f"To allow it, give the address in your message, or pass --allow-host {site} or --yes."
    if resolved_private or network != "public":
        reason, key = f"{site} is on a private network.", f"private:{site}"
    else:
        reason, key = "The user did not give this address.", f"site:{site}"
    return Verdict("ask", reason, flag, (key,), (host_grant([site]),))
