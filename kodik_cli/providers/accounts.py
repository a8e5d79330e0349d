"""Trying a provider's key, storing it in the profile, and removing it."""

from dataclasses import replace
from typing import Any

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError, UsageError
from kodik_cli.events import ignore
from kodik_cli.messages import Request, UserMessage
from kodik_cli.profile.config import load_settings, read_config
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Api, ProviderSettings, Settings
from kodik_cli.providers.client import LOOKUP_SECONDS, Client
from kodik_cli.providers.discovery import chat_models
from kodik_cli.providers.endpoints import Endpoint, named_endpoint, require_key, same_server
from kodik_cli.providers.presets import PRESETS, Preset
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.select import connect
from kodik_cli.values import value

_ANSWER_SECONDS = 120
_KEY_SETTINGS = ("api_key", "api_key_keyring")


class RefusedKeyError(ProviderError):
    pass


@value
class Account:
    """A provider with what the user has just given for it, of which nothing is stored yet."""

    provider: str
    base: Settings
    base_url: str | None = None
    api: Api | None = None
    api_key: str | None = None

    @property
    def changes(self) -> dict[str, Any]:
        """Return the settings to write. None removes one."""
        given = {"base_url": self.base_url, "api": self.api, "api_key": self.api_key}
        changes = {name: text for name, text in given.items() if text}
        own = self.base.providers.get(self.provider)
        usual = PRESETS.get(self.provider, Preset()).base_url
        if own and self.base_url and not same_server(own.base_url or usual, self.base_url):
            if own.api_key_env or own.api_key_command or own.headers:
                raise UsageError(
                    f"providers.{self.provider} has credentials for another address. "
                    "Give this one a new name: kodik login NAME --base-url URL"
                )
            # The key of the old address must not reach the new one.
            return {name: None for name in _KEY_SETTINGS if getattr(own, name)} | changes
        return changes

    @property
    def settings(self) -> Settings:
        own = self.base.providers.get(self.provider, ProviderSettings())
        own = replace(own, **self.changes)
        return replace(self.base, base_url=None, providers={self.provider: own})

    @property
    def endpoint(self) -> Endpoint:
        return named_endpoint(self.provider, self.settings)

    def models(self, cancel: CancelToken) -> list[str]:
        """List the chat models, the provider's default first. Some servers list none."""
        require_key(endpoint := self.endpoint)
        client = Client(endpoint)
        try:
            names = chat_models(client, cancel, LOOKUP_SECONDS)
        except ProviderError as failure:
            if isinstance(failure, Refusal) and failure.status == 401:
                raise RefusedKeyError(client.cause(failure)) from None
            if not isinstance(failure, Refusal):
                raise ProviderError(client.cause(failure)) from None
            names = []
        usual = endpoint.preset.default_model
        first = [usual] if usual and (usual in names or not names) else []
        return first + [name for name in names if name != usual]

    def greet(self, model: str, profile: Profile, cancel: CancelToken) -> str:
        """Return the model's answer to one small request."""
        late = ProviderError(f"{model} did not answer within {_ANSWER_SECONDS} s.")
        request = Request("Answer in five words or fewer.", (UserMessage("Say hello."),))
        with cancel.within(_ANSWER_SECONDS, late) as cancel:
            ready = connect(f"{self.provider}/{model}", self.settings, profile, cancel, ignore)
            return ready.complete(request, cancel, ignore).message.text

    def store(self, model: str, profile: Profile) -> bool:
        """Store it all, and tell whether the key went to the system's keyring."""
        changes, entry = self.changes, None
        if self.api_key:
            from kodik_cli.providers.system_keyring import save

            if entry := save(self.provider, self.api_key):
                changes |= {"api_key": None, "api_key_keyring": entry}
            elif profile.config_file.exists():
                profile.config_file.chmod(0o600)
        # The old key goes first and the new one last, so that a kill leaves none with a wrong host.
        if changes.keys() & _KEY_SETTINGS:
            forget_key(self.provider, profile)
        for name in ("base_url", "api", *_KEY_SETTINGS):
            if text := changes.get(name):
                write_setting(profile, None, f"providers.{self.provider}.{name}", text)
        write_setting(profile, None, "model", f"{self.provider}/{model}")
        return bool(entry)


def stored_keys(profile: Profile) -> list[str]:
    """Return the providers whose key is in the profile, or in the keyring for it."""
    providers = load_settings(profile, None, ignore, {}).providers
    return [name for name, own in providers.items() if own.api_key or own.api_key_keyring]


def forget_key(provider: str, profile: Profile) -> str | None:
    """Remove a stored key. Return its entry if the keyring could not be made to drop that."""
    own = load_settings(profile, None, ignore, {}).providers.get(provider, ProviderSettings())
    for name in _KEY_SETTINGS:
        write_setting(profile, None, f"providers.{provider}.{name}", None)
    if entry := own.api_key_keyring:
        from kodik_cli.providers.system_keyring import remove

        return None if remove(entry) else entry
    return None


def keeps_a_key(provider: str, profile: Profile) -> bool:
    """Tell whether the provider has a key from elsewhere. If not, its model is chosen no more."""
    try:
        has_key = named_endpoint(provider, load_settings(profile, None, ignore, {})).has_key
    except UsageError:
        has_key = False
    chosen = read_config(profile.config_file, ignore).get("model", "")
    if not has_key and chosen.partition("/")[0] == provider:
        write_setting(profile, None, "model", None)
    return has_key
