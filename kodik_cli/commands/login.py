"""`kodik login`, which chat also runs for a person who has no model."""

import re
import sys
from dataclasses import replace
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.settings import Api
from kodik_cli.providers.accounts import Account, RefusedKeyError
from kodik_cli.providers.endpoints import CUSTOM, is_embedded, provider_names, same_server
from kodik_cli.providers.keys import masker
from kodik_cli.providers.listing import addressable_endpoints, running_models, usual_model
from kodik_cli.providers.local import store
from kodik_cli.providers.presets import PRESETS
from kodik_cli.text import counted, did_you_mean, one_line
from kodik_cli.ui.output import is_terminal

verbs = Verbs()

_LONGEST_KEY = 16_384
_LISTED_MODELS = 8


@verbs.add(
    "",
    "kodik login",
    "pass show openai | kodik login openai --json",
    "kodik login work --base-url https://llm.example.com/v1 -m qwen3-coder",
)
def login(
    invocation: Invocation,
    provider: Annotated[
        str | None, argument("PROVIDER", "Such as anthropic or ollama, or a name for --base-url.")
    ] = None,
    model: Annotated[str | None, option("-m, --model NAME", "The provider's model to use.")] = None,
    base_url: Annotated[str | None, option("--base-url URL", "The endpoint's address.")] = None,
    api: Annotated[Api | None, option("--api", "The endpoint's protocol.")] = None,
) -> None:
    """Choose a provider and a model, and store the key.

    On a terminal it asks for what you leave out. Otherwise the key is the first line of stdin.
    Nothing is stored until one small request has worked.
    """
    settings, output = invocation.settings, invocation.output
    asks = bool(sys.stdin and sys.stdin.isatty()) and is_terminal(sys.stderr)
    asks &= not output.no_input
    if settings.base_url:
        if provider not in (None, CUSTOM) or not same_server(
            settings.base_url, base_url or settings.base_url
        ):
            raise UsageError(
                "With base_url set, no other provider is ever asked. Unset KODIK_BASE_URL or the "
                "setting first, or give `kodik login` no arguments to store that address's key."
            )
        base_url, api = settings.base_url, api or settings.api
    provider = provider or (CUSTOM if base_url else _pick_provider(invocation, asks))
    if is_embedded(provider):
        _use_embedded(invocation, provider)
        return
    account = Account(provider, settings, _address(invocation, provider, base_url, asks), api)
    model = model and model.removeprefix(f"{provider}/")
    account, model, answer = (_ask_until_it_works if asks else _try_once)(
        invocation, account, model
    )
    is_in_keyring = account.store(model, invocation.profile)
    name, path = f"{provider}/{model}", invocation.profile.config_file
    said = one_line(masker(account.endpoint.secrets)(answer), 60)
    place = "the system's keyring" if is_in_keyring else f"{path}, which only you can read"
    kept = f" The key is in {place}." if account.api_key else ""
    data = {"provider": provider, "model": name, "key_stored": bool(account.api_key)}
    output.done(data, f'{name} answered "{said}", and is now your model.{kept}')
    del invocation.settings
    if invocation.settings.model not in (name, model):
        output.warn(f"KODIK_MODEL or the workspace still chooses {invocation.settings.model}.")


def _pick_provider(invocation: Invocation, asks: bool) -> str:
    if not asks:
        raise UsageError("Name the provider, and pipe in its key: kodik login openai < key.txt")
    from kodik_cli.ui.menus import pick

    settings = invocation.settings
    endpoints = list(addressable_endpoints(settings))
    servers = [each for each in endpoints if each.preset.self_hosted]
    labels = {
        server.label: f"{server.label}: running, with {counted(len(models), 'model')}"
        for server, models in zip(servers, running_models(servers, invocation.cancel), strict=True)
        if models
    }
    keyed = {each.label for each in endpoints if each.has_key}
    for name in provider_names(settings):
        if name != CUSTOM and not (name in PRESETS and PRESETS[name].self_hosted):
            labels[name] = f"{name}: has a key" if name in keyed else name
    labels[CUSTOM] = "another endpoint, by its address"
    if store.is_available():
        labels["local"] = f"no key: {store.DEFAULT_DESCRIPTION}"
    return pick("Where does your model run?", labels)


def _use_embedded(invocation: Invocation, name: str) -> None:
    store.require_extra()
    store.pull(name, invocation.profile, invocation.cancel, invocation.output.emit)
    write_setting(invocation.profile, None, "model", name)
    del invocation.settings
    data = {"provider": "local", "model": name, "key_stored": False}
    invocation.output.done(data, f"{name} is now your model.")


def _address(invocation: Invocation, provider: str, given: str | None, asks: bool) -> str | None:
    names = provider_names(invocation.settings)
    if not re.fullmatch(r"[\w-]{1,19}", provider) and provider not in names:
        # It is not repeated, since it may be a key.
        raise UsageError("That is no provider's name. A key is pasted when asked for, or piped in.")
    if given:
        return given
    if provider not in (*names, CUSTOM):
        near = did_you_mean(provider, names) or f" There are {', '.join(names)}."
        raise UsageError(f"There is no provider {provider!r}.{near} Add one with --base-url.")
    known = {each.label: each.base_url for each in addressable_endpoints(invocation.settings)}
    if provider in known and not (asks and provider == CUSTOM):
        return None
    if not asks:
        raise UsageError(f"{provider} has no address yet. Give it with --base-url.")
    from kodik_cli.ui.menus import ask_text

    usual = known.get(provider, "")
    while not (address := ask_text(f"Address{usual and f' (Enter for {usual})'}: ") or usual):
        pass
    return address


def _try_once(
    invocation: Invocation, account: Account, model: str | None
) -> tuple[Account, str, str]:
    if sys.stdin and not sys.stdin.isatty():
        data = invocation.cancel.wait_for(lambda: sys.stdin.buffer.read(_LONGEST_KEY))
        decoded = decode_text(data)
        if decoded is None or len(data) == _LONGEST_KEY:
            raise UsageError("What is piped in is not a key.")
        account = replace(account, api_key=_key_in(decoded.text))
    if not model and not (
        model := usual_model(account.endpoint, account.models(invocation.cancel))
    ):
        raise UsageError(f"Name a model of {account.provider} with -m.")
    return account, model, account.greet(model, invocation.profile, invocation.cancel)


def _ask_until_it_works(
    invocation: Invocation, account: Account, model: str | None
) -> tuple[Account, str, str]:
    from kodik_cli.ui.menus import ask_text, pick

    output, endpoint = invocation.output, account.endpoint
    hint = " (Enter keeps the present one)" if endpoint.has_key else ""
    hint = hint or ("" if endpoint.preset.key_variable else " (Enter for none)")
    asks_key = not endpoint.preset.self_hosted
    while True:
        try:
            if asks_key:
                key = _key_in(ask_text(f"Paste the key{hint}: ", hidden=True))
                account = replace(account, api_key=key)
            models = account.models(invocation.cancel)
        except (RefusedKeyError, UsageError) as error:
            output.error(str(error).partition(" Set ")[0])
            asks_key = True
            continue
        model = model or _pick_model(models)
        output.note(f"Trying {model}…")
        try:
            return account, model, account.greet(model, invocation.profile, invocation.cancel)
        except ProviderError as error:
            # The rest is advice about settings, which are not written yet.
            output.error(str(error).partition("\n")[0])
        ways = {"model": "Choose another model", "key": "Paste another key"}
        asks_key = pick("What now? Ctrl-C leaves all as it was.", ways) == "key"
        model = model if asks_key else None


def _pick_model(models: list[str]) -> str:
    from kodik_cli.ui.menus import ask_text, pick

    more = len(models[_LISTED_MODELS:])
    labels = {name: name for name in models[:_LISTED_MODELS]}
    labels[""] = f"another, of {more} more" if more else "another, by its name"
    model = pick("Which model?", labels) if models else ""
    while not model:
        model = ask_text("The model's name: ", models)
    return model


def _key_in(text: str) -> str | None:
    """Return the first line's key, also from a copied `export NAME="key"` or `Bearer key`."""
    line = text.strip().partition("\n")[0].strip()
    return (
        re.sub(r"^(export\s+)?[A-Z_]+_(KEY|TOKEN)\s*=\s*|^Bearer\s+", "", line).strip("\"'") or None
    )
