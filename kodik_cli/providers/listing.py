"""The models that the user could choose from, and the one to take when none is named."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.client import LOOKUP_SECONDS, Client
from kodik_cli.providers.discovery import abilities_in, chat_models
from kodik_cli.providers.endpoints import (
    Endpoint,
    adhoc_endpoint,
    locate,
    named_endpoint,
    provider_names,
    require_key,
)
from kodik_cli.providers.local import store
from kodik_cli.providers.local.sources import ALIASES

# A server on this machine answers at once, or is not there.
PROBE_SECONDS = 2


def choose_model(
    endpoint: Endpoint | None, settings: Settings, cancel: CancelToken, emit: Emit, *, offline: bool
) -> tuple[Endpoint, str] | None:
    if endpoint is None and settings.base_url:
        endpoint = adhoc_endpoint(settings.base_url, settings)
    if endpoint is not None:
        usual = endpoint.preset.default_model or _first_listed(endpoint, cancel, offline)
        emit(Notice(f"Using {endpoint.qualify(usual)}."))
        return endpoint, usual
    endpoints = list(addressable_endpoints(settings))
    keyed = [one for one in endpoints if one.has_key and not one.preset.self_hosted]
    servers = [] if offline else [one for one in endpoints if one.preset.self_hosted]
    for endpoint, model in _candidates(keyed, servers, cancel):
        if model:
            why = "its server is running" if endpoint.preset.self_hosted else "its key is set"
            emit(Notice(f"Using {endpoint.qualify(model)}, since {why}. -m picks another."))
            return endpoint, model
    if keyed:
        raise _needs_name(keyed[0])
    return None


def _candidates(
    keyed: list[Endpoint], servers: list[Endpoint], cancel: CancelToken
) -> Iterator[tuple[Endpoint, str | None]]:
    # Such a variable as GOOGLE_API_KEY is often set for something else, so it counts last.
    yield from ((one, one.preset.default_model) for one in keyed if not one.has_token)
    for server, models in zip(servers, running_models(servers, cancel), strict=True):
        yield server, usual_model(server, models)
    yield from ((one, one.preset.default_model) for one in keyed)


def addressable_endpoints(settings: Settings) -> Iterator[Endpoint]:
    for name in provider_names(settings):
        try:
            yield named_endpoint(name, settings)
        except UsageError:
            # A preset that nobody has set up is no fault; a table in the settings is.
            if name in settings.providers:
                raise


def running_models(servers: list[Endpoint], cancel: CancelToken) -> list[list[str]]:
    def models_of(endpoint: Endpoint) -> list[str]:
        try:
            return chat_models(Client(endpoint), cancel, PROBE_SECONDS)
        except ProviderError:
            return []

    with ThreadPoolExecutor() as pool:
        return list(pool.map(models_of, servers))


def _first_listed(endpoint: Endpoint, cancel: CancelToken, offline: bool) -> str:
    if not offline:
        require_key(endpoint)
        with (client := Client(endpoint)).explaining(cancel):
            if model := usual_model(endpoint, chat_models(client, cancel, LOOKUP_SECONDS)):
                return model
    raise _needs_name(endpoint)


def usual_model(endpoint: Endpoint, models: list[str]) -> str | None:
    if endpoint.preset.default_model in models:
        return endpoint.preset.default_model
    # The first of a vendor's hundred models is no choice, and may be a costly one.
    if len(models) == 1 or (models and (endpoint.preset.self_hosted or endpoint.is_loopback)):
        return models[0]
    return None


def _needs_name(endpoint: Endpoint) -> UsageError:
    return UsageError(
        f"Name a model of {endpoint.label} with -m {endpoint.qualify('NAME')}. "
        "`kodik models list` shows the names."
    )


class Offer(NamedTuple):
    name: str
    provider: str
    window: int | None = None
    vision: bool | None = None
    # Of an embedded model's download; 0 until it is pulled.
    bytes: int | None = None


def list_offers(
    provider: str | None, settings: Settings, profile: Profile, cancel: CancelToken, emit: Emit
) -> list[Offer]:
    """List one provider's models, or those of all that are set up, where a failure only warns."""
    if provider == "local":
        return list(_embedded(profile))
    if provider:
        if settings.base_url:
            raise UsageError(f"With base_url set, {provider} is never asked. Leave the name out.")
        endpoint, _ = locate(provider, settings)
        require_key(endpoint)
        return _served(endpoint, cancel, LOOKUP_SECONDS)
    if settings.base_url:
        endpoints = [adhoc_endpoint(settings.base_url, settings)]
    else:
        endpoints = [one for one in addressable_endpoints(settings) if not one.lacks_key]

    def served_if_up(endpoint: Endpoint) -> list[Offer]:
        is_guess = endpoint.preset.self_hosted and endpoint.is_loopback and endpoint.provider
        try:
            return _served(endpoint, cancel, PROBE_SECONDS if is_guess else LOOKUP_SECONDS)
        except (ProviderError, UsageError) as error:
            if not is_guess:
                emit(Notice(str(error), "warning"))
            return []

    with ThreadPoolExecutor() as pool:
        lists = list(pool.map(served_if_up, endpoints))
    return [*(offer for offers in lists for offer in offers), *_embedded(profile)]


def _served(endpoint: Endpoint, cancel: CancelToken, timeout: float) -> list[Offer]:
    client = Client(endpoint)
    with client.explaining(cancel):
        entries = client.list_models(cancel, timeout)
    abilities = {entry["id"]: abilities_in(entry) for entry in entries}
    return [
        Offer(endpoint.qualify(name), endpoint.label, found.window or None, found.vision)
        for name, found in sorted(abilities.items())
    ]


def _embedded(profile: Profile) -> Iterator[Offer]:
    sizes = dict.fromkeys(ALIASES, 0) | {one.name: one.bytes for one in store.installed(profile)}
    return (Offer(name, "local", vision=False, bytes=size) for name, size in sizes.items())
