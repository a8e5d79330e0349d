from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.providers.accounts import forget_key, keeps_a_key, stored_keys

verbs = Verbs()


@verbs.add("", "kodik logout", "kodik logout openai")
def logout(
    invocation: Invocation,
    provider: Annotated[
        str | None, argument("PROVIDER", "Whose key; needed if several are stored.")
    ] = None,
) -> None:
    """Remove a key that login stored."""
    output, stored = invocation.output, stored_keys(invocation.profile)
    if not stored:
        output.done({"provider": provider, "removed": False}, "No key is stored.")
        return
    there = f"There is a key for {', '.join(stored)}."
    if provider is None and len(stored) > 1:
        raise UsageError(f"Name the provider. {there}")
    if (provider := provider or stored[0]) not in stored:
        raise NotFoundError(f"No key is stored for {provider}. {there}")
    if entry := forget_key(provider, invocation.profile):
        output.warn(f"The system's keyring is locked or away, and may still hold {entry}.")
    if keeps_a_key(provider, invocation.profile):
        output.warn(f"{provider} still has a key, from the environment or another setting.")
    output.done({"provider": provider, "removed": True}, f"Removed the key of {provider}.")
