"""Keeping providers' keys out of child processes, logs and errors."""

import os
import re
from collections.abc import Callable, Iterable

from kodik_cli.profile.settings import ProviderSettings, Settings
from kodik_cli.providers.presets import PRESETS

# Anything shorter is a placeholder such as "none", and masking it would garble ordinary text.
_SHORTEST_KEY = 8
# Stands for the key in a provider's `headers`.
KEY_MARK = "{key}"
# All that `api_key_command` has printed in this process, or the keyring has given.
printed_keys: list[str] = []


def secret_variables(settings: Settings) -> frozenset[str]:
    """The names of the environment variables that hold providers' keys."""
    names = [preset.key_variable for preset in PRESETS.values()]
    names += [preset.token_variable for preset in PRESETS.values()]
    names += [provider.api_key_env for provider in settings.providers.values()]
    return frozenset(filter(None, ["KODIK_API_KEY", *names]))


def redactor(settings: Settings, mark: Callable[[str], str] | None = None) -> Callable[[str], str]:
    """A function that masks every key in the settings and the environment."""
    keys = [settings.api_key, *(provider.api_key for provider in settings.providers.values())]
    keys += [os.environ.get(name, "").strip() for name in secret_variables(settings)]
    keys += [text for provider in settings.providers.values() for text in secret_headers(provider)]
    return masker(keys, mark=mark)


def secret_headers(provider: ProviderSettings) -> list[str]:
    """The credentials in its headers, without a scheme such as "Bearer"."""
    headers = (provider.headers or {}).items()
    return [text.strip().split(" ")[-1] for name, text in headers if is_secret_header(name, text)]


def is_secret_header(name: str, text: str) -> bool:
    return KEY_MARK not in text and bool(re.search(r"(?i)auth|key|token|secret|cookie|pass", name))


def masker(
    keys: Iterable[str | None],
    shortest: int = _SHORTEST_KEY,
    mark: Callable[[str], str] | None = None,
) -> Callable[[str], str]:
    known = list(filter(None, keys))

    def mask(text: str) -> str:
        secrets = {key for key in (*known, *printed_keys) if len(key) >= shortest}
        # Longest first, since one key may hold another.
        for secret in sorted(secrets, key=len, reverse=True):
            if secret in text:
                text = text.replace(secret, mark(secret) if mark else "[redacted]")
        return text

    return mask
