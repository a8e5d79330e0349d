"""Whether an address may be fetched."""

from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from kodik_cli.permissions.addresses import classify, is_given
from kodik_cli.permissions.grants import host_grant
from kodik_cli.permissions.verdict import Verdict
from kodik_cli.sandbox.hosts import expand_hosts, is_listed


def judge_fetch(
    url: str,
    *,
    resolved_private: bool,
    user_text: str,
    allow_host: Sequence[str],
    serves: Callable[[int], bool],
) -> Verdict | None:
    """`serves` says whether one of the agent's own commands listens on a port."""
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
