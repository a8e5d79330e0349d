"""Keys in the system's keyring. Importing this loads the library, so it waits for a need."""

import os
from contextlib import closing, suppress
from functools import cache

import keyring
from keyring.backends import SecretService

from kodik_cli.errors import UsageError
from kodik_cli.providers.keys import printed_keys

_SERVICE = "kodik"


def save(provider: str, key: str) -> str | None:
    """Return the name of a new entry for the key, or None if no keyring takes it unasked."""
    # Each profile has entries of its own.
    entry = f"{provider}-{os.urandom(4).hex()}"
    # Back ends raise whatever their own libraries do.
    with suppress(Exception):
        if _is_usable():
            keyring.set_password(_SERVICE, entry, key)
            return entry if keyring.get_password(_SERVICE, entry) == key else None
    return None


@cache
def load(entry: str) -> str:
    key = None
    with suppress(Exception):
        key = keyring.get_password(_SERVICE, entry)
    if not key:
        raise UsageError(
            f"The system's keyring does not give the key {entry}. "
            "Unlock it, or run `kodik login` again here."
        )
    printed_keys.append(key)
    return key


def remove(entry: str) -> bool:
    load.cache_clear()
    with suppress(Exception):
        keyring.delete_password(_SERVICE, entry)
        return True
    return False


def _is_usable() -> bool:
    chosen = keyring.get_keyring()
    # Of several, the first gets what is stored. Below 1 are those that fail or keep plain files.
    first = getattr(chosen, "backends", [chosen])[0]
    if isinstance(first, SecretService.Keyring):
        import secretstorage

        # keyring itself would open a dialogue, and over SSH on a screen that nobody sees.
        with closing(secretstorage.dbus_init()) as connection:
            return not secretstorage.Collection(connection).is_locked()
    return bool(first.priority >= 1)
